"""Gather rows by tile, or their sums once the rows would take more room.

A buffer is therefore never larger than either the rows or the tiles that they reach.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints, aligned_zeros
from pipeline.kde.core.points import Points, order_by_label
from pipeline.kde.core.reduction import SerialRunner
from pipeline.kde.fields.summand import GridSums
from pipeline.kde.fields.tiles.routing import route
from pipeline.kde.fields.tiles.sums import Tiled
from pipeline.kde.fields.tiling import Block

_SORTED_AT_A_TIME = 1 << 20  # Rows.
_FEW_NUMBERS = 1 << 14  # For so few, sums are not even laid out.
_DENSE_ROWS = 1 << 22  # The rows that a dense tile's method is chosen for.
_ROUTED_AT_A_TIME = 1 << 22  # Pairs of a row and a tile.


class TileBuffer:
    """A buffer stores a row as its coordinates, any weight, and its group if tiles have several."""

    def __init__(self, tiled: Tiled, weighted: bool) -> None:
        self.tiled, self.weighted, self.grouped = tiled, weighted, tiled.tiling.block > 1
        self.fields = len(tiled.tiling.shape) + weighted + self.grouped
        self.methods: Counter[str] = Counter()  # Tiles, by how they were summed.
        self.held = 0  # Numbers.
        self._waiting: list[tuple[Ints, Floats]] = []
        self._rows: defaultdict[int, list[Floats]] = defaultdict(list)
        self._counts: Counter[int] = Counter()
        self._sums: dict[int, Floats] = {}
        self._dense: dict[int, GridSums] = {}
        self._step = _ROUTED_AT_A_TIME // 1024

    def add(self, points: Points) -> None:
        done, rows = 0, int(points.starts[-1])
        while done < rows:  # In steps, since a wide kernel takes each row to many tiles.
            batch = points.between(done, min(done + self._step, rows))
            tiles, taken = route(batch, self.tiled.summand, self.tiled.tiling)
            count = int(batch.starts[-1])
            done += count
            self._step = max(_ROUTED_AT_A_TIME // 8 * count // (len(tiles) + 1), 1024)
            fields = [*batch.columns, *([] if batch.weights is None else [batch.weights])]
            if self.grouped:
                fields.append(batch.groups.astype(np.float64))
            self._waiting.append((tiles, np.column_stack(fields).take(taken, axis=0)))
            if sum(len(labels) for labels, _ in self._waiting) >= _SORTED_AT_A_TIME:
                self._sort()

    def _sort(self) -> None:
        if not self._waiting:
            return
        tiles, rows = (np.concatenate(arrays) for arrays in zip(*self._waiting, strict=True))
        self._waiting.clear()
        labels, names = tiles, np.arange(min(self.tiled.tiling.tiles, _SORTED_AT_A_TIME))
        if self.tiled.tiling.tiles > len(names):
            names, labels = np.unique(tiles, return_inverse=True)
        order, starts = order_by_label(labels, len(names))
        for k in np.flatnonzero(np.diff(starts)).tolist():
            self.add_rows(int(names[k]), rows.take(order[starts[k] : starts[k + 1]], axis=0))

    def add_rows(self, tile: int, rows: Floats) -> None:
        self._rows[tile].append(rows)
        self._counts[tile] += rows.size
        self.held += rows.size
        count = self._counts[tile]
        if count > _FEW_NUMBERS and (tile in self._sums or count > self._dense_sums(tile).size):
            self._sum_rows(tile)

    def add_sums(self, tile: int, sums: Floats) -> None:
        self._state(tile)[:] += sums

    def _dense_sums(self, tile: int) -> GridSums:
        """Return the reduction for a tile that has too many rows to keep."""
        if tile not in self._dense:
            members, _ = self.tiled.tiling.locate(tile)
            groups = members.stop - members.start
            self._dense[tile] = self.tiled.sums(tile, np.full(groups, _DENSE_ROWS // groups + 1))
        return self._dense[tile]

    def _state(self, tile: int) -> Floats:
        if tile not in self._sums:
            self._sums[tile] = aligned_zeros(self._dense_sums(tile).size)
            self.held += self._dense_sums(tile).size
        return self._sums[tile]

    def _sum_rows(self, tile: int) -> None:
        sums = self._dense_sums(tile)
        sums.add(sums.state_in(self._state(tile)), self._take_points(tile))

    def _take_points(self, tile: int) -> Points:
        self.held -= self._counts.pop(tile, 0)
        rows, axes = np.concatenate(self._rows.pop(tile)), len(self.tiled.tiling.shape)
        starts = np.array([0, len(rows)])
        if self.grouped:
            groups = self.tiled.tiling.groups[self.tiled.tiling.locate(tile)[0]]
            order, starts = order_by_label(groups.searchsorted(rows[:, -1]), len(groups))
            rows = rows.take(order, axis=0)
        points = Points.of(list(rows.T[:axes]), starts)
        return points.with_weights(rows[:, axes]) if self.weighted else points

    def _tiles(self) -> Iterator[int]:
        """Yield the tiles in order, each holding either rows or sums, but not both."""
        self._sort()
        for tile in sorted({*self._rows, *self._sums}):
            if tile in self._sums and tile in self._rows:
                self._sum_rows(tile)
            yield tile

    def drain(self) -> Iterator[tuple[int, bool, Floats]]:
        """Yield each tile in order, whether it comes as sums, and its numbers."""
        for tile in self._tiles():
            summed = tile in self._sums
            numbers = self._sums.pop(tile) if summed else np.concatenate(self._rows.pop(tile))
            yield tile, summed, numbers.ravel()
        self.held = 0
        self._counts.clear()

    def finish(self) -> Iterator[Block]:
        for tile in self._tiles():
            if tile in self._sums:
                sums = self._dense.pop(tile)
                state = sums.state_in(self._sums.pop(tile))
            else:
                points = self._take_points(tile)
                sums = self.tiled.sums(tile, np.diff(points.starts))
                sums.add(state := sums.start(), points)
            self.methods.update({str(method["name"]) for method in sums.describe()})
            yield self.tiled.tiling.block_of(tile, sums.finish(state, SerialRunner()))
