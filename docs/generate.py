"""Regenerate the tables that the docs derive from the code. Each is between `<!-- name -->` and `<!-- end -->`."""

import ast
import inspect
import re
import runpy
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from unigym.algorithms import algorithms
from unigym.algorithms.rewards import reward_modules
from unigym.cli.listing import describe_algorithm
from unigym.core.parameters import Lesson
from unigym.core.registry import Registry
from unigym.core.strict import StrictModel
from unigym.settings.config import get_algorithm_lineage, load_default_layers
from unigym.settings.layers import merge_values
from unigym.settings.run import EvaluationSettings, RunSettings

DOCS = Path(__file__).parent
METADATA = yaml.safe_load((DOCS / "setting_metadata.yaml").read_text(encoding="utf-8"))
RUN_GROUPS = {
    "evaluation": "Evaluation",
    "checkpoints": "Checkpoints",
    "export": "Export",
    "parameters": "Environment parameters",
    "gym": "Gymnasium",
    "pettingzoo": "PettingZoo",
    "unity": "Unity",
}
TYPE_NAMES = {"integer": "int", "number": "float", "string": "str", "boolean": "bool", "object": "mapping"}


class Setting(NamedTuple):
    key: str
    field: FieldInfo
    schema: dict[str, Any]  # JSON Schema
    description: str


class Section(NamedTuple):
    title: str
    components: list[str]  # the algorithms or reward modules that have these settings
    settings: list[Setting]


def iterate_settings(model: type[StrictModel], prefix: str = "") -> Iterator[Setting]:
    """Yield the fields that `model` itself declares with a docstring, each followed by its nested fields."""
    schemas = model.model_json_schema()["properties"]
    for node, next_node in pairwise([*ast.parse(inspect.getsource(model)).body[0].body, None]):
        if isinstance(node, ast.AnnAssign) and (field := model.model_fields.get(name := node.target.id)):
            if isinstance(next_node, ast.Expr):
                yield Setting(prefix + name, field, schemas[name], " ".join(next_node.value.value.split()))
            if (model, name) not in (
                (Lesson, "value"),
                (EvaluationSettings, "parameters"),
            ):  # its samplers are listed under `parameters`
                yield from iterate_nested_settings(field.annotation, prefix + name)


def iterate_nested_settings(annotation: Any, key: str) -> Iterator[Setting]:
    if isinstance(annotation, type) and issubclass(annotation, StrictModel):
        yield from iterate_settings(annotation, f"{key}.")
    suffix = {dict: ".<name>", list: "[]"}.get(get_origin(annotation), "")
    for argument in get_args(annotation):
        yield from iterate_nested_settings(argument, key + suffix)


def collect_registry_sections(registry: Registry, common_title: str, prefix: str = "") -> list[Section]:
    """Return one section per settings class, titled with the components that use or inherit it."""
    components: dict[type, list[str]] = {}
    for name in registry:
        for model in reversed(registry[name].Settings.__mro__):
            if issubclass(model, StrictModel):
                components.setdefault(model, []).append(name)
    return [
        Section(common_title if names == list(registry) else ", ".join(names), names, settings)
        for model, names in components.items()
        if (settings := list(iterate_settings(model, prefix)))
    ]


def collect_sections() -> list[Section]:
    sections = {title: Section(title, list(algorithms), []) for title in ("Run", *RUN_GROUPS.values())}
    for setting in iterate_settings(RunSettings):
        sections[RUN_GROUPS.get(setting.key.partition(".")[0], "Run")].settings.append(setting)
    return [
        *sections.values(),
        *collect_registry_sections(algorithms, "All algorithms"),
        *collect_registry_sections(reward_modules, "All reward modules", "rewards.<name>."),
    ]


def list_alternatives(schema: dict[str, Any]) -> list[dict[str, Any]]:
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [alternative for member in members for alternative in list_alternatives(member)]
    return [] if schema.get("type") == "null" else [schema]


def format_type(schema: dict[str, Any]) -> str:
    names = []
    for alternative in list_alternatives(schema):
        if alternative.get("type") == "array":
            names.append(f"list of {format_type(alternative['items'])}" if alternative.get("items") else "list")
        else:
            names.append("group" if "$ref" in alternative else TYPE_NAMES[alternative["type"]])
    return " or ".join(dict.fromkeys(names))


