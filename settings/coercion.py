"""Converts the accepted spellings of a setting to the value that its type annotation expects."""

import os
import re
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from unigym.core.errors import UsageError
from unigym.core.yaml_files import STRING_KEYS, EmptySection, is_passthrough_key

_OFF_STRINGS = {"none", "null", "off", "false", "no"}
_ON_STRINGS = {"true", "on", "yes"}
_PATH_KEYS = {"base_dir", "load", "demo", "against", "record", "record_demo", "build", "python", "ray_files"}


def expand_user_paths(value: Any, key: Any = None) -> Any:
    """Expand a leading `~` in every path setting within `value`."""
    if isinstance(value, dict) and value and not is_passthrough_key(str(key)):
        return {name: expand_user_paths(item, name) for name, item in value.items()}
    if key in _PATH_KEYS and isinstance(value, list | tuple):
        return [expand_user_paths(item, key) for item in value]
    return os.path.expanduser(value) if key in _PATH_KEYS and isinstance(value, str) else value


def coerce_value(annotation: Any, value: Any, source: str, path: tuple[str, ...] = ()) -> Any:
    """Resolve on/off switches, empty sections and numeric names. Other mismatches are left to validation.

    Args:
        annotation: The type of the setting, or a model class for a whole layer.
        value: The value as the user wrote it.
        source: The file or flag that `value` came from, for error messages.
        path: The keys that lead to `value`.
    """
    members = list(_iterate_union_members(annotation))
    if Any in members:
        return value
    types = {get_origin(member) or member: member for member in members}
    models = [member for member in members if isinstance(member, type) and issubclass(member, BaseModel)]
    is_group = bool(models) or dict in types
    if isinstance(value, EmptySection):
        has_defaults = not any(field.is_required() for model in models for field in model.model_fields.values())
        return {} if is_group and has_defaults else None
    if NoneType in types and isinstance(value, bool | str) and _is_switch(members, path):
        text = str(value).lower()
        if text in _OFF_STRINGS and not (bool in types and text not in ("none", "null")):
            return None
        if text in _ON_STRINGS and is_group:
            return {}
    if isinstance(value, bool) and bool not in types and (int in types or float in types):
        raise UsageError(f"{source}: {'.'.join(path)} must be a number, but is a boolean (true/false, yes/no, on/off).")
    item_types = [item for item in get_args(types.get(list) or types.get(tuple)) if item is not ...]
    item_type = item_types[0] if item_types and all(item == item_types[0] for item in item_types) else Any
    if isinstance(value, str) and int in _iterate_union_members(item_type) and re.fullmatch(r"\d+(, *\d+)+", value):
        return value.split(",")
    if isinstance(value, list | tuple):
        return [coerce_value(item_type, item, source, (*path, str(index))) for index, item in enumerate(value)]
    if not (isinstance(value, dict) and is_group):
        return value
    fields = {name: field.annotation for model in models for name, field in model.model_fields.items()}
    key_type, value_type = get_args(types.get(dict)) or (str, Any)
    items = {str(key) if key_type is str else key: item for key, item in value.items()}
    return {
        key: coerce_value(fields.get(key, value_type), item, source, (*path, str(key))) for key, item in items.items()
    }


def _iterate_union_members(annotation: Any) -> Iterator[Any]:
    """Yield the members of a union, without their `Annotated` metadata."""
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        for member in get_args(annotation)[: 1 if origin is Annotated else None]:
            yield from _iterate_union_members(member)
    else:
        yield annotation


def _is_switch(members: list[Any], path: tuple[str, ...]) -> bool:
    """Whether `None` means off. Under `sensors`, `behaviors` and `wrappers` it means default values instead."""
    literals = {text for member in members if get_origin(member) is Literal for text in get_args(member)}
    is_entry = path[-2:-1] in (("sensors",), ("behaviors",)) or "wrappers" in path
    return not (is_entry or path[-1] in STRING_KEYS or literals & _OFF_STRINGS)
