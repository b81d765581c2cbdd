"""The methods that were chosen for an estimate, as one reduction."""

from typing import Any

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.costs import LEAST_LATTICE_COST, scan_cost
from pipeline.kde.methods.far_rows import spills, within_margin
from pipeline.kde.methods.part import Part
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.reduction import Scanner, Together


class Plan(Together):
    """Methods that between them cover every group."""

    parts: tuple[Part, ...]

    def __init__(self, model: Model, reason: str, cost: float, *parts: Part) -> None:
        """`cost` includes filling the grid, which the reduction's own leaves out."""
        super().__init__(*parts)
        self.whole_cost, self.cost = cost, 0.0
        if cost > LEAST_LATTICE_COST:
            self.cost = sum(scan_cost(part, model) for part in parts)
        self.spilling = model if any(part.near_only for part in parts) and spills(model) else None
        self.reason, self.warp, self.mirrors = reason, model.warp, model.mirrors

    def add(self, state: list[Any], points: Points) -> None:
        points = self.warp(points) if self.warp else points
        self._add(state, points)
        for image, _ in self.mirrors.images(points) if self.mirrors else ():
            self._add(state, image)

    def _add(self, state: list[Any], points: Points) -> None:
        near = points
        if self.spilling and not (within := within_margin(points, self.spilling)).all():
            near = points.take(np.flatnonzero(within))
        for part, own in zip(self.parts, state, strict=True):
            if near is not points or not part.far_only:
                part.add(own, near if part.near_only else points)

    def serves(self, model: Model) -> bool:
        return all(part.serves(model) for part in self.parts)

    def finish(self, state: list[Any], model: Model, scanner: Scanner) -> Floats:
        """The weighted kernel sums, per group and cell."""
        values = np.zeros((len(model.rows), *model.grid.size))
        for part, own in zip(self.parts, state, strict=True):
            scanner.run("Filling the grid", list(part.jobs(own, model, values)))
        if not model.cell_means:
            model.marks.apply_slopes(values)
        return values