def format_range(schema: dict[str, Any]) -> str:
    """Return the allowed values. For a list, they are those of each item."""
    parts = []
    for alternative in list_alternatives(schema):
        low = alternative.get("minimum", alternative.get("exclusiveMinimum"))
        high = alternative.get("maximum", alternative.get("exclusiveMaximum"))
        includes_low, includes_high = "minimum" in alternative, "maximum" in alternative
        if low is not None and high is not None:
            parts.append(f"{'[' if includes_low else '('}{low}, {high}{']' if includes_high else ')'}")
        elif low is not None:
            parts.append(f"{'≥' if includes_low else '>'} {low}")
        elif high is not None:
            parts.append(f"{'≤' if includes_high else '<'} {high}")
        parts += [f"multiple of {alternative['multipleOf']}"] if "multipleOf" in alternative else []
        parts += [f"`{value}`" for value in alternative.get("enum", [alternative.get("const")]) if value is not None]
        parts += [format_range(alternative["items"])] if "items" in alternative else []
    return ", ".join(filter(None, parts))


@cache
def load_defaults(algorithm: str) -> dict[str, Any]:
    return merge_values(*(layer.values for layer in load_default_layers(algorithm)))


def format_value(value: Any) -> str:
    return "" if value in (None, "") else f"`{str(value).lower() if isinstance(value, bool) else value}`"


def format_default(setting: Setting, components: list[str]) -> str:
    """Return the field's default, or the value from the algorithms' files if they all agree on it."""
    field = setting.field
    default = "required" if field.is_required() else format_value(field.get_default(call_default_factory=True))
    if "<name>" in setting.key:
        name = setting.key.removeprefix("rewards.<name>.")
        fields = [
            reward_modules[each].Settings.model_fields.get(name, field) for each in components if name != setting.key
        ]
        return default if all(each.default == field.default for each in fields) else f"{default}, or by module"
    *groups, name = setting.key.split(".")
    values = set()
    for section in map(load_defaults, components):
        for group in groups:
            section = section[group] if isinstance(section.get(group), dict) else {}
        values.add(format_value(section[name]) if name in section else default)
    if len(values) == 1:
        return values.pop()
    return f"{default or 'unset'}, or by algorithm" if default in values else "by algorithm"


def format_row(setting: Setting, components: list[str]) -> list[str]:
    keys = [*(f"{name}/{setting.key}" for name in components), setting.key]
    unit = next((unit for key in keys for unit, unit_keys in METADATA["units"].items() if key in unit_keys), "")
    equivalents = next((METADATA["equivalents"][key] for key in keys if key in METADATA["equivalents"]), {})
    return [
        f"`{setting.key}`",
        format_type(setting.schema),
        format_range(setting.schema),
        format_default(setting, components),
        unit,
        setting.description,
        equivalents.get("mlagents", ""),
        equivalents.get("sb3", ""),
    ]


def format_table(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def format_settings_reference() -> str:
    header = ["key", "type", "range", "default", "unit", "meaning", "ML-Agents", "Stable-Baselines3"]
    return "\n\n".join(
        f"### {title}\n\n{format_table(header, [format_row(setting, components) for setting in settings])}"
        for title, components, settings in collect_sections()
    )


def format_algorithm_table() -> str:
    rows = []
    for name in algorithms:
        file_name = Path(inspect.getfile(algorithms[name])).name
        rows.append([f"`{name}`", *describe_algorithm(name), file_name, "".join(get_algorithm_lineage(name)[-2:-1])])
    return format_table(["name", "category", "actions", "file", "extends"], rows)


def format_api_reference() -> str:
    return runpy.run_path(str(DOCS / "generate_api.py"))["render_reference"]()


def render_page(page: Path) -> str:
    """Return the text of `page` with its generated tables updated."""
    text = page.read_text(encoding="utf-8")
    blocks = {"settings": format_settings_reference, "support": format_algorithm_table, "api": format_api_reference}
    for marker, format_block in blocks.items():
        if match := re.search(rf"(?s)<!-- {marker} -->\n(.*?)<!-- end -->", text):
            text = f"{text[: match.start(1)]}{format_block()}\n{text[match.end(1) :]}"
    return text


def render_keywords() -> str:
    return runpy.run_path(str(DOCS / "generate_keywords.py"))["render_keywords"]()


if __name__ == "__main__":
    (DOCS.parent / "settings" / "keywords.py").write_text(render_keywords(), encoding="utf-8")
    for page in DOCS.glob("*.md"):
        page.write_text(render_page(page), encoding="utf-8")
