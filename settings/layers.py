"""Layered settings, where later layers take precedence. A validation error names the layer that set the value."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from enum import Enum
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, PlainSerializer, ValidationError

from unigym.core import yaml_files
from unigym.core.errors import UsageError, suggest_name
from unigym.settings.coercion import coerce_value, expand_user_paths

Model = TypeVar("Model", bound=BaseModel)
_YAML_KEY = "!yaml"


def _encode_for_json(value: Any) -> Any:
    text = yaml_files.dump_text({"kwargs": value})  # under this key, parsing converts nothing
    with suppress(TypeError, ValueError):
        if yaml_files.dump_text({"kwargs": json.loads(json.dumps(value, allow_nan=False))}) == text:
            return value
    return {_YAML_KEY: text}


def _decode_from_json(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(text := value.get(_YAML_KEY), str):
        return yaml_files.parse_text(text, _YAML_KEY)["kwargs"]
    return value


# Any setting value. In JSON it is stored as YAML text if it has integer keys, tuples, infinities or the like.
LosslessValue = Annotated[Any, PlainSerializer(_encode_for_json, when_used="json"), BeforeValidator(_decode_from_json)]


class Layer(NamedTuple):
    """Unvalidated nested settings, with the file or flag that they came from."""

    source: str
    values: dict[str, LosslessValue]


def to_plain_values(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert keyword arguments to the types that `config.yaml` stores exactly."""
    return expand_user_paths(_to_plain_value(settings))


def _to_plain_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {_to_plain_value(key): _to_plain_value(item) for key, item in value.items()}
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(map(_to_plain_value, value))
    if isinstance(value, np.generic | PurePath):
        return _to_plain_value(value.item()) if isinstance(value, np.generic) else str(value)
    if isinstance(value, Enum) and isinstance(value, str | int | float):
        return value.value
    if not isinstance(value, str | int | float | bytes | date | None):
        raise UsageError(
            f"Settings are saved as YAML, which cannot represent a {type(value).__name__}. "
            "To pass one to the environment, use an environment factory function."
        )
    return value


def merge_values(*mappings: dict[str, Any]) -> dict[str, Any]:
    """Merge nested mappings recursively. Later values take precedence, and the inputs are not modified."""
    result: dict[str, Any] = {}
    for mapping in mappings:
        for key, value in mapping.items():
            previous = result.get(key)
            # A sampler or a curriculum replaces the previous value instead of merging with it.
            if isinstance(previous, dict) and isinstance(value, dict) and not value.keys() & {"sampler", "lessons"}:
                value = merge_values(previous, value)
            result[key] = value
    return result


def nest_value(key: str, value: Any) -> dict[str, Any]:
    """Expand a dotted key: `nest_value("a.b", 1)` is `{"a": {"b": 1}}`."""
    parts: list[Any] = key.split(".")
    for index in reversed(range(len(parts))):
        # As in a YAML file, an integer key within an environment's arguments is an integer.
        is_integer = re.fullmatch(r"0|-?[1-9][0-9]*", parts[index]) and yaml_files.PASSTHROUGH_KEYS & {*parts[:index]}
        value = {int(parts[index]) if is_integer else parts[index]: value}
    return value


def parse_assignment(text: str) -> Layer:
    """Parse the argument of `--set KEY=VALUE`."""
    key, separator, value = (part.strip() for part in _strip_quotes(text).partition("="))
    if not (key and separator):
        raise UsageError(f"--set takes KEY=VALUE, as in --set gamma=0.9, not {text!r}.")
    *groups, leaf_key = key.split(".")
    if value.lower() in ("none", "null") and leaf_key != "goal_conditioning":
        return Layer("--set", nest_value(key, None))
    is_passthrough = not yaml_files.PASSTHROUGH_KEYS.isdisjoint(groups)
    parsed: Any
    if leaf_key in yaml_files.STRING_KEYS and not is_passthrough:
        parsed = _strip_quotes(value)
    elif value or is_passthrough:
        parsed = yaml_files.parse_text(value, f"--set {key}", key_path=key, keep_empty=True)
    else:
        parsed = yaml_files.EmptySection()
    return Layer("--set", expand_user_paths(nest_value(key, parsed)))


def _strip_quotes(text: str) -> str:
    """Remove enclosing quotes, which cmd.exe passes on, without treating backslashes as escapes."""
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text)


def validate_layers(model: type[Model], layers: Sequence[Layer], sibling_keys: Iterable[str] = ()) -> Model:
    """Merge `layers` into an instance of `model`, or raise a `UsageError` that lists up to five errors.

    `sibling_keys` are valid top-level keys outside `model`, which are also suggested for a misspelled key.
    """
    layers = [Layer(source, expand_user_paths(coerce_value(model, values, source))) for source, values in layers]
    try:
        return model.model_validate(merge_values(*(layer.values for layer in layers)))
    except ValidationError as error:
        messages = [_format_error(model, layers, detail, sibling_keys) for detail in error.errors()]
        raise UsageError("\n".join(list(dict.fromkeys(messages))[:5])) from None


def _format_error(model: type[BaseModel], layers: Sequence[Layer], detail: Any, sibling_keys: Iterable[str]) -> str:
    path = detail["loc"]
    source = max(reversed(layers), key=lambda layer: _get_match_depth(layer.values, path)).source
    key = ".".join(map(str, path))
    if not path:
        return f"{source}: {detail['msg'].removeprefix('Value error, ')}."
    if detail["type"] == "missing":
        return f"{source}: {key} must be set."
    if detail["type"] != "extra_forbidden":
        message = detail["msg"].removeprefix("Value error, ")
        return f"{source}: {key} is {detail['input']!r:.80}: {message[0].lower()}{message[1:]}."
    valid_keys = [*_get_field_names(model, path[:-1]), *(sibling_keys if len(path) == 1 else ())]
    # Other libraries nest valid keys in a section such as `hyperparameters`.
    nested = [name for name in detail["input"] if name in valid_keys] if isinstance(detail["input"], dict) else []
    name = nested[0] if nested and not get_close_matches(str(path[-1]), valid_keys, cutoff=0.85) else str(path[-1])
    return f"{source}: there is no setting {key!r}. {suggest_name(name, valid_keys) if valid_keys else ''}"


def _get_match_depth(values: Any, path: Sequence[Any]) -> int:
    """Return the length of the longest prefix of `path` that exists in `values`."""
    has_key = path and isinstance(values, dict) and path[0] in values
    return 1 + _get_match_depth(values[path[0]], path[1:]) if has_key else 0


def _get_field_names(annotation: Any, path: Sequence[Any]) -> list[str]:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [name for member in get_args(annotation) for name in _get_field_names(member, path)]
    if not path:
        return list(annotation.model_fields)
    field = annotation.model_fields.get(path[0])
    return _get_field_names(field.annotation, path[1:]) if field else []
