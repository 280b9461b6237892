"""What the shards of single and of vector environments share: the encoder, and the state of wrappers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from unigym.core.types import Spec
from unigym.envs.gym.flattening import FlattenedKeys
from unigym.envs.gym.normalization import WrapperStatistics, pool_statistics
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.shard import Shard

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

BEHAVIOR = "agent"
_ATARI_TIME_LIMIT = 27_000  # decisions; ALE truncates at 108,000 frames


class GymShard(Shard):
    slots: np.ndarray
    encoder: ObservationEncoder
    close: Callable[[], None]

    def get_env_count(self) -> int:
        return len(self.slots)

    def stagger_episodes(self) -> bool:
        return False

    def describe_behaviors(self) -> tuple[dict[str, Spec], dict[str, Any]]:
        return {BEHAVIOR: self.encoder.spec}, {BEHAVIOR: self.encoder.description}

    def get_interfaces(self) -> dict[str, dict[str, Any]]:
        interface = self.encoder.get_interface()
        if self.time_limit:
            interface["time_limit"] = int(self.time_limit)
        if description := self.flattened_keys and self.flattened_keys[0].description:
            interface["flattened_space"] = description
        if pooled := pool_statistics([statistics.state_dict() for statistics in self.wrapper_statistics]):
            interface.update(wrapper_statistics=pooled, normalization=self.normalization)
        return {BEHAVIOR: interface}

    def match_interfaces(self, interfaces: dict[str, dict[str, Any]]) -> None:
        interface = interfaces.get(BEHAVIOR, {})
        self.encoder = self.encoder.match_interface(interface)
        for keys in self.flattened_keys:
            keys.match_order(interface.get("flattened_space"))
        # Without saved statistics the wrappers keep updating, since their initial values do not normalize.
        for statistics in self.wrapper_statistics if "wrapper_statistics" in interface else ():
            statistics.load_state_dict(interface["wrapper_statistics"])
            if not self.is_training:
                statistics.freeze()

    def _inspect_environments(
        self,
        statistics: list[WrapperStatistics],
        single_envs: list[Any],
        spaces: tuple[Any, Any],
        settings: GymSettings,
        is_training: bool,
        stack: ExitStack,
    ) -> None:
        """`stack` undoes the changes that `match_interfaces` makes to the wrappers."""
        self.wrapper_statistics, self.is_training = statistics, is_training
        spec = getattr(single_envs[0], "spec", None) if single_envs else None
        self.time_limit = _ATARI_TIME_LIMIT if settings.atari else getattr(spec, "max_episode_steps", None)
        self.flattened_keys = [FlattenedKeys(env) for env in single_envs]
        for each in self.wrapper_statistics:
            stack.callback(each.unfreeze)  # the caller may reuse the instance
        for keys in self.flattened_keys:
            stack.callback(keys.restore_order)
        self.normalization = self.wrapper_statistics[0].describe_normalization()
        self.encoder = ObservationEncoder.from_settings(*spaces, settings)
