"""Map a Student t distribution to the standard normal.

With z standardised and v degrees of freedom, s = sqrt(v log(1 + z² / v)) is already close to the
normal score (Wallace, 1959). Their ratio is smooth and tends to 1, so a short table of it replaces
an incomplete beta function for each row.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.quadrature import look_up, tabulate
from pipeline.kde.spaces.transforms.families import Transform

_PIECES = 256  # Good to 1e-10 in the normal score.
_HALFWAY = 4.0  # The s in the middle of the table, which is laid out by s / (s + this).
_FURTHEST = 1e150


def log_density(z: Floats, freedom: Floats | float) -> Floats:
    return np.asarray(
        -(freedom + 1) / 2 * np.log1p(z * z / freedom)
        - scipy.special.betaln(freedom / 2, 0.5)
        - np.log(freedom) / 2
    )


def _score_over_s(share: Floats, freedom: float) -> Floats:
    s = np.maximum(_HALFWAY * share / np.maximum(1 - share, 1e-9), 1e-100)
    log_x, half = -s * s / freedom, freedom / 2
    x = np.exp(log_x)  # Twice the tail is the incomplete beta function I_x(v / 2, 1 / 2).
    inner = scipy.special.betainc(0.5, half, -np.expm1(log_x))
    scores = scipy.special.erfinv(inner) * math.sqrt(2)
    tails = scipy.special.betainc(half, 0.5, x) / 2
    outer, far = inner > 0.5, (tails < 1e-200) | (x < 1e-200)
    scores[outer] = -scipy.special.ndtri(tails[outer])
    series = np.sqrt(1 - x[far]) * scipy.special.hyp2f1(half + 0.5, 1, half + 1, x[far]) / freedom
    scores[far] = -scipy.special.ndtri_exp(
        half * log_x[far] + np.log(series) - scipy.special.betaln(half, 0.5)
    )
    return np.asarray(scores / s)


@jit()
def _to_scores(logs: Floats, z: Floats, group: Ints, freedom: Floats, tables: Floats) -> None:
    """Turn `logs`, log(1 + z² / v), into scores. `group` has one entry, or one for each value."""
    begin = 0
    while begin < len(logs):
        fit, end = group[begin], begin + 1 if len(group) > 1 else len(logs)
        while end < len(logs) and group[end] == fit:
            end += 1
        table, v = tables[fit], freedom[fit]
        for i in range(np.uint64(begin), np.uint64(end)):
            s = math.sqrt(v * logs[i])
            logs[i] = math.copysign(s * look_up(table, s / (s + _HALFWAY)), z[i])
        begin = end


@dataclass(frozen=True)
class Student(Transform):
    freedom: Floats
    location: Floats
    scale: Floats
    tables: Floats
    name = "student_t"

    @classmethod
    def tabulated(cls, freedom: Floats, location: Floats, scale: Floats) -> Self:
        tables = [tabulate(partial(_score_over_s, freedom=v), 1.0, _PIECES) for v in freedom]
        return cls(freedom, location, scale, np.array(tables))

    @property
    def per_group(self) -> bool:  # type: ignore[override]
        return len(self.freedom) > 1

    def _fit_of(self, group: Ints) -> Ints:
        return group if self.per_group else np.zeros(1, np.int64)

    def _standard(self, x: Floats, fit: Ints) -> Floats:
        z = x - self.location[fit]
        z *= 1 / self.scale[fit]
        return z.clip(-_FURTHEST, _FURTHEST, out=z)

    def forward(self, x: Floats, group: Ints) -> Floats:
        fit = self._fit_of(group)
        z = np.ascontiguousarray(self._standard(x, fit))
        logs = z * z
        logs *= 1 / self.freedom[fit]
        np.log1p(logs, out=logs)
        fit_per_value = np.broadcast_to(fit, z.shape).flatten() if self.per_group else fit
        _to_scores(logs.ravel(), z.ravel(), fit_per_value, self.freedom, self.tables)
        return logs

    def inverse(self, y: Floats, group: Ints) -> Floats:
        """Use Newton's method on s, which the score follows closely however far out."""
        fit = self._fit_of(group)
        freedom, scale, location = self.freedom[fit], self.scale[fit], self.location[fit]
        unit = Student(self.freedom, 0 * self.location, 0 * self.scale + 1, self.tables)
        most = np.sqrt(2 * freedom * math.log(_FURTHEST))
        s = np.minimum(np.abs(y), most)
        for _ in range(8):
            z = np.sqrt(freedom * np.expm1(s * s / freedom))
            s_slope = np.where(s > 1e-100, z / (1 + z * z / freedom) / np.maximum(s, 1e-100), 1.0)
            miss = unit.forward(z, group) - np.abs(y)
            s = (s - miss * s_slope / np.exp(unit.log_slope(z, group))).clip(0, most)
        return location + scale * np.copysign(np.sqrt(freedom * np.expm1(s * s / freedom)), y)

    def log_slope(self, x: Floats, group: Ints) -> Floats:
        fit = self._fit_of(group)
        t = log_density(self._standard(x, fit), self.freedom[fit]) - np.log(self.scale[fit])
        return t + (self.forward(x, group) ** 2 + math.log(2 * math.pi)) / 2

    def parameters(self) -> dict[str, Floats]:
        return {"df": self.freedom, "loc": self.location, "scale": self.scale}
