"""Keep grids of different runs on the same cells, however far each of them reaches."""

import math
from typing import NamedTuple

from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import Bounds

_SLACK = 1e-6  # Of a cell.


class Alignment(NamedTuple):
    """Along each axis, cells' edges lie a whole number of cells from the origin."""

    origin: tuple[float, ...]
    cell: tuple[float, ...]

    @classmethod
    def like(cls, grid: Grid) -> "Alignment":
        """Return the grid's own. On the sphere, cells may shrink so as to go round it evenly."""
        if not grid.space.geographic:
            return cls(tuple(grid.low.tolist()), tuple(grid.cell.tolist()))
        spans = zip((360, 180), grid.cell.tolist(), strict=True)
        cell = tuple(span / math.ceil(span / width - _SLACK) for span, width in spans)
        return cls((-180.0, -90.0), cell)

    def covering(self, grid: Grid) -> Grid:
        """Return the smallest aligned grid that covers this one."""
        bounds = tuple(
            (
                origin + math.floor((low - origin) / cell + _SLACK) * cell,
                origin + math.ceil((high - origin) / cell - _SLACK) * cell,
            )
            for (low, high), origin, cell in zip(grid.bounds, self.origin, self.cell, strict=True)
        )
        if grid.space.geographic:
            bounds = grid.space.clipped(bounds)
        return Grid.of_cells(_as_given(bounds, grid.bounds, self.cell), self.cell, grid.space)


def _as_given(bounds: Bounds, given: Bounds, cell: tuple[float, ...]) -> Bounds:
    """Keep an end that differs only by rounding, since it may be a hard limit or a period's."""
    return tuple(
        (
            old[0] if abs(new[0] - old[0]) <= _SLACK * width else new[0],
            old[1] if abs(new[1] - old[1]) <= _SLACK * width else new[1],
        )
        for new, old, width in zip(bounds, given, cell, strict=True)
    )
