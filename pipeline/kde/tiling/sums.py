"""One tile's sums, by the same plans as a whole grid's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pipeline.errors import ConfigError
from pipeline.kde.arrays import Floats, Ints, aligned_zeros
from pipeline.kde.fit import Fit
from pipeline.kde.grid import MAX_FILLED_CELLS
from pipeline.kde.histogram import CountBins
from pipeline.kde.kernel_estimate import Plans
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.tiling.layout import Block, Tiling

MAX_TILES_PER_ROW = 1024


@dataclass(frozen=True)
class Tiled:
    """What every worker needs to sum any tile."""

    tiling: Tiling
    models: Sequence[Model]  # For each `adjust`; none for a histogram.
    divisors: Floats  # Per group.

    @classmethod
    def of(cls, fit: Fit) -> Self:
        assert fit.grid is not None
        grid, present = fit.grid, fit.census.present
        reach = np.zeros(len(grid.size))
        for model in fit.models:
            reach = np.maximum(
                reach, (model.reach * model.bandwidth / model.typical_cell)[present].max(axis=0)
            )
        tiling = Tiling.of(grid, fit.census.groups, len(fit.settings.adjust), reach.max())
        per_row = math.prod(np.minimum(2 * reach / tiling.shape + 1, tiling.counts[1:]).tolist())
        if per_row > MAX_TILES_PER_ROW:
            raise ConfigError(
                f"Each row's kernel would cover {per_row * math.prod(tiling.shape):.2g} cells, in "
                f"{per_row:,.0f} tiles; the limit is {MAX_TILES_PER_ROW:,} tiles. Cells so much "
                "finer than the bandwidth add nothing. Use a larger grid.cell."
            )
        divisors = np.ones(len(present)) if fit.settings.intensity else fit.census.divisor
        return cls(tiling, [replace(model) for model in fit.models], divisors)

    @property
    def widest(self) -> Model | None:
        return max(self.models, key=lambda model: model.bandwidth[0, 0], default=None)

    def check_whole(self) -> None:
        """Refuse to write every cell of a grid that is too large for that."""
        if (cells := self.tiling.tiles * self.tiling.cells) > MAX_FILLED_CELLS:
            raise ConfigError(
                f"With `output.sparse: false` the table would have about {cells:,} rows; the limit "
                f"is {MAX_FILLED_CELLS:,}. Leave that key out, or use a larger grid.cell."
            )

    def check_filled(self, tiles: int) -> None:
        if tiles * self.tiling.cells > MAX_FILLED_CELLS:
            raise ConfigError(
                f"The rows reach {tiles:,} tiles with {tiles * self.tiling.cells:,} cells; the "
                f"limit is {MAX_FILLED_CELLS:,}. Use a larger grid.cell, narrower grid.bounds or "
                "fewer groups."
            )


class _Here:
    """A tile is one task's work, so its jobs run in turn."""

    def run(self, label: str, jobs: Sequence[Callable[[], None]]) -> None:
        for job in jobs:
            job()


class TileSums:
    """Its state is one flat array. The same tile and `rows`, per group, give the same layout."""

    def __init__(self, tiled: Tiled, tile: int, rows: Ints) -> None:
        self.tiled, self.tile, tiling = tiled, tile, tiled.tiling
        own, self.window = tiling.locate(tile)
        self.groups = tiling.groups[own]
        grid = tiling.grid.part(self.window)
        self.models = [
            replace(model.of(self.groups), grid=grid, rows=rows) for model in tiled.models
        ]
        self.plans = Plans.of(self.models) if self.models else None
        self.counting = CountBins(tiling.grid, len(self.groups), self.window)
        self.size = self.plans.size if self.plans else self.counting.size

    @property
    def methods(self) -> set[str]:
        return (
            {part.name for plan in self.plans.parts for part in plan.parts}
            if self.plans
            else {"histogram"}
        )

    def start(self) -> Floats:
        return aligned_zeros(self.size)

    def _nested(self, plans: Plans, state: Floats) -> list[Any]:
        sizes = [part.size for plan in plans.parts for part in plan.parts]
        each = iter(np.split(state, np.cumsum(sizes)[:-1]))
        return [[next(each) for _ in plan.parts] for plan in plans.parts]

    def add(self, state: Floats, points: Points) -> None:
        if self.plans:
            self.plans.add(self._nested(self.plans, state), points)
        else:
            self.counting.add(state, points)

    def finish(self, state: Floats) -> Block:
        here: Any = _Here()
        plans, tiling = self.plans, self.tiled.tiling
        sums = (
            plans.finish(self._nested(plans, state), self.models, here)
            if plans
            else self.counting.finish(state)
        )
        np.maximum(sums, 0.0, out=sums)
        divisors = self.tiled.divisors[self.groups].repeat(tiling.adjusts)
        sums /= divisors.reshape(-1, *[1] * len(self.window))
        return Block(*tiling.estimates(self.tile), self.window, sums)
