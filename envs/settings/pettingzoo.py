"""The `pettingzoo` group of settings. The id, constructor arguments and copy count are in the `gym` group."""

from pydantic import Field

from unigym.core.strict import StrictModel


class PettingZooSettings(StrictModel):
    roles: dict[str, str] = Field(default_factory=dict)
    """Behavior names by agent name or glob pattern. Defaults to the agent's name without its numeric suffix."""
    teams: list[list[str]] = Field(default_factory=list)
    """Agent names or glob patterns of each team. By default all agents of a copy form one team."""
    state: bool = True
    """Pass the environment's `state()`, if it has one, to centralized critics."""
