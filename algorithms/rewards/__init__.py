"""The registry of reward modules, which add to the rewards of any algorithm."""

from typing import TYPE_CHECKING

from unigym.core.registry import Registry

if TYPE_CHECKING:
    from unigym.algorithms.rewards.base import Reward

reward_modules: "Registry[type[Reward]]" = Registry(
    "reward module",
    {name: f"{__name__}.{name}:{name.upper()}" for name in ("gail", "sqil", "trex", "icm", "rnd", "ngu")},
)
