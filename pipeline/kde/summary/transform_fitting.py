"""Maximum likelihood for the transforms that have parameters, from all rows in fine cells."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Scanner, ViewedScanner
from pipeline.kde.spaces.transforms.families import BoxCox, Transform
from pipeline.kde.spaces.transforms.student import Student, log_density
from pipeline.kde.summary.reductions.binning import Cells
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.searches import Binned, Search, SearchRounds

MOST_EXPONENT = 5.0
FREEDOM = (0.5, 1000.0)  # At the upper end the t is as good as normal.

_DIGITS = 9  # Cells 1/512 of the spread wide leave errors under 1e-6.
_ALONE = np.zeros(1, np.int64)


class Fitted(NamedTuple):
    """One column's transform and, per group, the mean and the deviation after it."""

    transform: Transform
    mean: Floats
    std: Floats


def _variance(values: Floats, shares: Floats) -> float:
    return float((values - values @ shares) ** 2 @ shares)


def _fit_boxcox(x: Floats, shares: Floats, _spread: float) -> list[float]:
    """Over their geometric mean, the values' Jacobians cancel, and the least variance wins."""
    from scipy.optimize import minimize_scalar

    logs = np.log(x)
    most = min(MOST_EXPONENT, 150 / np.abs(logs).max())  # So that the powers can be squared.
    logs -= logs @ shares

    def variance(exponent: float) -> float:
        return _variance(np.expm1(exponent * logs) / exponent if exponent else logs, shares)

    found = minimize_scalar(
        lambda exponent: math.log(variance(exponent)), bounds=(-most, most), options={"xatol": 1e-8}
    )
    return [found.x]


def _fit_student(x: Floats, shares: Floats, spread: float) -> list[float]:
    """`x` is counted from the median."""
    from scipy.optimize import minimize
    from scipy.special import digamma

    x = (x / spread).clip(-1e100, 1e100)

    def loss(at: Floats) -> tuple[float, Floats]:
        freedom, scale = math.exp(at[0]), math.exp(at[2])
        z = (x - at[1]) / scale
        pull = shares * z * (freedom + 1) / (freedom + z * z)
        by_freedom = freedom * (
            digamma((freedom + 1) / 2) - digamma(freedom / 2) - np.log1p(z * z / freedom) @ shares
        )
        slopes = [(by_freedom + pull @ z - 1) / 2, pull.sum() / scale, pull @ z - 1]
        return at[2] - log_density(z, freedom) @ shares, -np.array(slopes)

    # Heavy ties would draw the scale down to 0, where the likelihood has no bound.
    bounds = [np.log(FREEDOM), (None, None), (math.log(0.01), None)]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    start = [math.log(4), 0.0, 0.0]
    at = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return [math.exp(at[0]), at[1] * spread, math.exp(at[2]) * spread]


def fit_transform(
    name: str,
    scanner: Scanner,
    axis: int,
    census: Moments,
    quartiles: Floats,
    pooled: Transform | None,
    borrowing: Flags,
) -> Fitted:
    """The groups that are `borrowing` take the parameters of `pooled`."""
    boxcox, (q1, median, q3) = name == "boxcox", quartiles[:, axis].T
    low, high = census.min[:, axis], census.max[:, axis]
    spread = np.where(q3 > q1, (q3 - q1) / 1.349, census.std[:, axis])
    origin = np.zeros(len(low)) if boxcox else median

    def build(parameters: Floats) -> Transform:
        return (
            BoxCox(parameters[:, 0].copy()) if boxcox else Student.tabulated(*parameters.T.copy())
        )

    def search(group: int) -> Search[list[float]]:
        width, digits, cells = (spread[group] or 1.0) / 2**_DIGITS, _DIGITS, None
        if boxcox:  # Cells in proportion to the values, and finer where those span a small ratio.
            narrowness = high[group] / max(high[group] - low[group], 1e-12 * high[group])
            digits += int(math.log2(narrowness))
            width = max(low[group], 1e-100 * high[group]) / 2**digits
        while cells is None:
            cells, digits = (yield Binned(np.array([width]), digits)), digits - 2
        return summed_up(group, cells)

    def summed_up(group: int, cells: Cells) -> list[float]:
        x, shares = cells.places[0], cells.weights / cells.weights.sum()
        if borrowing[group]:
            assert pooled is not None
            own, parameters = pooled, [values[0] for values in pooled.parameters().values()]
        else:
            parameters = (_fit_boxcox if boxcox else _fit_student)(x, shares, spread[group])
            if not boxcox:
                parameters[1] += median[group]
            own = build(np.array([parameters]))
        y = own.forward(x + origin[group], _ALONE)
        return [y @ shares, _variance(y, shares), *parameters]

    column = ViewedScanner(scanner, partial(_one_column, axis))
    inquiry = SearchRounds(column, "Fitting the transform", origin[:, None], census.rows, False)
    answers = inquiry.answer({group: search(group) for group in census.groups.tolist()})
    table = np.array([answers[group] for group in census.nonempty_substitutes.tolist()])
    n = np.maximum(census.effective_rows, 1 + 1e-12)
    std = np.where(high > low, np.sqrt(table[:, 1] * n / (n - 1)), 0.0)
    shared = pooled is not None and borrowing[census.present].all()
    return Fitted(pooled if pooled and shared else build(table[:, 2:]), table[:, 0], std)


def _one_column(axis: int, points: Points) -> Points:
    return points._replace(columns=(points.columns[axis],))
