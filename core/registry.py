"""Registries of named components, which plugins extend."""

from __future__ import annotations  # environment workers import this module, and may run Python 3.8

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Generic, TypeVar

from unigym.core.errors import UsageError, suggest_name

Component = TypeVar("Component")


def import_object(reference: str) -> Any:
    """Import and return the attribute `module:Name`, or the module if `reference` has no colon."""
    module_name, _, name = reference.partition(":")
    try:
        module = import_module(module_name)
        return getattr(module, name) if name else module
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot load {reference!r}: {error}. Modules must be installed or in the working directory."
        ) from None


def is_defined_in(definition: Any, *packages: str) -> bool:
    """Return whether the class or function `definition` belongs to one of the top-level `packages`."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] in packages


class Registry(Generic[Component]):
    """Maps names to components. One that is given as a `module:Name` string is imported on first use.

    Args:
        kind: What the components are, for error messages.
        components: The built-in components, by name.
    """

    def __init__(self, kind: str, components: dict[str, Any]) -> None:
        self.kind, self.components = kind, components

    def register(self, name: str) -> Callable[[Component], Component]:
        """Return a decorator that registers a component under `name`."""

        def add_component(component: Component) -> Component:
            self.components[name] = component
            return component

        return add_component

    def __iter__(self) -> Iterator[str]:
        return iter(self.components)

    def check_name(self, name: str) -> None:
        if name not in self.components:
            suggestion = suggest_name(str(name), self.components)
            raise UsageError(f"There is no {self.kind} {name!r}. {suggestion} To register one, use --plugin FILE.")

    def __getitem__(self, name: str) -> Component:
        self.check_name(name)
        component = self.components[name]
        return import_object(component) if isinstance(component, str) else component
