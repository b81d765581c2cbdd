"""Finish blocks of sums, and gather what is known of them into a field."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.fields.coarsening import Overview
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.modes import ModeFinder
from pipeline.kde.fields.steps import steps_for
from pipeline.kde.fields.tiling import Block, Tiling
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.grid import Window
from pipeline.kde.spaces.region.polygon import masked


class Digest(NamedTuple):
    """A digest is the little that is remembered of a block, once it has been written."""

    estimates: Ints
    integrals: Floats
    modes: tuple[Ints, Floats]  # The estimate of each mode, and its place.
    coarse_sums: list[tuple[int, tuple[Window, Floats]]]  # For the estimates with an overview.


class Finisher:
    """A finisher applies the steps to a block, wherever it was summed, and returns its digest."""

    def __init__(
        self, fit: Fit, tiling: Tiling, overviews: Mapping[int, Overview], has_modes: bool
    ) -> None:
        self.tiling, self.overviews, self.steps = tiling, overviews, steps_for(fit)
        self.cell_means, self.totals, self.find_modes = fit.cell_means, fit.totals, None
        self.region = fit.settings.region
        described = fit.settings.described and fit.statistics.quartiles is not None
        is_one_curve = len(tiling.shape) == 1 and tiling.shape == tiling.grid.size
        if has_modes and described and is_one_curve:
            self.find_modes = ModeFinder(fit, tiling.grid)

    def __call__(self, block: Block) -> Digest:
        for step in self.steps:
            step(block)
        inside = masked(self.region, self.tiling.grid, block.window, block.values, 0.0)
        integrals = self.tiling.grid.subgrid(block.window).integrals(inside)
        modes = self.find_modes(block) if self.find_modes else (block.estimates[:0], integrals[:0])
        coarse_sums = []
        for index in np.flatnonzero(np.isin(block.estimates, list(self.overviews))).tolist():
            estimate = int(block.estimates[index])
            if sums := self.overviews[estimate].block_sums(block.window, block.values[index]):
                coarse_sums.append((estimate, sums))
        return Digest(block.estimates, integrals, modes, coarse_sums)

    def field(
        self,
        digests: Sequence[Digest],
        tiles: Sequence[int],
        load: Callable[[int], Block],
        methods: list[dict[str, object]],
        reason: str,
    ) -> Field:
        """Return the field whose blocks had these digests, in the order of their tiles."""
        integrals, coarse_sums, modes = np.zeros(len(self.totals)), defaultdict(list), None
        for digest in digests:
            integrals[digest.estimates] += digest.integrals
            for estimate, sums in digest.coarse_sums:
                coarse_sums[estimate].append(sums)
        if self.find_modes:
            owners = np.concatenate([np.empty(0, int), *(digest.modes[0] for digest in digests)])
            places = np.concatenate([np.empty(0), *(digest.modes[1] for digest in digests)])
            modes = np.append(owners.searchsorted(self.tiling.published), len(places)), places
        grid = self.tiling.grid
        overviews = {k: view.averaged(grid, coarse_sums[k]) for k, view in self.overviews.items()}
        tiling, totals, mass = self.tiling, self.totals, integrals / self.totals
        return Field(
            tiling,
            tiles,
            load,
            self.cell_means,
            totals,
            mass,
            modes,
            overviews,
            methods,
            reason,
            self.region,
        )
