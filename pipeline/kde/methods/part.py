"""What every method is: a reduction onto an array, and the jobs that turn it into cell values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from pipeline.kde.arrays import Flags, Floats, aligned_zeros
from pipeline.kde.methods.cells import padded_line
from pipeline.kde.model import Model
from pipeline.kde.points import Points, order_by_label

Job = Callable[[], None]

_CELLS_PER_BAND = 2048


class Part(ABC):
    """Handles the groups that `chosen` marks."""

    name: str
    chosen: Flags
    size: int

    def start(self) -> Floats:
        return aligned_zeros(self.size)

    @abstractmethod
    def add(self, state: Floats, points: Points) -> None: ...

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    @abstractmethod
    def serves(self, model: Model) -> bool:
        """Whether the state, though gathered for another model, meets this one's tolerance."""

    @abstractmethod
    def jobs(self, state: Floats, model: Model, values: Floats) -> Iterator[Job]:
        """Jobs that add the weighted kernel sums to `values`, each to cells of its own."""

    @abstractmethod
    def describe(self) -> dict[str, object]:
        """For the manifest."""


class Stamp(Part):
    """Adds each point's kernel straight to the cells it reaches. The cheapest method where the
    kernel covers few cells or the rows are few, and the only one for a kernel with a corner."""

    name = "stamp"
    outer_axis = 0  # The grid axis that varies slowest in the state.
    padded = False  # Whether the state's lines have the length that `padded_line` gives.

    def __init__(self, model: Model, chosen: Flags) -> None:
        self.model, self.chosen = model, chosen
        self.slots = chosen.cumsum() * chosen - 1
        *outer, last = model.grid.size
        self.size = (
            int(chosen.sum()) * math.prod(outer) * (padded_line(last) if self.padded else last)
        )

    def add(self, state: Floats, points: Points) -> None:
        """Rows are taken band by band, so that the cells in use stay in the cache."""
        grid, groups, axis = self.model.grid, len(self.chosen), self.outer_axis
        bands = min(grid.cells // _CELLS_PER_BAND, points.starts[-1] // groups // 16)
        if bands >= 16 and np.less(*self.model.marks.ends).all():
            lows, highs = self.model.marks.ends
            low, high = lows[:, axis].min(), highs[:, axis].max()
            band = (
                (points.columns[axis].clip(low, high) - low) * ((bands - 1) / (high - low))
            ).astype(np.int64)
            order, _ = order_by_label(
                band + points.per_row(np.arange(groups) * bands), groups * bands
            )
            points = points.take(order)
        self.stamp(state, points)

    @abstractmethod
    def stamp(self, state: Floats, points: Points) -> None: ...

    def serves(self, model: Model) -> bool:
        own, theirs = self.model, model.smoothing
        same_cells = own.grid == model.grid and own.cell_means == model.cell_means
        return (
            same_cells
            and own.warp == model.warp
            and np.array_equal(own.smoothing.root, theirs.root)
        )

    def jobs(self, state: Floats, model: Model, values: Floats) -> Iterator[Job]:
        """The state holds each cell's mass, or centre values with the kernel's peak at 1."""

        def add_all() -> None:
            groups, volumes = self.chosen.nonzero()[0], model.grid.cell_volumes()
            for group, sums in zip(groups, state.reshape(len(groups), -1), strict=True):
                divisor = volumes if model.cell_means else np.exp(model.smoothing.log_mass[group])
                values[group] += self.shaped(sums) / divisor

        yield add_all

    def shaped(self, sums: Floats) -> Floats:
        """One group's state, by the grid's axes."""
        *outer, last = self.model.grid.size
        return sums.reshape(*outer, -1)[..., :last]

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "groups": int(self.chosen.sum())}
