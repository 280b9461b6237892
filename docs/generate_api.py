"""Renders the API reference from the docstrings of the names that `unigym` exports."""

import inspect
import re

import unigym


def render_signature(function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([each for each in parameters if each.name not in ("self", "cls")]))


def render_docstring(definition):
    """Convert the sections of a Google-style docstring to lists."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(definition))
    text = re.sub(r"(?m)^ {4}([*\w, ]+): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^Returns:\n {4}", "Returns: ", text)
    return re.sub(r"(?m)^(Args|Attributes):\n", "", text).replace("\n    ", " ")


def render_entry(name):
    definition = getattr(unigym, name)
    if not inspect.isclass(definition):
        return f"## {name}\n\n`unigym.{name}{render_signature(definition)}`\n\n{render_docstring(definition)}"
    methods = [
        f"**`{key}{render_signature(method)}`**\n\n{render_docstring(method)}"
        for key, method in vars(definition).items()
        if inspect.isfunction(method) and method.__doc__ and (key == "__call__" or not key.startswith("_"))
    ]
    return "\n\n".join([f"## {name}\n\n{render_docstring(definition)}", *methods])


def render_reference():
    return "\n\n".join(map(render_entry, sorted(unigym.__all__, key=lambda name: (name[0].isupper(), name))))
