"""Turn a block of sums into a block of the published field, in steps.

Each step changes the values in place. They run in order on every block, whatever the grid's size,
and on whichever worker made the block.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.fields.tiling import Block
from pipeline.kde.fit import Fit

Step = Callable[[Block], None]


def steps_for(fit: Fit) -> list[Step]:
    steps: list[Step] = [clip_below_zero]
    if not fit.settings.intensity:
        steps.append(Normalise(fit.moments.divisor[fit.group_of]))
    return steps


def clip_below_zero(block: Block) -> None:
    """Remove the slight negative values that interpolation leaves in the tails."""
    np.maximum(block.values, 0.0, out=block.values)


@dataclass(frozen=True)
class Normalise:
    """This step turns weight per unit of volume into a density."""

    weights: Floats  # Per estimate.

    def __call__(self, block: Block) -> None:
        weights = self.weights[block.estimates].reshape(-1, *[1] * len(block.window))
        np.divide(block.values, weights, out=block.values)
