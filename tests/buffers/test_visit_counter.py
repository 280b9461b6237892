"""The count-based exploration bonus."""

import numpy as np
import pytest
from helpers import train

from unigym.buffers.storage import LinkedStorage
from unigym.buffers.visit_counter import VisitCounter
from unigym.core.types import Sensor, Spec


def count_observations(observations, strength=1):
    storage = LinkedStorage(Spec((Sensor("x", "vector", observations.shape[1:]),)), 0, len(observations), ring=False)
    storage.obs[0][:-1] = observations
    counter = VisitCounter(storage, strength, 200_000)
    counter.add_rows(storage, np.arange(len(observations)))
    return counter, storage


def test_the_bonus_is_the_centered_inverse_root_of_the_count_and_is_annealed():
    counter, storage = count_observations(np.eye(3)[[0, 1, 1, 1, 1]], strength=2)
    restored = VisitCounter(storage, 2, 200_000)
    restored.load_state_dict(counter.state_dict())
    for restored.row_count, expected in ((0, 0.5), (100_000, 0.25)):
        assert restored.compute_bonuses(storage, np.arange(2)).tolist() == [expected, -expected]


@pytest.mark.parametrize(("distinct_count", "is_enabled"), [(100, True), (1000, False)])
def test_it_is_enabled_only_where_observations_recur(distinct_count, is_enabled):
    observations = np.resize(np.random.default_rng(0).random((distinct_count, 2)), (1000, 2))
    assert count_observations(observations)[0].is_enabled == is_enabled


@pytest.mark.slow
def test_ppo_finds_the_goal_beyond_the_cliff():
    _, summary = train("CliffWalking-v1", max_step=200, target_reward=-17, total_steps=60_000, quiet=True)
    assert summary["stopped_by"] == "target"
