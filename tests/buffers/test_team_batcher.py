"""`TeamBatcher` on scripted and random member rows."""

import numpy as np
import pytest

from unigym.buffers.returns import compute_advantages, compute_n_step_returns
from unigym.buffers.storage import LinkedStorage
from unigym.buffers.team_batcher import MemberRows, TeamBatcher
from unigym.core.teams import ACTING, ALIVE, RoleSpec, TeamSpec
from unigym.core.types import Rows, Sensor, Spec, TeamInfo

SPEC = Spec((Sensor("tag", "vector", (1,)),), branches=(2,))


def create_batcher(shares_rewards=True):
    return TeamBatcher([SPEC], [0], TeamSpec((RoleSpec(SPEC, 1),), 0), shares_rewards=shares_rewards)


def create_members(slots, *, group=1, individual_reward=0, group_reward=0, first=False, terminal=False):
    def broadcast(value, dtype):
        return np.broadcast_to(value, len(slots)).astype(dtype)

    team = TeamInfo(broadcast(group, int), broadcast(group_reward, "f"), np.zeros((len(slots), 0), "f"))
    obs, mask = (broadcast(slots, "f")[:, None],), np.ones((len(slots), 2), bool)
    rows = Rows(
        np.array(slots),
        obs,
        broadcast(individual_reward, "f") + team.reward,
        broadcast(first, bool),
        broadcast(terminal, bool),
        mask,
        team,
    )
    return {0: MemberRows(rows, {})}


def test_group_reward_counts_once_and_individual_rewards_are_summed():
    for shares_rewards, expected in ((True, [16, 16, 16]), (False, [11, 12, 13])):
        batcher = create_batcher(shares_rewards)
        batcher.add_deciding(create_members([0, 1, 2], first=True))
        rows, _ = batcher.add_deciding(create_members([0, 1, 2], individual_reward=[1, 2, 3], group_reward=10))
        assert rows.reward.tolist() == [expected]


def test_team_episode_ends_with_its_last_member():
    batcher = create_batcher()
    batcher.add_deciding(create_members([0, 1], first=True))
    assert not batcher.add_ended(create_members([0], individual_reward=-1, terminal=True))[0].size
    rows, _ = batcher.add_deciding(create_members([1]))
    assert (rows.reward.tolist(), rows.first.tolist(), rows.obs[1][0, :, ALIVE].tolist()) == (
        [[-1, -1]],
        [False],
        [0, 1],
    )
    rows, _ = batcher.add_ended(create_members([1], group_reward=5, terminal=True))
    assert (rows.reward.tolist(), rows.terminal.tolist()) == ([[5, 5]], [[True, True]])


def test_truncated_member_is_alive_in_the_final_row():
    batcher = create_batcher()
    batcher.add_deciding(create_members([0, 1], first=True))
    rows, _ = batcher.add_ended(create_members([0, 1], terminal=[True, False]))
    assert (rows.terminal.tolist(), rows.obs[1][0, :, ALIVE].tolist()) == ([[False, False]], [0, 1])


def test_reset_without_terminal_steps_starts_a_new_team_episode():
    batcher = create_batcher()
    batcher.add_deciding(create_members([0, 1, 2], first=True))
    rows, _ = batcher.add_deciding(create_members([0, 1], first=True))
    assert (rows.first.tolist(), rows.obs[1][0, :, ALIVE].tolist()) == ([True], [1, 1, 0])


def test_agents_without_a_group_are_teams_of_one():
    rows, _ = create_batcher().add_deciding(create_members([0, 1, 2], group=0, first=True))
    assert rows.obs[0].shape == (3, 1, 1)


@pytest.mark.parametrize("seed", range(20))
def test_rewards_of_asynchronous_members_sum_to_the_group_return(seed):
    rng, batcher = np.random.default_rng(seed), create_batcher()
    unreported = dict.fromkeys(range(6), 0.0)  # the even slots are group 1, and the odd ones group 2
    expected_returns, emitted_returns, new_slots = np.zeros(2), np.zeros(2), set()
    batcher.add_deciding(create_members(list(unreported), group=[1 + slot % 2 for slot in unreported], first=True))

    def report_rows(method, slots, **flags):
        if slots:
            group_reward, first = [unreported[slot] for slot in slots], [slot in new_slots for slot in slots]
            rows, _ = method(
                create_members(
                    slots, group=[1 + slot % 2 for slot in slots], group_reward=group_reward, first=first, **flags
                )
            )
            unreported.update(dict.fromkeys(slots, 0.0))
            new_slots.difference_update(slots)
            for row in range(rows.size):
                member_slots = rows.obs[0][row, :, 0]
                emitted_returns[int(member_slots[0]) % 2] += rows.reward[row, 0]
                if not flags:
                    assert set(member_slots[rows.obs[1][row, :, ACTING] > 0]) == {
                        s for s in slots if s % 2 == member_slots[0] % 2
                    }

    for step in range(60):
        group_rewards = rng.integers(-2, 3, 2)
        expected_returns += group_rewards
        unreported.update({slot: value + group_rewards[slot % 2] for slot, value in unreported.items()})
        ended_slots = [slot for slot in unreported if slot > 1 and slot not in new_slots and rng.random() < 0.1]
        report_rows(batcher.add_ended, ended_slots, terminal=True)
        for slot in ended_slots:
            del unreported[slot]
        if rng.random() < 0.3:
            unreported[6 + step] = 0.0
            new_slots.add(6 + step)
        report_rows(
            batcher.add_deciding, [slot for slot in rng.permutation(list(unreported)).tolist() if rng.random() < 0.4]
        )
    report_rows(batcher.add_ended, [slot for slot in unreported if slot not in new_slots], terminal=True)
    assert emitted_returns.tolist() == expected_returns.tolist()


def test_respawning_members_lose_no_group_reward():
    batcher = create_batcher()
    batcher.add_deciding(create_members([0, 1], first=True))
    for slot in [0, 0, 1, 1, 0, 1, 0]:
        batcher.add_ended(create_members([slot], group_reward=1, terminal=True))
        rows, _ = batcher.add_deciding(create_members([slot, 1 - slot], group_reward=[0, 1], first=[True, False]))
        assert rows.reward.tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("shares_rewards", "is_terminated", "should_stop"),
    [(False, True, True), (False, False, False), (True, True, False)],
)
def test_individual_return_stops_when_a_terminated_member_is_replaced(shares_rewards, is_terminated, should_stop):
    batcher = create_batcher(shares_rewards)
    storage = LinkedStorage(TeamSpec((RoleSpec(SPEC, 2),), 0).spec, 0, 8, ring=False)
    storage.add(batcher.add_deciding(create_members([0, 1], first=True))[0], None, ended=False)
    batcher.add_ended(create_members([0], individual_reward=1, terminal=is_terminated))
    for rows in (
        create_members([0, 1], individual_reward=[0, 1], first=[True, False]),
        create_members([0, 1], individual_reward=1),
    ):
        storage.add(batcher.add_deciding(rows)[0], None, ended=False)
    expected = [4, 4] if shares_rewards else [2 - should_stop, 2]
    reward, _, discount = compute_n_step_returns(storage, np.array([0]), 2, 1)
    assert (reward[0].tolist(), discount[0].tolist()) == (expected, [not should_stop, 1])
    assert compute_advantages(storage, np.zeros((3, 2)), 1, 1, None)[0].tolist() == expected
