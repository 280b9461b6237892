"""Translates mlagents-learn's environment parameters, in the current and the pre-2020 format."""

import logging
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from unigym.core.errors import UsageError, suggest_name
from unigym.core.strict import StrictModel
from unigym.settings.layers import Layer, validate_layers
from unigym.settings.mlagents.trainers import IGNORED

log = logging.getLogger("unigym")


class SamplerParameters(StrictModel):
    seed: Annotated[int, Field(ge=-1)] = -1


class Constant(SamplerParameters):
    value: float = 0


class Uniform(SamplerParameters):
    min_value: float = Field(0, serialization_alias="low")
    max_value: float = Field(1, serialization_alias="high")


class Gaussian(SamplerParameters):
    mean: float = 1
    st_dev: NonNegativeFloat = Field(1, serialization_alias="deviation")


class MultiRange(SamplerParameters):
    intervals: list[tuple[float, float]] = [(0, 1)]  # noqa: RUF012  pydantic copies it


class Sampler(StrictModel):
    sampler_type: str
    sampler_parameters: dict[str, Any]


class CompletionCriteria(StrictModel):
    behavior: str
    measure: Annotated[Literal["reward", "progress", "elo", "statistic"], BeforeValidator(lambda x: str(x).lower())] = (
        "reward"
    )
    key: str | None = None
    below: bool = False
    threshold: float = 0
    min_lesson_length: NonNegativeInt = Field(0, serialization_alias="episodes")
    signal_smoothing: bool = Field(True, serialization_alias="smoothing")
    require_reset: bool = Field(False, serialization_alias="reset")


class Lesson(StrictModel):
    name: str = ""
    value: Any
    completion_criteria: CompletionCriteria | None = None


class Curriculum(StrictModel):
    curriculum: Annotated[list[dict[str, Any]], Field(min_length=1)]


class Resampling(StrictModel):
    interval: PositiveInt = Field(alias="resampling-interval")


_SAMPLERS: dict[str, tuple[str, type[SamplerParameters]]] = {
    "constant": ("", Constant),
    "uniform": ("uniform", Uniform),
    "gaussian": ("gaussian", Gaussian),
    "multirangeuniform": ("multirange", MultiRange),
    "multirange_uniform": ("multirange", MultiRange),
}


def _translate_sampler(source: str, sampler_type: str, arguments: dict[str, Any]) -> Any:
    if sampler_type not in _SAMPLERS:
        raise UsageError(
            f"{source}: there is no sampler type {sampler_type!r}. {suggest_name(sampler_type, _SAMPLERS)}"
        )
    name, model = _SAMPLERS[sampler_type]
    sampler = validate_layers(model, [Layer(source, arguments)])
    if isinstance(sampler, Constant):
        return sampler.value
    if isinstance(sampler, Uniform) and sampler.min_value > sampler.max_value:
        raise UsageError(f"{source}: min_value must not exceed max_value.")
    values = sampler.model_dump(mode="json", by_alias=True)
    return {"sampler": name} | values | {"seed": None if sampler.seed == -1 else sampler.seed}


def _translate_value(source: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return validate_layers(Constant, [Layer(source, {"value": value})]).value
    if "sampler-type" in value:
        arguments = dict(value)
        return _translate_sampler(source, str(arguments.pop("sampler-type")), arguments)
    sampler = validate_layers(Sampler, [Layer(source, value)], ["curriculum"])
    return _translate_sampler(f"{source}.sampler_parameters", sampler.sampler_type, sampler.sampler_parameters)


def _translate_lessons(source: str, sections: list[dict[str, Any]]) -> list[dict[str, Any]]:
    lessons = []
    for index, section in enumerate(sections):
        location = f"{source}.curriculum.{index}"
        lesson = validate_layers(Lesson, [Layer(location, section)])
        criteria, until = lesson.completion_criteria, None
        if index == len(sections) - 1:
            if criteria:
                log.warning("%s: completion_criteria of the last lesson %s.", location, IGNORED)
        elif not criteria:
            raise UsageError(f"{location}: every lesson but the last needs completion_criteria.")
        elif criteria.measure == "progress" and not 0 <= criteria.threshold <= 1:
            raise UsageError(f"{location}: completion_criteria.threshold must be in [0, 1] when measure is progress.")
        else:
            until = criteria.model_dump(by_alias=True) | {"include_group_reward": False}
        lessons.append(
            {"name": lesson.name, "value": _translate_value(f"{location}.value", lesson.value), "until": until}
        )
    return lessons


def translate_parameter(source: str, value: Any) -> Any:
    """Translate a constant, a sampler or a curriculum. A value in the native format is returned unchanged."""
    if isinstance(value, dict) and value.keys() & {"sampler", "lessons"}:
        return value
    if isinstance(value, dict) and "curriculum" in value:
        return {"lessons": _translate_lessons(source, validate_layers(Curriculum, [Layer(source, value)]).curriculum)}
    return _translate_value(source, value)


def translate_sampler_file(source: str, document: dict[str, Any]) -> Layer:
    """Translate a `--sampler` file. Its parameters may be nested in `parameters` or `environment_parameters`."""
    remaining, values = dict(document), {}
    if "resample_episodes" in remaining:
        values["resample_episodes"] = remaining.pop("resample_episodes")
    if "resampling-interval" in remaining:
        interval = Layer(source, {"resampling-interval": remaining.pop("resampling-interval")})
        values["resample_episodes"] = validate_layers(Resampling, [interval]).interval
    section_key = next((key for key in ("parameters", "environment_parameters") if key in remaining), None)
    parameters = remaining.pop(section_key) if section_key else remaining
    if not (parameters and isinstance(parameters, dict)):
        raise UsageError(f"{source} contains no parameters. Expected entries such as `gravity: 9.81`, or samplers.")
    if section_key and remaining:
        log.warning("%s: --sampler reads only the parameters. For %s, use -c.", source, ", ".join(map(str, remaining)))
    prefix = f"{source}, {section_key}." if section_key else f"{source}, "
    translated = {name: translate_parameter(f"{prefix}{name}", value) for name, value in parameters.items()}
    return Layer(source, values | {"parameters": translated})
