"""A tiled grid in two steps: one scan sorts the rows by tile, and then each task finishes its
tiles.

What the scan gathers goes to a scratch folder beside the output, not through the workers' memory.
So memory does not grow with the map, and a worker that dies loses only the task it was on.
"""

import itertools
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipeline.engine.folding import Folder
from pipeline.errors import PipelineError
from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.points import Points
from pipeline.kde.tiling.digest import Digest, Digester
from pipeline.kde.tiling.heap import Heap
from pipeline.kde.tiling.layout import Block
from pipeline.kde.tiling.sums import Tiled
from pipeline.storage import Place

HELD_BY_A_TASK = 1 << 23  # Numbers, before they are written out.
CELLS_PER_TASK = 1 << 22

_BUCKETS = 4096  # Runs of consecutive tiles, each of which can be read alone.
_HEADER = 3  # A record's tile, whether it holds sums, and its length.

# Takes a task's number and its tiles. Returns the checksums of the files that it wrote, by name.
TileWriter = Callable[[int, Iterator[Block]], dict[str, str]]


class _Spill(NamedTuple):
    name: str
    offsets: Ints  # Where each bucket starts, in numbers.


@dataclass
class _Sorted:
    heap: Heap | None = None
    spills: list[_Spill] = field(default_factory=list)
    tiles: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # That rows reach.


@dataclass(frozen=True)
class _SortByTile:
    tiled: Tiled
    weighted: bool
    scratch: Place
    size: int = HELD_BY_A_TASK // 8

    def bucket(self, tiles: Ints) -> Ints:
        return tiles // -(-self.tiled.tiling.tiles // _BUCKETS)

    def start(self) -> _Sorted:
        return _Sorted(Heap(self.tiled, self.weighted))

    def add(self, state: _Sorted, points: Points) -> None:
        assert state.heap is not None
        state.heap.add(points)
        if state.heap.held > HELD_BY_A_TASK:
            self._spill(state, state.heap)

    def close(self, state: _Sorted) -> _Sorted:
        assert state.heap is not None
        self._spill(state, state.heap)
        return _Sorted(None, state.spills, state.tiles)

    def _spill(self, state: _Sorted, heap: Heap) -> None:
        parts: list[Floats] = []
        for tile, summed, numbers in heap.drain():
            parts += [np.array([tile, summed, len(numbers)], float), numbers]
        if not parts:
            return
        tiles, _, lengths = np.array(parts[::2], np.int64).T
        sizes = np.bincount(self.bucket(tiles), lengths + _HEADER, _BUCKETS).astype(np.int64)
        state.spills.append(_Spill(secrets.token_hex(8), np.append(0, sizes.cumsum())))
        state.tiles = np.union1d(state.tiles, tiles)
        self.tiled.check_filled(len(state.tiles))
        with self.scratch.failing_as(PipelineError, "write scratch files in"):
            (self.scratch / state.spills[-1].name).write(np.concatenate(parts).data.cast("B"))

    def merge(self, first: _Sorted, second: _Sorted) -> _Sorted:
        return _Sorted(None, first.spills + second.spills, np.union1d(first.tiles, second.tiles))


class _Finished(NamedTuple):
    digest: Digest
    checksums: dict[str, str]
    methods: Counter[str]

    def merge(self, other: "_Finished") -> "_Finished":
        return _Finished(
            self.digest + other.digest,
            self.checksums | other.checksums,
            self.methods + other.methods,
        )


@dataclass(frozen=True)
class _FinishTiles:
    sorting: _SortByTile
    digester: Digester
    write: TileWriter

    def __call__(self, lot: tuple[int, list[tuple[str, int, int]], Ints]) -> _Finished:
        """The lot is a number, the stretches of scratch files to read, and the empty tiles."""
        (number, stretches, empty), scratch = lot, self.sorting.scratch
        heap, digests = Heap(self.sorting.tiled, self.sorting.weighted), []
        for name, start, stop in stretches:
            with scratch.failing_as(PipelineError, "read scratch files in"):
                rest = np.frombuffer((scratch / name).read(8 * start, 8 * (stop - start)))
            if len(rest) != stop - start:
                raise PipelineError(f"The scratch file {scratch / name} was cut short.")
            while len(rest):
                tile, summed, length = map(int, rest[:_HEADER])
                numbers, rest = rest[_HEADER : _HEADER + length], rest[_HEADER + length :]
                if summed:
                    heap.add_sums(tile, numbers)
                else:
                    heap.add_rows(tile, numbers.reshape(-1, heap.fields).copy())

        def blocks() -> Iterator[Block]:
            for block in heap.finish():
                digests.append(self.digester(block))
                yield block
            yield from map(self.sorting.tiled.tiling.empty_block, empty.tolist())

        checksums = self.write(number, blocks())
        return _Finished(sum(digests, Digest()), checksums, heap.methods)


def evaluate_in_tiles(
    fit: Fit,
    tiled: Tiled,
    weighted: bool,
    folder: Folder,
    scratch: Place,
    write: TileWriter,
    every_tile: bool,
) -> tuple[GridValues, dict[str, str]]:
    """With `every_tile`, those that no row reaches are written too."""
    sorting, digester = _SortByTile(tiled, weighted, scratch), Digester(fit, tiled.tiling)
    if every_tile:
        tiled.check_whole()
    found = fit.summed.scan("Sorting rows by tile", sorting)
    tiled.check_filled(len(found.tiles))
    written = np.arange(tiled.tiling.tiles) if every_tile else found.tiles
    empty = np.setdiff1d(written, found.tiles)
    firsts = sorting.bucket(written)[:: max(CELLS_PER_TASK // tiled.tiling.cells, 1)]
    cuts = [0, *np.unique(firsts)[1:].tolist(), _BUCKETS]
    empty_by_lot = np.split(empty, sorting.bucket(empty).searchsorted(cuts[1:-1]))
    lots = [
        (
            number,
            [(name, int(at[a]), int(at[b])) for name, at in found.spills if at[a] < at[b]],
            empty_by_lot[number],
        )
        for number, (a, b) in enumerate(itertools.pairwise(cuts))
    ]
    work = _FinishTiles(sorting, digester, write)
    done = folder.fold("Finishing tiles", work, lots, _Finished.merge)
    parts: list[dict[str, object]] = [
        {"name": name, "tiles": n} for name, n in sorted(done.methods.items())
    ]
    reason = (
        f"The grid is too large to hold, so it is cut into {tiled.tiling.tiles:,} tiles, of which "
        f"rows reach {len(found.tiles):,}. Each takes its own cheapest method."
    )
    return digester.values(done.digest, fit, parts, reason), done.checksums
