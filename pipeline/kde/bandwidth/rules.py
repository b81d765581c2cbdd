"""Closed-form bandwidth rules."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.kde.arrays import Flags, Floats

_NOISE = 16 * np.finfo(np.float64).eps  # A spread below this share of the values is rounding.


@dataclass(frozen=True)
class Spread:
    """What the rules need, per group and axis."""

    n: Floats  # Effective rows, with one column.
    std: Floats
    iqr: Floats
    magnitude: Floats  # The size of the values near the quartiles, against which noise is judged.
    rounding: Floats  # The step that values are rounded to; 0 unless the rule heeds it.

    @property
    def dimensions(self) -> int:
        return int(self.std.shape[1])

    @property
    def least_bandwidth(self) -> Floats:
        """At 0.6 of the step, the ripple between rounded values is under 0.2% of the density."""
        return 0.6 * self.rounding

    @property
    def constant(self) -> Flags:
        """Where no rule can give a bandwidth."""
        return self.std <= _NOISE * self.magnitude

    @property
    def tied(self) -> Flags:
        """Where the quartiles coincide."""
        return self.iqr <= _NOISE * self.magnitude

    def robust_scale(self, normal_iqr: float) -> Floats:
        return np.where(self.tied, self.std, np.minimum(self.std, self.iqr / normal_iqr))


def _scott(spread: Spread) -> Floats:
    return spread.std * np.maximum(spread.n, 1) ** (-1 / (spread.dimensions + 4))


def _normal(spread: Spread) -> Floats:
    d = spread.dimensions
    return np.asarray((4 / (d + 2)) ** (1 / (d + 4)) * _scott(spread))


def _silverman(spread: Spread) -> Floats:
    return (
        0.9 * spread.robust_scale(1.34) * np.maximum(spread.n, 1) ** (-1 / (spread.dimensions + 4))
    )


def _auto(spread: Spread) -> Floats:
    return np.maximum(_silverman(spread), spread.least_bandwidth)


RULES: dict[str, Callable[[Spread], Floats]] = {
    "auto": _auto,
    "silverman": _silverman,
    "normal": _normal,
    "scott": _scott,
}
