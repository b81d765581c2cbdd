"""A transform is an increasing map of one column.

`group` says whose parameters each value takes, and broadcasts against the values. The ends of the
domain map to the ends of the range, finite or not; callers silence NumPy's warnings about that.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints

_NEAR_LOG = 0.05  # A Box-Cox exponent below this needs expm1 to keep its digits.


class Transform:
    """The base is the identity, which the others extend."""

    name: str | None = None
    least = -np.inf  # Of the domain.
    per_group = False

    def forward(self, x: Floats, group: Ints) -> Floats:
        return x

    def inverse(self, y: Floats, group: Ints) -> Floats:
        return y

    def log_slope(self, x: Floats, group: Ints) -> Floats:
        return np.zeros(x.shape)

    def parameters(self) -> dict[str, Floats]:
        """Return the parameters by name, with an entry for each group or one for all."""
        return {}

    def of(self, groups: Ints) -> "Transform":
        """Return the transform of the given groups only."""
        if not self.per_group:
            return self
        return type(self)(*(parameter[groups] for parameter in vars(self).values()))


class Log(Transform):
    name, least = "log", 0.0

    def forward(self, x: Floats, group: Ints) -> Floats:
        return np.log(x)

    def inverse(self, y: Floats, group: Ints) -> Floats:
        return np.exp(y)

    def log_slope(self, x: Floats, group: Ints) -> Floats:
        return -np.log(x)


class Sqrt(Transform):
    name, least = "sqrt", 0.0

    def forward(self, x: Floats, group: Ints) -> Floats:
        return np.sqrt(x)

    def inverse(self, y: Floats, group: Ints) -> Floats:
        return y * y

    def log_slope(self, x: Floats, group: Ints) -> Floats:
        return -0.5 * np.log(4 * x)


class Square(Transform):
    name, least = "square", 0.0

    def forward(self, x: Floats, group: Ints) -> Floats:
        return x * x

    def inverse(self, y: Floats, group: Ints) -> Floats:
        return np.sqrt(y)

    def log_slope(self, x: Floats, group: Ints) -> Floats:
        return np.log(2 * x)


@dataclass(frozen=True)
class BoxCox(Transform):
    """Map x to (x^λ - 1) / λ (Box and Cox, 1964). Away from λ = 0 the constant, which no density
    can see, is left out, since beside it a small x^λ would lose its digits."""

    exponent: Floats
    name, least = "boxcox", 0.0

    @property
    def per_group(self) -> bool:  # type: ignore[override]
        return len(self.exponent) > 1

    def _exponent(self, group: Ints) -> Floats:
        exponent = self.exponent[group] if self.per_group else self.exponent
        return np.where(exponent == 0, 1e-100, exponent)  # That is the logarithm, to rounding.

    def forward(self, x: Floats, group: Ints) -> Floats:
        exponent = self._exponent(group)
        power, near_log = np.log(x) * exponent, np.abs(exponent) < _NEAR_LOG
        if near_log.all() or not near_log.any():
            (np.expm1 if near_log.all() else np.exp)(power, out=power)
        else:
            power = np.where(near_log, np.expm1(power), np.exp(power))
        power *= 1 / exponent
        return power

    def inverse(self, y: Floats, group: Ints) -> Floats:
        exponent = self._exponent(group)
        power, near_log = y * exponent, np.abs(exponent) < _NEAR_LOG
        logs = np.where(near_log, np.log1p(np.maximum(power, -1)), np.log(np.maximum(power, 0)))
        return np.exp(logs / exponent)

    def log_slope(self, x: Floats, group: Ints) -> Floats:
        power = self._exponent(group) - 1
        return np.where(power == 0, 0.0, power * np.log(x))

    def parameters(self) -> dict[str, Floats]:
        return {"lambda": self.exponent}


FIXED = {kind.name: kind for kind in (Transform, Log, Sqrt, Square)}
