"""Evaluate a tiled grid: one scan sorts the rows by tile, and then each task finishes its tiles.

What the scan gathers goes to a scratch folder beside the output, not through the workers' memory.
So memory does not grow with the map, and a worker that dies loses only the task it was on.
"""

import itertools
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from pipeline.engine.task_runner import TaskRunner
from pipeline.errors import PipelineError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction, Scanner
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.finishing import Digest, Finisher
from pipeline.kde.fields.tiles.buffer import TileBuffer
from pipeline.kde.fields.tiles.sums import Tiled
from pipeline.kde.fields.tiling import Block
from pipeline.storage import Place

HELD_BY_A_TASK = 1 << 23  # Numbers, before they are written out.
CELLS_PER_TASK = 1 << 22

_BUCKETS = 4096  # Runs of consecutive tiles, each of which can be read alone.
_HEADER = 3  # A record's tile, whether it holds sums, and its length.


class BlockStore(Protocol):
    """The workers put the finished blocks in a store."""

    @property
    def every_tile(self) -> bool:
        """This is true if the store also takes the tiles that no row reaches."""

    def write(self, number: int, blocks: Iterator[Block]) -> dict[str, str]:
        """Write one task's blocks, and return the checksums of its files by name."""

    def load(self, tile: int) -> Block: ...


class _Spill(NamedTuple):
    name: str
    offsets: Ints  # Where each bucket starts, in numbers.


@dataclass
class _Sorted:
    buffer: TileBuffer | None = None
    spills: list[_Spill] = field(default_factory=list)
    tiles: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # That rows reach.


@dataclass(frozen=True)
class _SortByTile(Reduction[_Sorted]):
    tiled: Tiled
    weighted: bool
    scratch: Place
    size: int = HELD_BY_A_TASK // 8

    def bucket(self, tiles: Ints) -> Ints:
        return tiles // -(-self.tiled.tiling.tiles // _BUCKETS)

    def start(self) -> _Sorted:
        return _Sorted(TileBuffer(self.tiled, self.weighted))

    def add(self, state: _Sorted, points: Points) -> None:
        assert state.buffer is not None
        state.buffer.add(points)
        if state.buffer.held > HELD_BY_A_TASK:
            self._spill(state, state.buffer)

    def close(self, state: _Sorted) -> _Sorted:
        assert state.buffer is not None
        self._spill(state, state.buffer)
        return _Sorted(None, state.spills, state.tiles)

    def _spill(self, state: _Sorted, buffer: TileBuffer) -> None:
        records: list[Floats] = []
        for tile, summed, numbers in buffer.drain():
            records += [np.array([tile, summed, len(numbers)], float), numbers]
        if not records:
            return
        tiles, _, lengths = np.array(records[::2], np.int64).T
        sizes = np.bincount(self.bucket(tiles), lengths + _HEADER, _BUCKETS).astype(np.int64)
        state.spills.append(_Spill(secrets.token_hex(8), np.append(0, sizes.cumsum())))
        state.tiles = np.union1d(state.tiles, tiles)
        self.tiled.check_filled(len(state.tiles))
        with self.scratch.failing_as(PipelineError, "write scratch files in"):
            (self.scratch / state.spills[-1].name).write(np.concatenate(records).data.cast("B"))

    def merge(self, first: _Sorted, second: _Sorted) -> _Sorted:
        return _Sorted(None, first.spills + second.spills, np.union1d(first.tiles, second.tiles))


class _Finished(NamedTuple):
    digests: list[Digest]
    checksums: dict[str, str]
    methods: Counter[str]

    def merge(self, other: "_Finished") -> "_Finished":
        checksums = self.checksums | other.checksums
        return _Finished(self.digests + other.digests, checksums, self.methods + other.methods)


@dataclass(frozen=True)
class _FinishTiles:
    sorting: _SortByTile
    finisher: Finisher
    store: BlockStore

    def __call__(self, chunk: tuple[int, list[tuple[str, int, int]], Ints]) -> _Finished:
        """Finish a chunk, given as its number, its ranges of scratch files and its empty tiles."""
        (number, ranges, empty), scratch = chunk, self.sorting.scratch
        buffer, digests = TileBuffer(self.sorting.tiled, self.sorting.weighted), []
        for name, start, stop in ranges:
            with scratch.failing_as(PipelineError, "read scratch files in"):
                rest = np.frombuffer((scratch / name).read(8 * start, 8 * (stop - start)))
            if len(rest) != stop - start:
                raise PipelineError(f"The scratch file {scratch / name} was cut short.")
            while len(rest):
                tile, summed, length = map(int, rest[:_HEADER])
                numbers, rest = rest[_HEADER : _HEADER + length], rest[_HEADER + length :]
                if summed:
                    buffer.add_sums(tile, numbers)
                else:
                    buffer.add_rows(tile, numbers.reshape(-1, buffer.fields).copy())

        def blocks() -> Iterator[Block]:
            for block in buffer.finish():
                digests.append(self.finisher(block))
                yield block
            yield from map(self.sorting.tiled.tiling.block_of, empty.tolist())

        checksums = self.store.write(number, blocks())
        return _Finished(digests, checksums, buffer.methods)


def evaluate_in_tiles(
    tiled: Tiled,
    finisher: Finisher,
    scanner: Scanner,
    runner: TaskRunner,
    weighted: bool,
    scratch: Place,
    store: BlockStore,
) -> tuple[Field, dict[str, str]]:
    """Return the field, and the checksums of the files that the workers wrote."""
    sorting, every_tile = _SortByTile(tiled, weighted, scratch), store.every_tile
    if every_tile:
        tiled.check_whole()
    reached = scanner.scan("Sorting rows by tile", sorting)
    tiled.check_filled(len(reached.tiles))
    written = np.arange(tiled.tiling.tiles) if every_tile else reached.tiles
    empty = np.setdiff1d(written, reached.tiles)
    firsts = sorting.bucket(written)[:: max(CELLS_PER_TASK // tiled.tiling.cells, 1)]
    cuts = [0, *np.unique(firsts)[1:].tolist(), _BUCKETS]
    empty_by_chunk = np.split(empty, sorting.bucket(empty).searchsorted(cuts[1:-1]))
    chunks = []
    for number, (a, b) in enumerate(itertools.pairwise(cuts)):
        ranges = [(name, int(at[a]), int(at[b])) for name, at in reached.spills if at[a] < at[b]]
        chunks.append((number, ranges, empty_by_chunk[number]))
    work = _FinishTiles(sorting, finisher, store)
    done = runner.fold("Finishing tiles", work, chunks, _Finished.merge)
    counts = sorted(done.methods.items())
    methods: list[dict[str, object]] = [{"name": name, "tiles": n} for name, n in counts]
    reason = (
        f"The grid is too large to hold, so it is cut into {tiled.tiling.tiles:,} tiles, of which "
        f"rows reach {len(reached.tiles):,}. Each takes its own cheapest method."
    )
    load = lru_cache(9)(store.load)  # A tile and its neighbours.
    return finisher.field(done.digests, written.tolist(), load, methods, reason), done.checksums
