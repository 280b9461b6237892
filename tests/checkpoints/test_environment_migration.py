"""Migration of the environment state from checkpoint format 1."""

import pytest

from unigym.checkpoints.migrations.format_1_environment import migrate_environment_state


def test_wrapper_and_shard_keys_are_renamed():
    shard = {
        "seed": 1,
        "episodes": [2],
        "options": [{}],
        "carried": [{"past": 3}],
        "began": [4],
        "past": [],
        "seen": [5],
    }
    grid_memory = {"inner": [shard], "tables": {"agent maps": 6, "agent centres": 7}}
    expected_shard = {"seed": 1, "episode_indices": [2], "options": [{}], "carried_over": [{"past": 3}]}
    expected_shard |= {"start_steps": [4], "action_history": [], "observation_checksums": [5]}
    assert migrate_environment_state({"inner": grid_memory, "tables": {"agent 0": 8}}) == {
        "env": {"env": [expected_shard], "slot_states": {"agent maps": 6, "agent centers": 7}},
        "slot_states": {"agent 0": 8},
    }


@pytest.mark.parametrize("state", [None, {"inner": 1}, [{"episodes": 1}], [1, 2]])
def test_state_of_other_backends_is_unchanged(state):
    assert migrate_environment_state(state) == state
