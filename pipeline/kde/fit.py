"""Hold an estimate whose bandwidths and grid are chosen, before any kernel is summed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.kde.bandwidth.cross_validation import Validated
from pipeline.kde.bandwidth.local.classes import LocalBandwidths
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.limits import is_tiled
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summation.problem import Problem


@dataclass(frozen=True)
class Fit:
    """There is one estimate for each group and entry of `adjust`, in that order.

    Arrays cover every group that was listed, even one whose rows were all dropped.
    """

    statistics: Statistics
    grid: Grid | None
    bandwidth: Floats  # Per estimate and column, as users write it; NaN if there is none.
    source: str | None  # The rule, "given", or where else the bandwidth came from.
    borrowed: Flags  # Per group and column: where it is that of all groups together.
    cell_means: bool = False  # Or the values at the cells' centres.
    smoothings: Sequence[Smoothing] = ()  # Of a kernel estimate, for each `adjust`.
    problems: Sequence[Problem] = ()  # Likewise, or for each of the `classes`.
    local: LocalBandwidths | None = None  # Of an adaptive estimate.
    validated: Mapping[int, Validated] = field(default_factory=dict)  # By group, under `cv`.
    stops: Sequence[str] | None = None  # By group: what kept a map's `auto` from being narrower.

    @property
    def settings(self) -> Settings:
        return self.statistics.settings

    @property
    def moments(self) -> Moments:
        return self.statistics.moments

    @property
    def smoothing(self) -> Smoothing:
        return self.smoothings[0]

    @property
    def classes(self) -> range:
        """These are the numbers of the classes of bandwidth that an adaptive estimate uses."""
        assert self.local is not None
        levels = self.local.level_ranges[self.moments.present]
        return range(int(levels.min()), int(levels.max()) + 2)

    @property
    def tiled(self) -> bool:
        return bool(self.grid and is_tiled(self.grid, len(self.moments.rows), self.settings))

    @property
    def group_of(self) -> Ints:
        """This holds the group of each estimate."""
        return np.arange(len(self.bandwidth)) // len(self.settings.adjust)

    @property
    def totals(self) -> Floats:
        """Each estimate integrates to this: 1, or for an intensity its group's weight."""
        weights = self.moments.divisor[self.group_of]
        return weights if self.settings.intensity else np.ones(len(weights))

    def on_grid(self, grid: Grid, cell_means: bool = False) -> "Fit":
        """Return the same estimate on another grid, and as cell means if that is asked."""
        cell_means = cell_means or self.cell_means
        problems = [replace(problem, grid=grid, cell_means=cell_means) for problem in self.problems]
        return replace(self, grid=grid, cell_means=cell_means, problems=problems)
