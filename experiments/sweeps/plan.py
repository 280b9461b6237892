"""The schema of a sweep file: the search space, the objective and the resources."""

from collections.abc import Iterator
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from unigym.core.strict import StrictModel
from unigym.settings.layers import LosslessValue

MAX_TRIALS, MAX_LISTED_VALUES = 10_000, 500
ValueList = Annotated[list[LosslessValue], Field(min_length=1)]


class Range(StrictModel):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be less than high, and above zero if log is true")
        return self


class SweepPlan(StrictModel):
    grid: dict[str, ValueList] = Field(default_factory=dict, max_length=100)
    """Values by setting. Every combination is a trial."""
    ranges: dict[str, Range] = Field(default_factory=dict, max_length=100)
    """Settings that Optuna samples from a range, as integers if both bounds are."""
    choices: dict[str, ValueList] = Field(default_factory=dict, max_length=100)
    """Settings that Optuna samples from a list."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """The number of trials that Optuna samples."""
    aim: Literal["score", "time"] = "score"
    """The objective: the final score, or the seconds to `target_reward`."""
    stop_early: bool | None = None
    """Whether to prune trials. By default true, except for a grid."""
    confirm: Annotated[int, Field(ge=0, le=100)] = 2
    """Fresh seeds on which the two best trials are trained again, to decide between them."""
    at_once: PositiveInt | None = None
    """The maximum number of concurrent trials."""
    cpus: PositiveInt = 1
    """CPUs for each trial's learner."""
    gpus: NonNegativeFloat = 0
    """GPUs for each trial. Trials with a fraction share a GPU."""

    @model_validator(mode="after")
    def _check_search_space(self) -> Self:
        if bool(self.grid) == bool(self.ranges or self.choices):
            raise ValueError("specify either a grid, or ranges and choices")
        if bool(self.grid) == bool(self.trials):
            raise ValueError("trials is required with ranges or choices, and not allowed with a grid")
        if duplicate_keys := self.ranges.keys() & self.choices.keys():
            raise ValueError(f"{min(duplicate_keys)} is in both ranges and choices")
        if self.trial_count > MAX_TRIALS or len(list(self.iterate_listed_values())) > MAX_LISTED_VALUES:
            raise ValueError(f"the limits are {MAX_TRIALS:,} trials and {MAX_LISTED_VALUES} listed values")
        if shared_keys := {"name", "base_dir", "ray", "workers"} & {key for key, _ in self.iterate_listed_values()}:
            raise ValueError(f"{min(shared_keys)} cannot differ between trials")
        if self.gpus > 1 and self.gpus % 1:
            raise ValueError("gpus must be an integer if it exceeds 1")
        return self

    @property
    def trial_count(self) -> int:
        return self.trials or prod(map(len, self.grid.values()))

    @property
    def has_pruning(self) -> bool:
        return not self.grid if self.stop_early is None else self.stop_early

    @property
    def is_seed_list(self) -> bool:
        return list(self.grid) == ["seed"]

    def iterate_listed_values(self) -> Iterator[tuple[str, Any]]:
        """Yield each listed value and each bound of a range, with its key."""
        lists = self.grid | self.choices | {key: [bounds.low, bounds.high] for key, bounds in self.ranges.items()}
        return ((key, value) for key, values in lists.items() for value in values)

    def get_grid_point(self, index: int) -> dict[str, Any]:
        """Return the combination at `index`, where the last key varies fastest."""
        point = {}
        for key, values in reversed(self.grid.items()):
            index, value_index = divmod(index, len(values))
            point[key] = values[value_index]
        return dict(reversed(point.items()))
