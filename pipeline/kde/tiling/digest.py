"""The little that comes back from the tiles: each estimate's mass and modes, and a coarse copy."""

import math
from dataclasses import dataclass, field

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit, GridValues, Overview
from pipeline.kde.grid import Grid, mass_of
from pipeline.kde.shape import ModeFinder
from pipeline.kde.tiling.coarsening import coarsened, divide_by_cells
from pipeline.kde.tiling.layout import Block, Tiling

_OVERVIEW_CELLS = 1 << 23  # Over all the estimates that it shows.
_MOST_EACH = (1 << 16, 1 << 21, 1 << 21)
_SHOWN = (1000, 24, 24)


@dataclass
class Digest:
    masses: list[tuple[Ints, Floats]] = field(default_factory=list)
    modes: list[tuple[Ints, Floats]] = field(default_factory=list)  # An estimate for each mode.
    coarse: list[tuple[int, tuple[slice, ...], Floats]] = field(default_factory=list)

    def __add__(self, other: "Digest") -> "Digest":
        return Digest(
            self.masses + other.masses, self.modes + other.modes, self.coarse + other.coarse
        )


class Digester:
    def __init__(self, fit: Fit, tiling: Tiling) -> None:
        self.grid, axes = tiling.grid, len(tiling.shape)
        weights = fit.census.weight[fit.group_of]
        heaviest = np.argsort(-weights, kind="stable")[
            : min(_SHOWN[axes - 1], np.count_nonzero(weights))
        ]
        self.shown = np.sort(heaviest)
        most, self.factor = min(_MOST_EACH[axes - 1], _OVERVIEW_CELLS // len(heaviest)), 1
        while math.prod(self._coarse_size) > most:
            self.factor = max(self.factor + 1, int(self.factor * 1.1))
        self.finder = ModeFinder.of(fit) if tiling.shape == self.grid.size else None

    @property
    def _coarse_size(self) -> tuple[int, ...]:
        return tuple(-(-size // self.factor) for size in self.grid.size)

    def __call__(self, block: Block) -> Digest:
        found = Digest([(block.estimates, mass_of(block.values, self.grid.part(block.window)))])
        if self.finder:
            starts, modes = self.finder(block.values, np.arange(len(block.values)), block.estimates)
            found.modes.append((block.estimates.repeat(np.diff(starts)), modes))
        for place in np.flatnonzero(np.isin(block.estimates, self.shown)).tolist():
            window, sums = coarsened(block.values[place], block.window, self.factor)
            found.coarse.append(
                (int(self.shown.searchsorted(block.estimates[place])), window, sums)
            )
        return found

    def values(
        self, digest: Digest, fit: Fit, parts: list[dict[str, object]], reason: str
    ) -> GridValues:
        mass, coarse = np.zeros(len(fit.bandwidth)), np.zeros((len(self.shown), *self._coarse_size))
        for estimates, own in digest.masses:
            mass[estimates] += own
        for place, window, sums in digest.coarse:
            coarse[place][window] += sums
        divide_by_cells(coarse, self.grid.size, self.factor)
        modes = None
        if self.finder:
            owners, places = (
                np.concatenate(own) for own in zip((mass[:0], mass[:0]), *digest.modes, strict=True)
            )
            modes = (
                np.append(
                    owners.searchsorted(np.flatnonzero(fit.census.present[fit.group_of])),
                    len(places),
                ),
                places,
            )
        overview = Overview(
            Grid(self.grid.bounds, self._coarse_size, self.grid.sphere), self.shown, modes
        )
        mass /= fit.census.divisor[fit.group_of] if fit.settings.intensity else 1.0
        cell_means = fit.models[0].cell_means if fit.models else True
        return GridValues(self.grid, cell_means, coarse, mass, parts, reason, overview)
