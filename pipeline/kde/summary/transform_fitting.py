"""Fit transforms by maximum likelihood, to all rows in fine cells.

The two families with parameters are the power transform (Box and Cox, 1964) and Student's t.
"""

import math
from functools import partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Scanner, ViewedScanner
from pipeline.kde.spaces.transforms.families import BoxCox, Transform
from pipeline.kde.spaces.transforms.student import Student, log_density
from pipeline.kde.summary.reductions.binning import Cells
from pipeline.kde.summary.searches import Binned, Search, SearchRounds
from pipeline.kde.summary.statistics import Statistics

MOST_EXPONENT = 5.0
FREEDOM = (0.5, 1000.0)  # At the upper end the t is as good as normal.

_DIGITS = 9  # Cells 1/512 of the spread wide leave errors under 1e-6.
_ONE_GROUP = np.zeros(1, np.int64)


def _variance(values: Floats, shares: Floats) -> float:
    return float((values - values @ shares) ** 2 @ shares)


def _fit_boxcox(x: Floats, shares: Floats) -> list[float]:
    """Return the exponent of least variance. Over the geometric mean, the Jacobians cancel."""
    from scipy.optimize import minimize_scalar

    logs = np.log(x)
    most = min(MOST_EXPONENT, 150 / np.abs(logs).max())  # So that the powers can be squared.
    logs -= logs @ shares

    def loss(exponent: float) -> float:
        powers = np.expm1(exponent * logs) / exponent if exponent else logs
        return math.log(_variance(powers, shares))

    return [minimize_scalar(loss, bounds=(-most, most), options={"xatol": 1e-8}).x]


def _fit_student(x: Floats, shares: Floats, spread: float) -> list[float]:
    """Return the degrees of freedom, location and scale. `x` is measured from the median."""
    from scipy.optimize import minimize
    from scipy.special import digamma

    x = (x / spread).clip(-1e100, 1e100)

    def loss(at: Floats) -> tuple[float, Floats]:
        freedom, scale = math.exp(at[0]), math.exp(at[2])
        z = (x - at[1]) / scale
        pull = shares * z * (freedom + 1) / (freedom + z * z)
        digammas = digamma((freedom + 1) / 2) - digamma(freedom / 2)
        by_freedom = freedom * (digammas - np.log1p(z * z / freedom) @ shares)
        slopes = [(by_freedom + pull @ z - 1) / 2, pull.sum() / scale, pull @ z - 1]
        return at[2] - log_density(z, freedom) @ shares, -np.array(slopes)

    # Heavy ties would draw the scale down to 0, where the likelihood has no bound.
    bounds = [np.log(FREEDOM), (None, None), (math.log(0.01), None)]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    start = [math.log(4), 0.0, 0.0]
    at = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return [math.exp(at[0]), at[1] * spread, math.exp(at[2]) * spread]


def fit_transform(
    statistics: Statistics, scanner: Scanner, axis: int, pooled: Transform | None, borrowing: Flags
) -> tuple[Transform, Floats, Floats]:
    """Return a column's transform and, per group, the mean and the deviation after it.

    The groups that are `borrowing` take the parameters of `pooled`.
    """
    assert statistics.quartiles is not None
    moments, boxcox = statistics.moments, statistics.settings.transforms[axis] == "boxcox"
    q1, median, q3 = statistics.quartiles[:, axis].T
    low, high = moments.min[:, axis], moments.max[:, axis]
    spread = np.where(q3 > q1, (q3 - q1) / 1.349, moments.std[:, axis])
    origin = np.zeros(len(low)) if boxcox else median

    def build(parameters: Floats) -> Transform:
        if boxcox:
            return BoxCox(parameters[:, 0].copy())
        return Student.tabulated(*parameters.T.copy())

    def search(group: int) -> Search[list[float]]:
        width, digits, cells = (spread[group] or 1.0) / 2**_DIGITS, _DIGITS, None
        if boxcox:  # Cells in proportion to the values, and finer where those span a small ratio.
            narrowness = high[group] / max(high[group] - low[group], 1e-12 * high[group])
            digits += int(math.log2(narrowness))
            width = max(low[group], 1e-100 * high[group]) / 2**digits
        while cells is None:
            cells, digits = (yield Binned(np.array([width]), digits)), digits - 2
        return fit_group(group, cells)

    def fit_group(group: int, cells: Cells) -> list[float]:
        x, shares = cells.places[0], cells.weights / cells.weights.sum()
        if borrowing[group]:
            assert pooled is not None
            parameters = [values[0] for values in pooled.parameters().values()]
        elif boxcox:
            parameters = _fit_boxcox(x, shares)
        else:
            parameters = _fit_student(x, shares, spread[group])
            parameters[1] += median[group]
        transform = pooled if pooled and borrowing[group] else build(np.array([parameters]))
        y = transform.forward(x + origin[group], _ONE_GROUP)
        return [y @ shares, _variance(y, shares), *parameters]

    column = ViewedScanner(scanner, partial(_one_column, axis))
    rounds = SearchRounds(column, "Fitting the transform", origin[:, None], moments.rows, False)
    answers = rounds.answer({group: search(group) for group in moments.groups.tolist()})
    table = np.array([answers[group] for group in moments.nonempty_substitutes.tolist()])
    n = np.maximum(moments.effective_rows, 1 + 1e-12)
    std = np.where(high > low, np.sqrt(table[:, 1] * n / (n - 1)), 0.0)
    shared = pooled is not None and borrowing[moments.present].all()
    return pooled if pooled and shared else build(table[:, 2:]), table[:, 0], std


def _one_column(axis: int, points: Points) -> Points:
    return points._replace(columns=(points.columns[axis],))
