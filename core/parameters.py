"""The schema of environment parameters: constants, samplers and curricula."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, NonNegativeFloat, NonNegativeInt, Tag, model_validator

from unigym.core.strict import StrictModel


class Uniform(StrictModel):
    sampler: Literal["uniform"]
    low: float
    """Lower bound of `sampler: uniform`."""
    high: float
    """Upper bound of `sampler: uniform`."""
    seed: NonNegativeInt | None = None
    """Seed of any sampler. By default derived from the run's seed."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError("low must not exceed high")
        return self


class Gaussian(StrictModel):
    sampler: Literal["gaussian"]
    mean: float
    """Mean of `sampler: gaussian`."""
    deviation: NonNegativeFloat
    """Standard deviation of `sampler: gaussian`."""
    seed: NonNegativeInt | None = None


class MultiRange(StrictModel):
    sampler: Literal["multirange"]
    intervals: Annotated[list[tuple[float, float]], Field(min_length=1)]
    """The `[low, high]` pairs that `sampler: multirange` samples uniformly from."""
    seed: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if any(low > high for low, high in self.intervals):
            raise ValueError("each interval must be [low, high] with low <= high")
        return self


def _get_union_tag(value: Any) -> str:
    fields = vars(value) if isinstance(value, StrictModel) else value
    if not isinstance(fields, dict):
        return "number"
    return "curriculum" if "lessons" in fields else str(fields.get("sampler"))


_TaggedValue = (
    Annotated[float, Tag("number")]
    | Annotated[Uniform, Tag("uniform")]
    | Annotated[Gaussian, Tag("gaussian")]
    | Annotated[MultiRange, Tag("multirange")]
)
_DISCRIMINATOR = Discriminator(
    _get_union_tag,
    custom_error_type="parameter",
    custom_error_message="Expected a number, `lessons`, or a `sampler` that is uniform, gaussian or multirange",
)
FixedParameter = Annotated[_TaggedValue, _DISCRIMINATOR]
ParameterValue = float | Uniform | Gaussian | MultiRange


class CompletionCriterion(StrictModel):
    threshold: float
    """The lesson ends when the measure exceeds this value."""
    measure: Literal["reward", "progress", "elo", "statistic"] = "reward"
    """The mean return of recent episodes, the used fraction of the step budget, the self-play rating, or `key`."""
    key: str | None = None
    """For `statistic`: a `StatsRecorder` or `info` key. Its value is the one that is logged, at each `log_interval`."""
    below: bool = False
    """End the lesson when the measure falls below `threshold` instead."""
    behavior: str | None = None
    """The behavior to measure. By default any."""
    episodes: NonNegativeInt | None = None
    """Minimum lesson length, and the window of the mean return. By default 100 for `reward`, and otherwise 0."""
    include_group_reward: bool = True
    """Include the group reward in the return."""
    smoothing: bool = False
    """Smooth the mean return exponentially, with weight 0.25 on its previous value."""
    reset: bool = False
    """Reset the environment when the lesson ends."""

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if (self.measure == "statistic") != bool(self.key):
            raise ValueError("`key` is required with `measure: statistic`, and not allowed with other measures")
        return self

    @property
    def min_episode_count(self) -> int:
        if self.episodes is None:
            return 100 if self.measure == "reward" else 0
        return self.episodes


class Lesson(StrictModel):
    value: FixedParameter
    """A constant or a sampler."""
    name: str = ""
    """Logged when the lesson starts."""
    until: CompletionCriterion | None = None
    """The completion criterion. Required in every lesson but the last."""


class Curriculum(StrictModel):
    lessons: Annotated[list[Lesson], Field(min_length=1)]
    """The curriculum, in order."""

    @model_validator(mode="after")
    def _check_criteria(self) -> Self:
        if any(lesson.until is None for lesson in self.lessons[:-1]):
            raise ValueError("every lesson but the last needs an `until` criterion")
        return self


Parameter = Annotated[_TaggedValue | Annotated[Curriculum, Tag("curriculum")], _DISCRIMINATOR]
