"""Compute the rule-of-thumb bandwidths (Silverman, 1986; Scott, 1992).

The config takes their names from here, so this module loads no NumPy.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.kde.bandwidth.spread import Spread
    from pipeline.kde.compiled.arrays import Floats


def scott(spread: "Spread") -> "Floats":
    return spread.std * spread.shrinkage


def normal(spread: "Spread") -> "Floats":
    d = spread.dimensions
    return (4 / (d + 2)) ** (1 / (d + 4)) * scott(spread)


def silverman(spread: "Spread") -> "Floats":
    return 0.9 * spread.robust_scale(1.34) * spread.shrinkage


def auto(spread: "Spread") -> "Floats":
    return silverman(spread).clip(min=spread.least_bandwidth)


RULES: dict[str, Callable[["Spread"], "Floats"]] = {
    rule.__name__: rule for rule in (auto, silverman, normal, scott)
}
