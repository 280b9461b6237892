"""The data that environments and agents exchange: NumPy arrays with one row per agent, and no per-agent objects."""

from __future__ import annotations  # environment workers import this module, and may run Python 3.8

from dataclasses import dataclass, field
from typing import Any, Dict, Literal, NamedTuple  # noqa: UP035

import numpy as np

MIN_CAMERA_SIDE = 56  # in pixels. In a smaller image, such as a grid, a single pixel may be an object.


@dataclass(frozen=True)
class Sensor:
    """The spec of one observation (`ObservationSpec` in ML-Agents).

    Attributes:
        kind: Selects the encoder.
        shape: Of one agent's observation: (size,) for a vector, (height, width, channels) for an image, and
            (max count, features) for entities, where a row of zeros is an absent entity.
        dtype: Images are float32 in [0, 1] or uint8 in [0, 255]. Other kinds are float32.
        goal: Whether this is a goal signal, to which `goal_conditioning` applies.
        frames: The last axis of `shape` stacks this many frames, oldest first, zero-padded at the episode's start.
        is_table: A hint that an image sensor holds unrelated features, such as a table of measurements.
        category_count: A hint that each element may be a categorical code below this count, or 0.
    """

    name: str
    kind: Literal["vector", "image", "entities"]
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    goal: bool = False
    frames: int = 1
    is_table: bool = field(default=False, compare=False)
    category_count: int = field(default=0, compare=False)

    @property
    def is_large_image(self) -> bool:
        is_hinted = self.is_table or self.category_count
        return self.kind == "image" and min(self.shape[:2]) >= MIN_CAMERA_SIDE and not is_hinted


