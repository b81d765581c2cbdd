"""What a bandwidth rule is told of the rows."""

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
    def shrinkage(self) -> Floats:
        """n^(-1/(d+4)), the rate at which the best bandwidth falls with the rows."""
        return np.maximum(self.n, 1) ** (-1 / (self.dimensions + 4))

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
