"""One estimate's values a window at a time, whether they are in memory or in tiles."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from pipeline.kde.arrays import Floats
from pipeline.kde.fit import GridValues
from pipeline.kde.grid import Grid
from pipeline.kde.tiling.layout import Block, Tiling
from pipeline.outputs.finished import FinishedRun
from pipeline.storage import Place

Window = tuple[slice, ...]


def keep_tile(folder: Place, tiling: Tiling, block: Block) -> None:
    """For the formats that one process must write from end to end."""
    packed = pa.Codec("lz4").compress(np.ascontiguousarray(block.values).data.cast("B"))
    (folder / str(tiling.number_of(block))).write(memoryview(packed))


@dataclass(frozen=True)
class Surface:
    estimate: int
    grid: Grid
    total: float  # What its values integrate to: 1, or an intensity's weight.
    shape: tuple[int, ...]  # Of a whole tile.
    tiles: dict[tuple[int, ...], int]  # Those that hold anything, by their place along each axis.
    load: Callable[[int], Floats]

    @classmethod
    def whole(cls, estimate: int, grid: Grid, total: float, values: Floats) -> "Surface":
        """Return the surface of values that are in memory, as one tile."""
        return cls(estimate, grid, total, grid.size, {(0,) * len(grid.size): 0}, lambda _: values)

    def parts(self) -> Iterator[tuple[Window, Floats]]:
        for place, tile in self.tiles.items():
            values = self.load(tile)
            starts = (np.array(place) * self.shape).tolist()
            yield tuple(slice(a, a + n) for a, n in zip(starts, values.shape, strict=True)), values

    def masses(self, window: Window, values: Floats) -> Floats:
        """Each cell's share of the whole. An infinite value marks a point, which holds none."""
        masses = values * (self.grid.part(window).cell_volumes() / self.total)
        return masses if np.isfinite(masses.max()) else np.nan_to_num(masses, posinf=0.0)

    def with_border(self, window: Window) -> Floats:
        """A map's window and the cells round it. Past the grid's edge, its last cells repeat."""
        (columns, rows), (width, height) = window, self.grid.size
        x, y = (np.arange(own.start - 1, own.stop + 1) for own in (columns, rows))
        x = x % width if self.grid.round_the_world else x.clip(0, width - 1)
        y = y.clip(0, height - 1)
        values = np.zeros((len(x), len(y)))
        for into in itertools.product((slice(0, 1), slice(1, -1), slice(-1, None)), repeat=2):
            cells = x[into[0]], y[into[1]]
            (i, a), (j, b) = (divmod(int(c[0]), n) for c, n in zip(cells, self.shape, strict=True))
            if (i, j) in self.tiles:
                tile = self.load(self.tiles[i, j])
                values[into] = tile[a : a + len(cells[0]), b : b + len(cells[1])]
        return values


class Surfaces:
    def __init__(self, run: FinishedRun, on_grid: GridValues) -> None:
        self.run, self.on_grid = run, on_grid
        self._read = lru_cache(9)(self._read_tile)
        self._tiles: dict[int, dict[tuple[int, ...], int]] = defaultdict(dict)
        if run.tiling:
            for tile in sorted(int(name) for name in run.kept_tiles.files() if name.isdigit()):
                block, *place = map(int, np.unravel_index(tile, run.tiling.counts))
                self._tiles[block][tuple(place)] = tile

    def __iter__(self) -> Iterator[Surface]:
        return map(self.of, self.run.published.tolist())

    def of(self, estimate: int) -> Surface:
        run, grid, tiling = self.run, self.on_grid.grid, self.run.tiling
        total = float(run.weight[estimate]) if run.fit.settings.intensity else 1.0
        if tiling is None:
            return Surface.whole(estimate, grid, total, self.on_grid.values[estimate])
        place = int(run.published.searchsorted(estimate))
        block, own = divmod(place, tiling.block * tiling.adjusts)
        tiles = self._tiles[block]
        return Surface(estimate, grid, total, tiling.shape, tiles, lambda k: self._read(k)[own])

    def _read_tile(self, tile: int) -> Floats:
        tiling, folder = self.run.tiling, self.run.kept_tiles
        assert tiling is not None
        shape = len(tiling.estimates(tile)[0]), *(w.stop - w.start for w in tiling.locate(tile)[1])
        raw = pa.Codec("lz4").decompress((folder / str(tile)).read(), 8 * int(np.prod(shape)))
        return np.frombuffer(raw).reshape(shape)
