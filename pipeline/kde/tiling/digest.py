"""The little that comes back from the tiles: each estimate's mass and modes, and a coarse copy."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit, GridValues, Overview
from pipeline.kde.grid import mass_of
from pipeline.kde.shape import ModeFinder
from pipeline.kde.tiling.frames import Frame, framed_windows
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
        most = min(_MOST_EACH[axes - 1], _OVERVIEW_CELLS // len(heaviest))
        windows = framed_windows(fit, fit.group_of[heaviest])
        self.frames = {
            estimate: Frame.of(window, most)
            for estimate, window in zip(heaviest.tolist(), windows, strict=True)
        }
        self.finder = ModeFinder.of(fit) if tiling.shape == self.grid.size else None

    def __call__(self, block: Block) -> Digest:
        found = Digest([(block.estimates, mass_of(block.values, self.grid.part(block.window)))])
        if self.finder:
            starts, modes = self.finder(block.values, np.arange(len(block.values)), block.estimates)
            found.modes.append((block.estimates.repeat(np.diff(starts)), modes))
        for estimate, values in zip(block.estimates.tolist(), block.values, strict=True):
            frame = self.frames.get(estimate)
            if frame and (sums := frame.block_sums(block.window, values)):
                found.coarse.append((estimate, *sums))
        return found

    def values(
        self, digest: Digest, fit: Fit, parts: list[dict[str, object]], reason: str
    ) -> GridValues:
        mass, coarse = np.zeros(len(fit.bandwidth)), defaultdict(list)
        for estimates, own in digest.masses:
            mass[estimates] += own
        for estimate, blocks, sums in digest.coarse:
            coarse[estimate].append((blocks, sums))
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
        views = {k: frame.averaged(self.grid, coarse[k]) for k, frame in self.frames.items()}
        mass /= fit.census.divisor[fit.group_of] if fit.settings.intensity else 1.0
        cell_means = fit.models[0].cell_means if fit.models else True
        return GridValues(
            self.grid, cell_means, np.empty(0), mass, parts, reason, Overview(views, modes)
        )