@dataclass(frozen=True)
class Spec:
    """The observations and actions of one behavior (`BehaviorSpec` in ML-Agents).

    Attributes:
        sensors: In the order of `Rows.obs`.
        continuous: The number of continuous action dimensions.
        branches: The number of actions in each discrete branch.
        bounds: For each continuous dimension, the native (low, high) that -1 and 1 map to. Empty means (-1, 1).
        member_count: Nonzero only in the joint spec of a team, whose rewards, terminations and log-probabilities
            have one column per member.
        action_names: For a `Dict` action space, the path and index of each continuous dimension, then of each branch.
    """

    sensors: tuple[Sensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()
    bounds: tuple[tuple[float, float], ...] = ()
    member_count: int = 0
    action_names: tuple[str, ...] = field(default=(), compare=False)

    @staticmethod
    def from_dict(values: dict[str, Any]) -> Spec:
        """Invert `dataclasses.asdict` for one behavior's spec, whose tuples may have become lists."""
        sensors = tuple(Sensor(**{**sensor, "shape": tuple(sensor["shape"])}) for sensor in values["sensors"])
        bounds, action_names = tuple(map(tuple, values["bounds"])), tuple(values.get("action_names", ()))
        return Spec(sensors, values["continuous"], tuple(values["branches"]), bounds, action_names=action_names)

    def __str__(self) -> str:
        sensors = ", ".join(f"{sensor.kind} {'x'.join(map(str, sensor.shape))}" for sensor in self.sensors)
        actions = [f"{self.continuous} continuous"] if self.continuous else []
        actions += [f"discrete {list(self.branches)}"] if self.branches else []
        return f"{sensors} -> {' and '.join(actions)}"


class TeamInfo(NamedTuple):
    """The multi-agent group of each row.

    Attributes:
        group: int64 (rows,). The group id, equal for teammates of any behavior; 0 for an agent without a group.
        reward: float32 (rows,). The part of `Rows.reward` that is group reward.
        state: float32 (rows, state size). The global state, for centralized critics only. The size may be 0.
    """

    group: np.ndarray
    reward: np.ndarray
    state: np.ndarray

    @staticmethod
    def create_ungrouped(count: int) -> TeamInfo:
        return TeamInfo(np.zeros(count, np.int64), np.zeros(count, np.float32), np.zeros((count, 0), np.float32))


class Rows(NamedTuple):
    """One behavior's agents in one step, each at most once. Callers keep the arrays, so a backend must not reuse them.

    Attributes:
        slot: int64 (rows,). A small non-negative agent index, constant within an episode and reusable after it.
        obs: One array per sensor, of shape (rows, *sensor.shape) and the sensor's dtype.
        reward: float32 (rows,). The reward since the agent's previous row, including the group reward.
        first: bool (rows,). Whether an episode starts, which resets the slot's state. False in `Step.ended`.
        terminal: bool (rows,). True for termination, False for truncation. False in `Step.deciding`.
        mask: bool (rows, sum(spec.branches)). True where a discrete action is allowed (the inverse of ML-Agents').
        team: None if no agent is in a group.
        raw_reward: float32 (rows,). `reward` before reward wrappers, or None if there are none.
    """

    slot: np.ndarray
    obs: tuple[np.ndarray, ...]
    reward: np.ndarray
    first: np.ndarray
    terminal: np.ndarray
    mask: np.ndarray
    team: TeamInfo | None = None
    raw_reward: np.ndarray | None = None

    @property
    def logged_reward(self) -> np.ndarray:
        """The reward that returns and scores are summed from."""
        return self.reward if self.raw_reward is None else self.raw_reward

    @property
    def size(self) -> int:
        return len(self.slot)

    def take(self, index: Any) -> Rows:
        """Return the rows that `index` selects: a slice, an index array or a boolean mask."""
        slot, obs, reward, first, terminal, mask, team, raw_reward = self
        obs, team = tuple(array[index] for array in obs), team and TeamInfo(*(array[index] for array in team))
        raw_reward = None if raw_reward is None else raw_reward[index]
        return Rows(slot[index], obs, reward[index], first[index], terminal[index], mask[index], team, raw_reward)

    @staticmethod
    def concatenate(*parts: Rows) -> Rows:
        """Concatenate rows of one behavior. The result may be one of `parts` instead of a copy."""
        nonempty = [part for part in parts if part.size]
        if len(nonempty) < 2:
            return nonempty[0] if nonempty else NO_ROWS
        slots, obs, *columns, teams, raw_rewards = zip(*nonempty)
        reward, first, terminal, mask = map(np.concatenate, columns)
        rows = Rows(np.concatenate(slots), tuple(map(np.concatenate, zip(*obs))), reward, first, terminal, mask)
        if any(raw_reward is not None for raw_reward in raw_rewards):
            rows = rows._replace(raw_reward=np.concatenate([part.logged_reward for part in nonempty]))
        if not any(teams):
            return rows
        teams = tuple(part.team or TeamInfo.create_ungrouped(part.size) for part in nonempty)
        return rows._replace(team=TeamInfo(*map(np.concatenate, zip(*teams))))


NO_ROWS = Rows(
    np.empty(0, np.int64), (), np.empty(0, np.float32), np.empty(0, bool), np.empty(0, bool), np.empty((0, 0), bool)
)


class Step(NamedTuple):
    """One behavior's result of a step. A slot is in both parts if its next episode starts at once.

    Attributes:
        ended: The agents whose episode ended, with its final observation (`TerminalSteps` in ML-Agents), or `NO_ROWS`.
        deciding: The agents that request a decision (`DecisionSteps` in ML-Agents), or `NO_ROWS`.
    """

    ended: Rows
    deciding: Rows


Steps = Dict[str, Step]  # noqa: UP006  by behavior name


class Actions(NamedTuple):
    """One action per row of `Step.deciding`. Either part may have 0 columns.

    Attributes:
        continuous: float32 (rows, spec.continuous), in [-1, 1]. The backend rescales them to `spec.bounds`.
        discrete: int64 (rows, len(spec.branches)). The zero-based action index within each branch.
    """

    continuous: np.ndarray
    discrete: np.ndarray


def strip_team_id(behavior: str) -> str:
    """Return the behavior name without its team id: `Striker` for `Striker?team=1`."""
    return behavior.partition("?")[0]


def grow_for_slots(table: np.ndarray, slots: np.ndarray, fill: float = 0) -> np.ndarray:
    """Return `table`, or a copy padded with `fill` along axis 0 if the non-empty `slots` would index past its end."""
    min_length = slots.item(slots.argmax()) + 1  # several times faster than slots.max()
    if min_length <= len(table):
        return table
    return np.concatenate([table, np.full((2 * min_length - len(table), *table.shape[1:]), fill, table.dtype)])
