"""YAML input and output. The parser tolerates common editing artifacts, and rejects ambiguous or oversized input."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import yaml

from unigym.core.errors import UsageError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 * 1024, 32, 50_000
# The values of these keys are strings, even if they look like numbers or dates.
STRING_KEYS = {"name", "load", "base_dir", "run_id", "initialize_from", "results_dir", "behavior"}
# The values of these keys are passed to user code unchanged.
PASSTHROUGH_KEYS = {"kwargs", "wrappers", "backend_options"}
_STRING_TAG, _NULL_TAG = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
_TUPLE_TAG, _EMPTY_TAG = "tag:yaml.org,2002:python/tuple", "!empty"
# Text copied from a web page has no-break spaces in its indentation and after its colons.
_SEPARATOR = re.compile(r"(?m)(^|:)[ \xa0-]+")
_BLANK_LINE = re.compile(r"[ \t]*[#\r\n\0]")


class EmptySection(dict[str, Any]):
    """The value of a key with nothing after its colon, as distinct from an explicit `null`."""


class _Loader(yaml.SafeLoader):
    depth = 0

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.buffer = _SEPARATOR.sub(lambda match: match[0].replace("\xa0", " "), self.buffer)

    def scan_to_next_token(self) -> None:
        """YAML forbids tabs only in indentation, but PyYAML rejects them between tokens too."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            is_indentation = not (self.flow_level or self.buffer[self.pointer - self.column : self.pointer].strip())
            if is_indentation and not _BLANK_LINE.match(self.buffer, self.pointer):
                return
            self.forward(len(re.match(r"[ \t]*", self.prefix(256))[0]))  # type: ignore[index]
            super().scan_to_next_token()

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise _create_error(f"nested more than {MAX_DEPTH} levels deep", self.get_mark())
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _create_error(f"nested more than {MAX_DEPTH} levels deep", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Escape control characters and line breaks, some of which other styles do not preserve."""
        return self.represent_scalar(_STRING_TAG, data, None if data.isprintable() else '"')


# YAML 1.1 parses 1e-4 as a string and 010 as octal.
for _yaml_class in (_Loader, _Dumper):
    _yaml_class.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d_]*\.?\d*[eE][-+]?\d+$"), "-+0123456789"
    )
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value, 0 if "x" in node.value else 10))
_Loader.add_constructor(_TUPLE_TAG, lambda loader, node: tuple(loader.construct_sequence(cast(Any, node), deep=True)))
_Loader.add_constructor(_EMPTY_TAG, lambda _, node: EmptySection())
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(_TUPLE_TAG, items))
_Dumper.add_representer(EmptySection, lambda dumper, _: dumper.represent_scalar(_EMPTY_TAG, ""))


def _create_error(message: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=mark)


def _check_nodes(root: yaml.Node, max_values: int, key_path: str, *, keep_empty: bool) -> list[yaml.ScalarNode]:
    """Check the size with aliases expanded, retag string values and empty sections, and return the duplicate keys."""
    stack = [(root, 0, not is_passthrough_key(key_path))]
    duplicates: list[yaml.ScalarNode] = []
    for _ in range(max_values):
        if not stack:
            return duplicates
        node, depth, is_setting = stack.pop()
        if depth > MAX_DEPTH:
            raise _create_error(f"nested more than {MAX_DEPTH} levels deep", node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            stack += [(item, depth + 1, is_setting) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    if is_setting or key.tag != _TUPLE_TAG:
                        raise _create_error("a key must be a scalar", key.start_mark)
                    stack += [(key, depth + 1, False), (value, depth + 1, False)]
                    continue
                if not key.tag.endswith(":merge"):
                    key.tag = _STRING_TAG if is_setting else key.tag
                    if (key.tag, key.value) in keys:
                        duplicates.append(key)
                    keys.add((key.tag, key.value))
                if is_setting and isinstance(value, yaml.ScalarNode):
                    if key.value in STRING_KEYS:
                        value.tag = _NULL_TAG if value.tag == _NULL_TAG else _STRING_TAG
                    elif keep_empty and value.tag == _NULL_TAG and not value.value:
                        value.tag = _EMPTY_TAG
                stack.append((value, depth + 1, is_setting and not is_passthrough_key(key.value)))
    raise _create_error(f"more than {MAX_VALUES:,} values once aliases are expanded", root.start_mark)


def is_passthrough_key(key_path: str) -> bool:
    """Whether the value of this dotted key is passed unchanged to the user's code."""
    return not PASSTHROUGH_KEYS.isdisjoint(key_path.split("."))


def _reject_duplicate(message: str) -> None:
    raise UsageError(f"{message}.")


def parse_text(
    text: str | bytes,
    source: str,
    *,
    key_path: str = "",
    keep_empty: bool = False,
    on_duplicate: Callable[[str], None] = _reject_duplicate,
) -> Any:
    """Parse one YAML document.

    Args:
        text: The document.
        source: Its file or flag, for error messages.
        key_path: The dotted key whose value the document is, if it is not a file.
        keep_empty: Return an `EmptySection` instead of `None` for a key with nothing after its colon.
        on_duplicate: Called with a message for each repeated key. If it returns, the last value wins.
    """
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        for key in dict.fromkeys(_check_nodes(root, MAX_VALUES + len(text), key_path, keep_empty=keep_empty)):
            on_duplicate(f"{source}, line {key.start_mark.line + 1}: the key {key.value!r} is given twice")
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise UsageError(f"{source}{line}: {', '.join(filter(None, [error.context, error.problem]))}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{source} is not UTF-8 text (at byte {error.position}). Save it as UTF-8.") from None
    except ValueError as error:
        raise UsageError(f"{source}: {error}.") from None


def read_file(path: Path, max_bytes: int = MAX_BYTES, **options: Any) -> dict[str, Any]:
    """Read a file that contains a mapping. `options` are those of `parse`."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.{suggest_text_suffix(path)}") from None
    if len(data) > max_bytes:
        raise UsageError(f"{path} is larger than {max_bytes // 1024} KiB, the limit for a settings file.")
    document = parse_text(data, str(path), **options)
    if not isinstance(document, dict | None):
        raise UsageError(f"{path} must contain `key: value` lines, with a space after each colon.")
    return document or {}


def suggest_text_suffix(path: Path) -> str:
    """Return a hint to append to an error, if Notepad saved `path` with the suffix .txt, which Explorer hides."""
    return f" Did you mean {path}.txt?" if os.path.isfile(f"{path}.txt") else ""


def read_stored_config(path: Path) -> dict[str, Any]:
    """Read a run's `config.yaml`, whose environment arguments can exceed the size limit of a settings file."""
    return read_file(path, 64 * MAX_BYTES)


def dump_text(values: dict[str, Any]) -> str:
    """Return YAML that `parse` reads back to equal values, including tuples and non-string keys."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
