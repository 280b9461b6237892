"""`LinkedStorage` and its gather functions, compared with plain per-episode lists."""

from itertools import pairwise

import numpy as np
import pytest
from episode_generator import SPEC, EpisodeGenerator, with_random_seeds

from unigym.buffers import batches
from unigym.buffers.returns import compute_advantages
from unigym.buffers.storage import LinkedStorage, compute_row_bytes
from unigym.buffers.sum_tree import SumTree
from unigym.core.types import Sensor, Spec


def get_transition_indices(storage):
    return np.flatnonzero(storage.is_complete(np.arange(len(storage))))


def get_transition_ids(generator):
    return sorted(row_id for episode in generator.episodes for row_id in episode[:-1])


@with_random_seeds
def test_n_step_transitions_and_frame_stacks_in_a_ring(seed):
    generator = EpisodeGenerator(seed, frames=3)
    storage = LinkedStorage(Spec((Sensor("x", "vector", (3,), frames=3),), 1), 0, 50, ring=True)
    for _ in range(seed % 80 + 10):
        generator.step(storage)
    batch = batches.gather_transitions(storage, get_transition_indices(storage), 1, 3, 0.5)
    stored_ids = range(max(generator.row_count - 49, 1), generator.row_count + 1)
    expected_ids = [
        row_id
        for row_id in stored_ids
        if generator.get_successors(row_id) and {*generator.get_frame_stack(row_id)} <= {0, *stored_ids}
    ]
    assert sorted(batch["obs0"][:, -1]) == expected_ids
    for index, row_id in enumerate(batch["obs0"][:, -1]):
        successors = generator.get_successors(row_id)[:3]
        assert batch["obs0"][index].tolist() == generator.get_frame_stack(row_id)
        assert batch["next_obs0"][index].tolist() == generator.get_frame_stack(successors[-1])
        assert batch["continuous"][index] == -row_id
        assert batch["reward"][index] == sum(0.5**delay * reward for delay, reward in enumerate(successors))
        assert batch["discount"][index] == (0 if successors[-1] in generator.terminal else 0.5 ** len(successors))


@with_random_seeds
def test_recurrent_windows_index_each_bootstrap_observation(seed):
    generator, storage = EpisodeGenerator(seed), LinkedStorage(SPEC, 2, 500, ring=True)
    for _ in range(30):
        generator.step(storage)
    starts = get_transition_indices(storage)
    batch = batches.gather_transitions(storage, starts, 4, 2, 0.5)
    bootstrap_ids = np.take_along_axis(batch["next_obs0"].reshape(len(starts), -1), batch["next_output_indices"], 1)
    for row_ids, weights, next_ids in zip(batch["obs0"].reshape(-1, 4), batch["weight"].reshape(-1, 4), bootstrap_ids):
        expected_ids = [row_ids[0], *generator.get_successors(row_ids[0])][:-1][:4]
        assert row_ids[weights > 0].tolist() == expected_ids
        expected_next_ids = [generator.get_successors(row_id)[:2][-1] for row_id in expected_ids]
        assert next_ids[: len(expected_ids)].tolist() == expected_next_ids


@with_random_seeds
def test_rollouts_hold_each_transition_once_and_match_reference_gae(seed):
    generator, storage, collected_ids = EpisodeGenerator(seed), LinkedStorage(SPEC, 0, 4, ring=False), []
    horizon = [None, 3][seed % 2]
    for _ in range(4):
        for _ in range(15):
            generator.step(storage)
        row_ids, indices = storage.obs[0][: len(storage), 0], get_transition_indices(storage)
        assert storage.transition_count == len(indices)
        advantages = compute_advantages(storage, np.sqrt(row_ids), 0.9, 0.5, horizon)
        for index in indices:
            trajectory = [row_ids[index], *generator.get_successors(row_ids[index])]
            trajectory = trajectory[: horizon - storage.age[index] % horizon + 1] if horizon else trajectory
            td_errors = [
                next_id + 0.9 * next_id**0.5 * (next_id not in generator.terminal) - row_id**0.5
                for row_id, next_id in pairwise(trajectory)
            ]
            expected = sum(0.45**delay * error for delay, error in enumerate(td_errors))
            assert advantages[index] == pytest.approx(expected, 1e-5)
        collected_ids += row_ids[indices].tolist()
        storage = storage.create_successor()
    assert sorted(collected_ids) == get_transition_ids(generator)


@with_random_seeds
def test_unfinished_trajectories_move_to_the_successor_intact(seed):
    generator, storage, horizon, collected_ids = EpisodeGenerator(seed), LinkedStorage(SPEC, 0, 4, ring=False), 5, []
    for step_count in (15, 2, 9, 15):
        for _ in range(step_count):
            generator.step(storage)
        unfinished_count = storage.count_unfinished_transitions(horizon)
        rollout, storage = storage, storage.create_successor(horizon)
        assert storage.transition_count == unfinished_count
        starts = np.flatnonzero(batches.is_valid_start(rollout, np.arange(len(rollout)), horizon))
        for indices in batches.follow_links(rollout, starts, horizon + 1):
            indices = indices[indices >= 0]
            row_ids = rollout.obs[0][indices, 0].tolist()
            assert row_ids[1:] == generator.get_successors(row_ids[0])[:horizon]
            assert (-rollout.continuous[indices[:-1], 0]).tolist() == row_ids[:-1]
            collected_ids += row_ids[:-1]
    collected_ids += storage.obs[0][get_transition_indices(storage), 0].tolist()
    assert sorted(collected_ids) == get_transition_ids(generator)


def test_a_million_stacked_atari_steps_fit_in_8_gb():
    atari = Spec((Sensor("screen", "image", (84, 84, 4), "uint8", frames=4),), 0, (18,))
    storage = LinkedStorage(atari, 0, 999, ring=True)
    assert sum(column.nbytes for column in storage.columns.values()) == 1000 * compute_row_bytes(atari, 0) < 8e6


def test_sum_tree_samples_in_proportion_to_priority():
    tree, indices = SumTree(5000), np.array([0, 17, 300, 4999])
    tree.set_leaves(indices, np.array([1.0, 9, 3, 4]))
    tree.set_leaves(indices[1:2], np.array([2.0]))
    sampled, counts = np.unique(tree.sample_indices(20_000, np.random.default_rng(0)), return_counts=True)
    assert sampled.tolist() == indices.tolist()
    assert counts / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)
