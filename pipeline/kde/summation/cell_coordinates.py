"""Express a grid's cells in the kernel's units, where a transform or limit may make them uneven."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.transforms.transformation import Transformation


@dataclass(frozen=True)
class CellCoordinates:
    """The cells' edges and centres are arrays with a row for each group, or one row for all."""

    grid: Grid
    uneven: tuple[tuple[Floats, Floats, Floats], ...] = ()  # Per axis: edges, centres and slopes.

    @classmethod
    def through(cls, grid: Grid, transform: Transformation, low: Floats, high: Floats) -> Self:
        """Transform a grid's cells. No kernel passes `low` or `high`, so edges stop there."""
        least, most = transform.domain
        if not transform.transformed and (grid.low >= least).all() and (grid.high <= most).all():
            return cls(grid)
        axes = []
        for axis in range(len(grid.size)):
            edges, _ = transform.along(axis, grid.edges(axis))
            centres, slopes = transform.along(axis, grid.centres(axis))
            if len(edges) == 1:
                edges = edges.clip(low[:, axis].min(), high[:, axis].max())
            else:
                edges = edges.clip(low[:, axis, None], high[:, axis, None])
            axes.append((edges, centres.clip(-1e100, 1e100), slopes))
        return cls(grid, tuple(axes))

    @property
    def even(self) -> bool:
        return not self.uneven

    def along(self, axis: int, edges: bool) -> Floats:
        """Return the cells' edges along an axis, or else their centres."""
        if self.uneven:
            return self.uneven[axis][0 if edges else 1]
        return (self.grid.edges(axis) if edges else self.grid.centres(axis))[None]

    @cached_property
    def ends(self) -> tuple[Floats, Floats]:
        """These are the lowest and the highest edge, by group and axis."""
        if self.even:
            return self.grid.low[None], self.grid.high[None]
        low, high = (_by_axis([edges[:, k] for edges, _, _ in self.uneven]) for k in (0, -1))
        return low, high

    @property
    def widths(self) -> Floats:
        """This is the width of the widest cell, by group and axis."""
        axes = range(len(self.grid.size))
        return _by_axis([np.diff(self.along(axis, edges=True)).max(axis=1) for axis in axes])

    def worst_between(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return, by group and axis, the greatest width of the cells that meet a range, and the
        greatest error of estimating such a width from the slope at the cell's centre."""
        widths, errors = [], []
        for axis, (edges, _, slopes) in enumerate(self.uneven):
            meet = (edges[:, 1:] >= low[:, axis, None]) & (edges[:, :-1] <= high[:, axis, None])
            width = np.diff(edges)
            error = np.abs(slopes * self.grid.cell[axis] - width)
            widths.append(np.where(meet, width, 1e-100).max(axis=1).clip(1e-100))
            errors.append(np.where(meet, error, 0.0).max(axis=1))
        return _by_axis(widths), _by_axis(errors)

    def apply_slopes(self, values: Floats) -> None:
        """Turn centre values per unit of the kernel's space into values per unit of the data's."""
        for axis, (_, _, slopes) in enumerate(self.uneven):
            shape = [len(slopes)] + [1] * len(self.uneven)
            shape[axis + 1] = -1
            with np.errstate(invalid="ignore", over="ignore"):
                np.multiply(values, slopes.reshape(shape), out=values, where=values > 0)
            np.nan_to_num(values, copy=False, posinf=np.inf)  # A slope of 0 means no domain.


def _by_axis(columns: list[Floats]) -> Floats:
    return np.column_stack(np.broadcast_arrays(*columns))
