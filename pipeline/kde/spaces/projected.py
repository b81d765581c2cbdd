"""Two flat columns in a projected reference system are a map, whose axes share a unit of length."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.space import Bounds, Space


@dataclass(frozen=True)
class Projected(Space):
    """Distances are taken in the projection's plane, and cells are square."""

    is_map = True

    unit_name: str
    unit_in_km: float

    @property
    def unit(self) -> str:
        return self.unit_name

    def from_kilometres(self, length: float) -> float:
        return float(f"{length / self.unit_in_km:.15g}")  # So that 150 m comes back as 150.

    def cell_of_width(self, width: Floats, bounds: Bounds, at_middle: bool = False) -> Floats:
        return np.full(2, np.sqrt(width.prod()))

    def smooth_cell(self, bounds: Bounds, cells: int) -> Floats:
        return self.cell_of_width(super().smooth_cell(bounds, cells), bounds)

    def neat_cell(self, width: Floats, bounds: Bounds, groups: int) -> Floats:
        return np.full(2, width.min())
