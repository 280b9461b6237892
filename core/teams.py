"""The joint spec of a team, whose observations, actions and rewards have one entry per member."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from unigym.core.types import Sensor, Spec

# Columns of the `flags` sensor: the member is present, decides in this step, and makes its first decision.
ALIVE, ACTING, SPAWNED = range(3)


class RoleSpec(NamedTuple):
    """The team members that share one behavior."""

    spec: Spec
    member_count: int


@dataclass(frozen=True)
class TeamSpec:
    """A team's roles. A member that does not decide in a step keeps its last observation and action."""

    roles: tuple[RoleSpec, ...]
    state_size: int  # the size of the global state

    @property
    def member_count(self) -> int:
        return sum(role.member_count for role in self.roles)

    @property
    def spec(self) -> Spec:
        """The joint spec. Its sensors are each role's sensors, flags and latest actions, then the global state."""
        sensors: list[Sensor] = []
        for spec, count in self.roles:
            sensors += [replace(sensor, shape=(count, *sensor.shape), frames=1) for sensor in spec.sensors]
            sensors.append(Sensor("flags", "vector", (count, 3)))
            sensors.append(Sensor("latest actions", "vector", (count, spec.continuous + len(spec.branches))))
        return Spec(
            (*sensors, Sensor("state", "vector", (self.state_size,))),
            continuous=sum(spec.continuous * count for spec, count in self.roles),
            branches=tuple(size for spec, count in self.roles for size in spec.branches * count),
            member_count=self.member_count,
        )
