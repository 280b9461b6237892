"""The correspondence between the indices of one tensor axis, before and after a change."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

NEW = -1


@dataclass(frozen=True)
class IndexMap:
    """`sources` holds, for each current index, an index below `saved_size` or `NEW`."""

    sources: tuple[int, ...]
    saved_size: int

    @staticmethod
    def align_starts(size: int, saved_size: int) -> "IndexMap":
        """Assume that elements were added or removed at the end."""
        return IndexMap(tuple(index if index < saved_size else NEW for index in range(size)), saved_size)

    @staticmethod
    def align_ends(size: int, saved_size: int) -> "IndexMap":
        return IndexMap(tuple(max(index, NEW) for index in range(saved_size - size, saved_size)), saved_size)

    @staticmethod
    def create_identity(size: int) -> "IndexMap":
        return IndexMap.align_starts(size, size)

    @staticmethod
    def join_blocks(blocks: Iterable[tuple[Hashable, "IndexMap"]], saved_sizes: Mapping[Hashable, int]) -> "IndexMap":
        """Concatenate `blocks`. Each has the key of its source in `saved_sizes`, which is in the saved order."""
        offsets = dict(zip(saved_sizes, accumulate(saved_sizes.values(), initial=0)))
        sources = [
            NEW if source == NEW or key not in offsets else offsets[key] + source
            for key, block in blocks
            for source in block.sources
        ]
        return IndexMap(tuple(sources), sum(saved_sizes.values()))

    @staticmethod
    def concatenate(maps: Sequence["IndexMap"]) -> "IndexMap":
        return IndexMap.join_blocks(enumerate(maps), {index: each.saved_size for index, each in enumerate(maps)})

    def __mul__(self, inner: "IndexMap") -> "IndexMap":
        """Return the map of two axes that are flattened into one."""
        sources = (NEW if NEW in (a, b) else a * inner.saved_size + b for a in self.sources for b in inner.sources)
        return IndexMap(tuple(sources), self.saved_size * inner.saved_size)

    @property
    def size(self) -> int:
        return len(self.sources)

    @property
    def new_count(self) -> int:
        return self.sources.count(NEW)

    @property
    def is_identity(self) -> bool:
        return self.sources == tuple(range(self.saved_size))

    def __str__(self) -> str:
        """Format `sources` as `load_mapping` takes them: `0-3,new*2,4`."""
        runs: list[list[int]] = []
        for source in self.sources:
            if runs and (runs[-1][-1] == source == NEW or runs[-1][-1] + 1 == source != 0):
                runs[-1].append(source)
            else:
                runs.append([source])
        return ",".join(map(_format_run, runs))


def _format_run(run: list[int]) -> str:
    if run[0] == NEW:
        return f"new*{len(run)}" if run[1:] else "new"
    return f"{run[0]}-{run[-1]}" if run[1:] else str(run[0])
