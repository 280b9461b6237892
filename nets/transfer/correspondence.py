"""Decides which saved observation and action each current one continues."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from typing import Any

from unigym.core.errors import UsageError, suggest_name
from unigym.core.settings import MappingSettings
from unigym.core.types import Sensor, Spec
from unigym.nets.transfer.index_map import NEW, IndexMap

_UNITY_NAME = re.compile(r"(?:StackingSensor_size([1-9]\d*)_)?(.*?)(?:_size\d+)?", re.DOTALL)
_INDEX_RANGE = re.compile(r"(?P<first>\d{1,9})(?:-(?P<last>\d{1,9}))?|new(?:\*(?P<count>\d{1,9}))?")


def _parse_name(sensor: Sensor) -> tuple[str, int]:
    """Return the name without the sizes that Unity adds to it, and the number of frames that Unity stacks."""
    match = _UNITY_NAME.fullmatch(sensor.name)
    assert match
    stack_size = int(match[1] or 1)
    return match[2], 1 if sensor.shape[-1] // sensor.frames % stack_size else stack_size


def _parse_indices(value: Any, key: str, size: int, saved_size: int) -> IndexMap:
    sources: list[int] = []
    for item in ",".join(map(str, value if isinstance(value, list) else [value])).split(","):
        if not (match := _INDEX_RANGE.fullmatch(item.strip())):
            raise UsageError(
                f"load_mapping.{key} has {item!r:.40}, which is not an index, a range such as 0-3, or new."
            )
        if match["first"] and (last := int(match["last"] or match["first"])) >= saved_size:
            raise UsageError(f"load_mapping.{key} has the index {last}, but the saved size is {saved_size}.")
        count = min(int(match["count"] or 1), size + 1)
        sources += range(int(match["first"]), last + 1) if match["first"] else [NEW] * count
        if len(sources) > size:
            break
    if len(sources) != size:
        raise UsageError(f"load_mapping.{key} must have {size} entries, one for each current element.")
    kept = [source for source in sources if source != NEW]
    if len(set(kept)) < len(kept):
        raise UsageError(f"load_mapping.{key} has a saved index twice.")
    return IndexMap(tuple(sources), saved_size)


def _describe_counts(index_map: IndexMap) -> str:
    kept_count = index_map.size - index_map.new_count
    counts = {"kept": kept_count, "new": index_map.new_count, "removed": index_map.saved_size - kept_count}
    kept = [source for source in index_map.sources if source != NEW]
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) + ", reordered" * (
        kept != sorted(kept)
    )


class Correspondence:
    """Matches `current` to `saved`: by `mapping` where it has an entry, and otherwise in the most likely way.

    Attributes:
        sensors: Over the sensors.
        channels: By current sensor index, over the last axis of each sensor that has a source.
        continuous: Over the continuous actions.
        branches: Over the discrete branches.
        actions: For each current branch, over its actions.
        changes: One sentence for each difference, which also states what was assumed and how to override it.
    """

    def __init__(self, saved: Spec, current: Spec, mapping: MappingSettings | None = None) -> None:
        self.saved, self.current, self._mapping = saved, current, mapping or MappingSettings()
        self.changes: list[str] = []
        self.sensors = self._match_sensors()
        given = {self._find_sensor(current, key): value for key, value in self._mapping.observations.items()}
        self.channels = {
            index: self._match_channels(current.sensors[index], saved.sensors[source], given.get(index))
            for index, source in enumerate(self.sensors.sources)
            if source != NEW
        }
        self._match_actions()

    @property
    def has_same_observations(self) -> bool:
        maps = self.sensors, *self.channels.values()
        pairs = zip(self.saved.sensors, self.current.sensors)
        return all(each.is_identity for each in maps) and all((a.shape, a.goal) == (b.shape, b.goal) for a, b in pairs)

    @property
    def has_same_actions(self) -> bool:
        return all(each.is_identity for each in (self.continuous, self.branches, *self.actions))

    @property
    def is_unrelated(self) -> bool:
        """Whether no observation is kept, or no action is kept and the observations differ too."""
        keeps_observations = any(each.new_count < each.size for each in self.channels.values())
        keeps_actions = any(each.new_count < each.size for each in (self.continuous, self.branches))
        return not (keeps_observations and (keeps_actions or self.has_same_observations))

    def _find_sensor(self, spec: Spec, name: str) -> int:
        """`name` is a sensor's name, with or without Unity's sizes, or its index."""
        names = [sensor.name for sensor in spec.sensors]
        for keys in (names, [_parse_name(sensor)[0] for sensor in spec.sensors], list(map(str, range(len(names))))):
            if name in keys:
                return keys.index(name)
        owner, labels = "saved model" if spec is self.saved else "behavior", [n or str(i) for i, n in enumerate(names)]
        raise UsageError(f"load_mapping: the {owner} has no sensor {name!r}. {suggest_name(name, labels)}")

    def _match_sensors(self) -> IndexMap:
        saved, current = self.saved.sensors, self.current.sensors
        sources = {
            self._find_sensor(self.current, name): NEW if source == "new" else self._find_sensor(self.saved, source)
            for name, source in self._mapping.sensors.items()
        }
        for index, source in sources.items():
            if source != NEW and (saved[source].kind != current[index].kind or [*sources.values()].count(source) > 1):
                raise UsageError(f"load_mapping.sensors: {current[index].name} needs its own source, of the same kind.")

        def match_remaining(is_match: Callable[[Sensor, Sensor], bool], *, is_guess: bool = False) -> None:
            for index, sensor in enumerate(current):
                unused = (i for i, old in enumerate(saved) if i not in sources.values() and old.kind == sensor.kind)
                source = next((i for i in unused if is_match(saved[i], sensor)), None)
                if index not in sources and source is not None:
                    sources[index] = source
                    if is_guess and len(saved) + len(current) > 2:
                        self.changes.append(
                            f"Sensor {sensor.name} is assumed to continue the saved sensor "
                            f"{saved[source].name or source}. If not, set load_mapping.sensors."
                        )

        match_remaining(lambda old, new: (old.name, old.shape) == (new.name, new.shape))
        match_remaining(lambda old, new: _parse_name(old)[0] == _parse_name(new)[0])
        match_remaining(lambda old, new: old.shape == new.shape, is_guess=True)
        # An imported model has no names. Neither does a plain Gymnasium observation that has become one key of several.
        match_remaining(lambda old, _: not old.name or len(saved) == 1, is_guess=True)
        result = IndexMap(tuple(sources.get(index, NEW) for index in range(len(current))), len(saved))
        self.changes += [f"Sensor {s.name} is new." for s, source in zip(current, result.sources) if source == NEW]
        removed = [sensor.name or index for index, sensor in enumerate(saved) if index not in result.sources]
        self.changes += [f"Sensor {name} was removed." for name in removed]
        return result

    def _match_channels(self, sensor: Sensor, saved: Sensor, given: Any) -> IndexMap:
        """Stacked frames are aligned at the newest, which is the last."""
        (name, stack_size), saved_stack_size = _parse_name(sensor), _parse_name(saved)[1]
        size, saved_size = sensor.shape[-1] // sensor.frames // stack_size, saved.shape[-1] // saved.frames
        if not saved.name and stack_size > 1 and size:  # either the frame count or the frame size has changed
            is_same_stack = saved_size % size and not saved_size % stack_size
            saved_stack_size = stack_size if is_same_stack else 1 if saved_size % size else saved_size // size
        saved_size //= max(saved_stack_size, 1)
        frames = IndexMap.align_ends(sensor.frames, saved.frames) * IndexMap.align_ends(stack_size, saved_stack_size)
        if not frames.is_identity:
            self.changes.append(f"Stacked frames of {name}: {_describe_counts(frames)}.")
        if sensor.shape[:-1] != saved.shape[:-1] and sensor.kind == "image" and all(saved.shape):
            self.changes.append(f"Sensor {name} had the shape {saved.shape}, and has {sensor.shape}.")
        guess = IndexMap.align_starts(size, saved_size)
        return frames * self._select_map(f"Values of {name}", f"observations.{name}", given, guess)

    def _match_actions(self) -> None:
        saved, current, mapping = self.saved, self.current, self._mapping
        continuous = IndexMap.align_starts(current.continuous, saved.continuous)
        branches = IndexMap.align_starts(len(current.branches), len(saved.branches))
        if len(current.branches) != len(saved.branches):
            branches = _align_branches(saved.branches, current.branches)
        if is_named := bool({*saved.action_names} & {*current.action_names}):
            continuous = _match_names(
                saved.action_names[: saved.continuous], current.action_names[: current.continuous]
            )
            branches = _match_names(saved.action_names[saved.continuous :], current.action_names[current.continuous :])
        self.continuous = self._select_map("Continuous actions", "continuous", mapping.continuous, continuous, is_named)
        self.branches = self._select_map("Branches", "branches", mapping.branches, branches, is_named)
        if unknown := mapping.actions.keys() - set(map(str, range(len(current.branches)))):
            raise UsageError(f"load_mapping.actions: the behavior has no branch with the index {min(unknown)}.")
        self.actions = []
        for index, (size, source) in enumerate(zip(current.branches, self.branches.sources)):
            actions = IndexMap.align_starts(size, 0 if source == NEW else saved.branches[source])
            if source != NEW:
                given = mapping.actions.get(str(index))
                actions = self._select_map(f"Actions of branch {index}", f"actions.{index}", given, actions)
            self.actions.append(actions)

    def _select_map(self, label: str, key: str, given: Any, guess: IndexMap, is_certain: bool = False) -> IndexMap:
        result = guess if given is None else _parse_indices(given, key, guess.size, guess.saved_size)
        if not result.is_identity:
            self.changes.append(f"{label}: {_describe_counts(result)}.")
            if given is None and not is_certain and result.size and result.saved_size:
                self.changes[-1] += f" Their positions are ambiguous; assuming load_mapping.{key}={result}."
        return result


def _match_names(saved: tuple[str, ...], current: tuple[str, ...]) -> IndexMap:
    indices = {name: index for index, name in enumerate(saved)}
    return IndexMap(tuple(indices.get(name, NEW) for name in current), len(saved))


def _align_branches(saved: tuple[int, ...], current: tuple[int, ...]) -> IndexMap:
    """Match runs of equal branch sizes, and the branches between those runs by position."""
    sources: list[int] = []
    for _, saved_start, saved_stop, start, stop in SequenceMatcher(None, saved, current, autojunk=False).get_opcodes():
        sources += [index if index < saved_stop else NEW for index in range(saved_start, saved_start + stop - start)]
    return IndexMap(tuple(sources), len(saved))
