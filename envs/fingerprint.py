"""A checksum of what a factory makes, which distinguishes environments whose runs have equal settings."""

from dis import get_instructions
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from unigym.envs.gym.wrapper_chain import list_layers

_SCALAR_TYPES = (str, bytes, int, float, np.generic, PurePath, type(None))


def compute_fingerprint(make_env: Any) -> str:
    """Hash the factory's code, and the values that it refers to, without calling it.

    Functions, classes and objects from other modules than the factory's contribute only their names.
    """
    modules = {getattr(make_env.func if isinstance(make_env, partial) else make_env, "__module__", None), "__main__"}
    digest, stack, visited = sha256(), [make_env], dict[int, Any]()  # a reference keeps an id from being reused
    while stack:
        value = stack.pop()
        digest.update(_describe_value(value).encode(errors="backslashreplace") + b"\0")
        if not isinstance(value, _SCALAR_TYPES) and id(value) not in visited:
            visited[id(value)] = value
            stack += _list_parts(value, modules)
    return digest.hexdigest()[:16]


def _describe_value(value: Any) -> str:
    if isinstance(value, _SCALAR_TYPES):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return sha256(value.tobytes()).hexdigest()
    definition = value if isinstance(value, FunctionType | type) else type(value)
    return f"{definition.__module__}.{definition.__qualname__}"


def _list_parts(value: Any, modules: set[Any]) -> list[Any]:
    match value:
        case dict():
            return [part for item in value.items() for part in item]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=_describe_value)
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case CodeType():
            return [value.co_code, value.co_names, *value.co_consts]
        case FunctionType() if value.__module__ in modules:
            references = [value.__globals__.get(name) for name in _list_global_names(value.__code__)]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, *references]
        case CellType():
            return [] if value == CellType() else [value.cell_contents]  # an unassigned variable's cell is empty
        case type() if value.__module__ in modules:
            return [*value.__bases__, *(item for item in vars(value).values() if isinstance(item, FunctionType))]
    if hasattr(type(value), "reset") and hasattr(type(value), "step"):
        return [part for layer in list_layers(value) for part in (type(layer), _get_constructor_arguments(layer))]
    is_options = type(value).__module__ in modules or type(value).__name__.endswith("Namespace")
    return [type(value), getattr(value, "__dict__", None)] if is_options else []


def _list_global_names(code: CodeType) -> list[str]:
    names = [instruction.argval for instruction in get_instructions(code) if instruction.opname == "LOAD_GLOBAL"]
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return names + [name for nested in nested_code for name in _list_global_names(nested)]


def _get_constructor_arguments(env: Any) -> dict[str, Any]:
    """An instance's other attributes change as it is stepped."""
    attributes, code = getattr(env, "__dict__", {}), getattr(type(env).__init__, "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    arguments = {name: attributes.get(name) for name in names if name != "env"}
    return arguments | {"kwargs": getattr(attributes.get("spec"), "kwargs", attributes.get("_saved_kwargs"))}
