"""A vectorized Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

from unigym.core.environment import HostRequiredError
from unigym.core.tensor_environment import TensorEnvironment
from unigym.envs.gym.batched_shard import BatchedShard
from unigym.envs.gym.factory import create_shard
from unigym.envs.gym.sharded import ShardedVectorEnv, to_namespace
from unigym.envs.gym.tensor_stepper import TensorStepper
from unigym.envs.settings.gym import GymSettings

_MIN_STAGGERED_COUNT = 256  # with fewer copies, a rollout is usually long enough to cover much of an episode


class GymEnv(ShardedVectorEnv):
    """One behavior with one agent per copy.

    Args:
        make_env: Creates one copy, or a vector environment. If it takes `num_envs`, it gets a shard's copy count.
        max_step: Truncate episodes after this many steps.
        is_training: If false, saved normalization statistics are frozen.
    """

    def __init__(
        self,
        make_env: Callable[[], Any],
        settings: GymSettings,
        seed: int,
        max_step: int | None = None,
        *,
        is_training: bool = True,
    ) -> None:
        build_shard = partial(create_shard, make_env, to_namespace(settings), max_step, is_training)
        super().__init__(build_shard, settings, seed)
        env_count = sum(filter(None, self._broadcast_call("get_env_count")))
        self.fixed_size = None if env_count == settings.copies else env_count
        self.is_vectorized = isinstance(getattr(self.workers[0], "target", None), BatchedShard)

    def stagger_episodes(self) -> bool:
        is_large = (self.fixed_size or self.settings.copies) >= _MIN_STAGGERED_COUNT
        return is_large and any(self._broadcast_call("stagger_episodes"))

    def open_tensor_interface(self) -> TensorEnvironment | None:
        shard = getattr(self.workers[0], "target", None)
        if not isinstance(shard, BatchedShard) or (device := shard.find_device()) is None:
            return None
        if feature := shard.find_host_feature():
            raise HostRequiredError(feature)
        return TensorStepper(shard, device)
