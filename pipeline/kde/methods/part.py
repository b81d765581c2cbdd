"""What every method is: a reduction onto an array, and the jobs that turn it into cell values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from pipeline.kde.arrays import Flags, Floats, aligned_zeros
from pipeline.kde.methods.cells import padded_line
from pipeline.kde.methods.far_rows import distances_to_grid, within_margin
from pipeline.kde.methods.patches import by_patch
from pipeline.kde.model import Model
from pipeline.kde.points import Points

Job = Callable[[], None]

_CELLS_PER_PATCH = 512
_CELLS_AT_A_TIME = 1 << 16


class Part(ABC):
    """Handles the groups that `chosen` marks."""

    name: str
    chosen: Flags
    size: int
    near_only = far_only = False  # Of a heavy tail's rows, by their distance from the grid.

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
    kernel covers few cells or the rows are few."""

    name = "stamp"
    padded = False  # Whether the state's lines have the length that `padded_line` gives.

    def __init__(self, model: Model, chosen: Flags) -> None:
        self.model, self.chosen = model, chosen
        self.slots, (self.groups,) = chosen.cumsum() * chosen - 1, chosen.nonzero()
        *outer, last = model.grid.size
        line = padded_line(last) if self.padded else last
        self.size = len(self.groups) * math.prod(outer) * line

    def add(self, state: Floats, points: Points) -> None:
        lows, highs = self.model.marks.ends
        self.stamp(state, by_patch(points, lows, highs, self.model.grid.cells // _CELLS_PER_PATCH))

    def further(self, points: Points) -> Floats | None:
        further = distances_to_grid(points, self.model)
        if further is None or not self.far_only:
            return further
        return np.where(within_margin(points, self.model), -1.0, further)

    def for_far_rows(self) -> Self:
        """Those that the `near_only` methods leave."""
        self.name, self.far_only = "far stamp", True
        return self

    @abstractmethod
    def stamp(self, state: Floats, points: Points) -> None: ...

    def serves(self, model: Model) -> bool:
        return self.model.stamps_alike(model)

    def jobs(self, state: Floats, model: Model, values: Floats) -> Iterator[Job]:
        """The state holds each cell's mass, or centre values with the kernel's peak at 1."""

        def add_all() -> None:
            masses = np.exp(model.smoothing.log_mass).reshape(-1, *[1] * len(model.grid.size))
            sums, at_a_time = self.shaped(state), _CELLS_AT_A_TIME // model.grid.cells + 1
            for first in range(0, len(self.groups), at_a_time):
                groups = self.groups[first : first + at_a_time]
                # A list of groups makes a copy, which for one group is worth avoiding.
                own = groups if len(groups) > 1 else slice(groups[0], groups[0] + 1)
                divisors = model.grid.cell_volumes() if model.cell_means else masses[own]
                values[own] += sums[first : first + at_a_time] / divisors

        yield add_all

    def shaped(self, state: Floats) -> Floats:
        """By chosen group, and then by the grid's axes."""
        *outer, last = self.model.grid.size
        return state.reshape(len(self.groups), *outer, -1)[..., :last]

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "groups": len(self.groups)}
