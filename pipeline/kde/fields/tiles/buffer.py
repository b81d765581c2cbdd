"""What has been gathered for some tiles: for each its rows or, once those would take more room,
its sums. So a heap is never larger than either the rows or the tiles that they reach."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints, aligned_zeros
from pipeline.kde.core.points import Points, order_by_label
from pipeline.kde.core.reduction import InTurn
from pipeline.kde.fields.summand import GridSums
from pipeline.kde.fields.tiles.routing import route
from pipeline.kde.fields.tiles.sums import Tiled
from pipeline.kde.fields.tiling import Block

_SORTED_AT_A_TIME = 1 << 20  # Rows.
_FEW_NUMBERS = 1 << 14  # For so few, sums are not even laid out.
_CROWD = 1 << 22  # The rows that a crowded tile's method is chosen for.
_ROUTED_AT_A_TIME = 1 << 22  # Pairs of a row and a tile.


class TileBuffer:
    """A row is stored as its coordinates, then its weight if it has one, then its group if a tile
    has several."""

    def __init__(self, tiled: Tiled, weighted: bool) -> None:
        self.tiled, self.weighted, self.grouped = tiled, weighted, tiled.tiling.block > 1
        self.fields = len(tiled.tiling.shape) + weighted + self.grouped
        self.methods: Counter[str] = Counter()  # Tiles, by how they were summed.
        self.held = 0  # Numbers.
        self._waiting: list[tuple[Ints, Floats]] = []
        self._rows: defaultdict[int, list[Floats]] = defaultdict(list)
        self._counts: Counter[int] = Counter()
        self._sums: dict[int, Floats] = {}
        self._crowded: dict[int, GridSums] = {}
        self._step = _ROUTED_AT_A_TIME // 1024

    def add(self, points: Points) -> None:
        done, rows = 0, int(points.starts[-1])
        while done < rows:  # In steps, since a wide kernel takes each row to many tiles.
            some = points.between(done, min(done + self._step, rows))
            tiles, taken = route(some, self.tiled.summand, self.tiled.tiling)
            done += int(some.starts[-1])
            self._step = max(
                _ROUTED_AT_A_TIME // 8 * int(some.starts[-1]) // (len(tiles) + 1), 1024
            )
            fields = [*some.columns, *([] if some.weights is None else [some.weights])]
            if self.grouped:
                fields.append(some.groups.astype(np.float64))
            self._waiting.append((tiles, np.column_stack(fields).take(taken, axis=0)))
            if sum(len(own) for own, _ in self._waiting) >= _SORTED_AT_A_TIME:
                self._sort()

    def _sort(self) -> None:
        if not self._waiting:
            return
        tiles, rows = (np.concatenate(own) for own in zip(*self._waiting, strict=True))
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
        if self._counts[tile] > _FEW_NUMBERS and (
            tile in self._sums or self._counts[tile] > self._crowd(tile).size
        ):
            self._sum_rows(tile)

    def add_sums(self, tile: int, sums: Floats) -> None:
        self._state(tile)[:] += sums

    def _crowd(self, tile: int) -> GridSums:
        if tile not in self._crowded:
            own, _ = self.tiled.tiling.locate(tile)
            groups = own.stop - own.start
            self._crowded[tile] = self.tiled.sums(tile, np.full(groups, _CROWD // groups + 1))
        return self._crowded[tile]

    def _state(self, tile: int) -> Floats:
        if tile not in self._sums:
            self._sums[tile] = aligned_zeros(self._crowd(tile).size)
            self.held += self._crowd(tile).size
        return self._sums[tile]

    def _sum_rows(self, tile: int) -> None:
        sums = self._crowd(tile)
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

    def _tiles(self) -> list[int]:
        self._sort()
        return sorted({*self._rows, *self._sums})

    def drain(self) -> Iterator[tuple[int, bool, Floats]]:
        """Each tile in order, whether it comes as sums, and its numbers."""
        for tile in self._tiles():
            if tile in self._sums and tile in self._rows:
                self._sum_rows(tile)
            summed = tile in self._sums
            numbers = self._sums.pop(tile) if summed else np.concatenate(self._rows.pop(tile))
            yield tile, summed, numbers.ravel()
        self.held = 0
        self._counts.clear()

    def finish(self) -> Iterator[Block]:
        for tile in self._tiles():
            if tile in self._sums:
                if tile in self._rows:
                    self._sum_rows(tile)
                sums = self._crowded.pop(tile)
                state = sums.state_in(self._sums.pop(tile))
            else:
                points = self._take_points(tile)
                sums = self.tiled.sums(tile, np.diff(points.starts))
                sums.add(state := sums.start(), points)
            self.methods.update({str(method["name"]) for method in sums.describe()})
            yield self.tiled.tiling.block_of(tile, sums.finish(state, InTurn()))
