import numpy as np
import pytest
from episode_generator import SPEC, EpisodeGenerator, with_random_seeds

from unigym.buffers.reward_normalizer import STATISTIC_COUNT, RewardNormalizer
from unigym.buffers.storage import LinkedStorage


def feed_rewards(*chunks):
    """Return the normalizer, and the rewards as they are learned from."""
    normalizer, storage = RewardNormalizer(np.zeros(STATISTIC_COUNT)), LinkedStorage(SPEC, 0, 32, ring=True)
    rewards = np.concatenate(chunks)
    storage.reward[: len(rewards)] = rewards
    for indices in np.split(np.arange(len(rewards)), np.cumsum(list(map(len, chunks)))[:-1]):
        normalizer.clip_outlier(storage, indices)
        normalizer.scale_by_rewards(storage, indices)
    return normalizer, storage.reward[: len(rewards)].tolist()


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (([1, 2], [1e6]), [1, 2, 200]),
        (([1, -1e6, 2],), [1, -200, 2]),
        (([1], [1e6], [1e6]), [1, 100, 1e6]),
        (([1], [1e6, 1e6]), [1, 1e6, 1e6]),
        (([0, 0], [1e6]), [0, 0, 1e6]),
    ],
)
def test_only_a_reward_that_has_occurred_once_is_limited(chunks, expected):
    assert feed_rewards(*chunks)[1] == expected


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [(([0, 0],), 1), (([0], [0, 4], [8]), 1 / 4), (([-1, -1, -100],), 1), (([-0.001] * 3, [1, 1]), 100)],
)
def test_reward_scale_is_the_first_median_unless_rewards_would_exceed_100(chunks, expected):
    assert feed_rewards(*chunks)[0].scale == pytest.approx(expected)


@with_random_seeds
def test_return_scale_matches_sums_over_each_episode(seed):
    storage, generator = LinkedStorage(SPEC, 0, 1000, ring=True), EpisodeGenerator(seed)
    normalizer = RewardNormalizer(np.zeros(STATISTIC_COUNT))
    for step_count in (7, 1, 20):
        added_count = storage.added_count
        for _ in range(step_count):
            generator.step(storage)
        normalizer.scale_by_returns(storage, storage.get_indices_since(added_count), 0.9)
    returns = [
        sum(0.9**age * reward for age, reward in enumerate(reversed(episode[: index + 1])))
        for episode in generator.episodes
        for index in range(len(episode))
    ]
    assert 1 / normalizer.scale == pytest.approx(max(np.std(returns), max(returns) / 5), rel=1e-4)
