"""What the second and third steps of an estimate give, whatever its method.

There is one estimate for each group and entry of `adjust`, in that order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.bandwidth.cross_validation import Validated
from pipeline.kde.grid import Grid, is_tiled, mass_of
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.reduction import Scanner
from pipeline.kde.settings import Settings
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.statistics.moments import Moments
from pipeline.kde.summary import Summary


@dataclass(frozen=True)
class Fit:
    """Arrays cover every group that was listed; `census.present` have rows."""

    summary: Summary
    grid: Grid | None
    bandwidth: Floats  # Per estimate and column, as users write it; NaN if the method has none.
    source: str | None  # The rule, "given", or where else the bandwidth came from.
    borrowed: Flags  # Per group and column: where it is that of all groups together.
    smoothings: Sequence[Smoothing] = ()  # Of a kernel estimate, for each `adjust`.
    models: Sequence[Model] = ()
    validated: Mapping[int, Validated] = field(default_factory=dict)  # By group, under `cv`.
    stand_ins: Scanner | None = None  # Of points in the kernel's units, to sum in the rows' place.

    @property
    def settings(self) -> Settings:
        return self.summary.survey.settings

    @property
    def census(self) -> Moments:
        return self.summary.survey.census

    @property
    def smoothing(self) -> Smoothing:
        return self.smoothings[0]

    @property
    def tiled(self) -> bool:
        return bool(self.grid and is_tiled(self.grid, len(self.census.rows), self.settings))

    @property
    def summed(self) -> Scanner:
        return self.stand_ins or self.summary.survey.scanner

    def on_stand_ins(self, points: Points, scanner: Scanner) -> "Fit":
        """They reach a little past the rows, and have used up part of the tolerance."""
        rows, firsts = np.diff(points.starts), points.starts[:-1]
        low, high = (
            np.column_stack(
                [extreme.reduceat(column, firsts[rows > 0]) for column in points.columns]
            )
            for extreme in (np.minimum, np.maximum)
        )
        own = np.maximum((rows > 0).cumsum() - 1, 0)
        models = [
            replace(
                model,
                tolerance=max(model.tolerance / 2, min(model.tolerance, 1e-8)),
                rows=rows,
                low=low[own],
                high=high[own],
            )
            for model in self.models
        ]
        return replace(self, models=models, stand_ins=scanner)

    @property
    def group_of(self) -> Ints:
        """Each estimate's group."""
        return np.arange(len(self.bandwidth)) // len(self.settings.adjust)


class Overview(NamedTuple):
    """What stands in for a tiled grid's values."""

    # For each of the heaviest estimates: a coarser grid over its frame, and its values there.
    views: Mapping[int, tuple[Grid, Floats]]
    modes: tuple[Ints, Floats] | None  # As a `ModeFinder` gives them.


@dataclass(frozen=True)
class GridValues:
    grid: Grid
    cell_means: bool
    values: Floats  # Per estimate, then by the grid's axes.
    mass_in_grid: Floats
    parts: list[dict[str, object]]  # The methods used, for the manifest.
    reason: str
    overview: Overview | None = None  # If the grid is tiled; `values` are then empty.

    def drawn(self, estimates: Ints) -> list[tuple[Grid, Floats]]:
        """Some of the heaviest, at a size that can be held."""
        if self.overview is None:
            return [(self.grid, self.values[estimate]) for estimate in estimates]
        return [self.overview.views[estimate] for estimate in estimates.tolist()]

    @classmethod
    def of_sums(
        cls, fit: Fit, cell_means: bool, sums: Floats, parts: list[dict[str, object]], reason: str
    ) -> "GridValues":
        """Takes over `sums`, which are weights per unit of volume."""
        assert fit.grid is not None
        grid, weight = fit.grid, fit.census.divisor[fit.group_of]
        np.maximum(sums, 0.0, out=sums)
        mass = mass_of(sums, grid) / weight
        if not fit.settings.intensity:
            sums /= weight.reshape(-1, *[1] * len(grid.size))
        return cls(grid, cell_means, sums, mass, parts, reason)
