"""Brute force under transforms and limits: sums over every row and mirror image."""

import itertools

import numpy as np
from reference import SHAPES, extent, log_kernel
from scipy import interpolate, special, stats

INF = np.inf


def student(df, loc, scale):
    t = stats.t(df, loc, scale)

    def forward(x):
        return np.where(x > loc, stats.norm.isf(t.sf(x)), stats.norm.ppf(t.cdf(x)))

    return forward, lambda x: t.pdf(x) / stats.norm.pdf(forward(x)), -INF


def mapping(described):
    """The map, its slope and the least value of its domain."""
    name = described and described["name"]
    if name == "student_t":
        return student(described["df"], described["loc"], described["scale"])
    if name == "boxcox":
        power = described["lambda"]
        return lambda x: special.boxcox(x, power), lambda x: x ** (power - 1), 0
    return {
        None: (lambda x: x, np.ones_like, -INF),
        "log": (np.log, np.reciprocal, 0),
        "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x), 0),
        "square": (np.square, lambda x: 2 * x, 0),
    }[name]


def images(y, low, high, laps=6):
    if np.isfinite([low, high]).all():
        shifts = 2 * (high - low) * np.arange(-laps, laps + 1)
        return [each + shift for shift in shifts for each in (y, 2 * low - y)]
    return [y] + [2 * end - y for end in (low, high) if np.isfinite(end)]


def laps_round(x, low, high, reach):
    """Return the rows, moved by every whole number of periods that can matter."""
    laps = int(reach / (high - low)) + 2
    folded = low + (x - low) % (high - low)
    return [folded + lap * (high - low) for lap in range(-laps, laps + 1)]


class Brute:
    def __init__(
        self, rows, h, transforms, support, kernel="gaussian", weights=None, wrap=(), **form
    ):
        d = rows.shape[1]
        self.maps = [mapping(each) for each in transforms or [None] * d]
        self.domain = [
            (max(least, -INF if low is None else low), INF if high is None else high)
            for (_, _, least), (low, high) in zip(
                self.maps, support or [(None, None)] * d, strict=True
            )
        ]
        with np.errstate(all="ignore"):
            self.images = [
                images(f(x), *f(np.array(ends, float)))
                for (f, _, _), x, ends in zip(self.maps, rows.T, self.domain, strict=True)
            ]
        self.weights = np.ones(len(rows)) if weights is None else weights
        self.h, self.kernel, self.form = np.broadcast_to(h, d), kernel, form
        for axis, ends in enumerate(wrap):
            if ends:
                self.images[axis] = laps_round(rows[:, axis], *ends, extent(kernel) * self.h[axis])

    @np.errstate(all="ignore")
    def log_at(self, at, leave_out=False):
        y = np.column_stack([f(x) for (f, _, _), x in zip(self.maps, at.T, strict=True)])
        slopes = np.prod([s(x) for (_, s, _), x in zip(self.maps, at.T, strict=True)], axis=0)
        weights = self.weights * (1 - np.eye(len(at)) if leave_out else np.ones((len(at), 1)))
        logs = [
            log_kernel(self.kernel, (y[:, None] - np.column_stack(rows)) / self.h, **self.form)
            for rows in itertools.product(*self.images)
        ]
        sums = special.logsumexp(np.array(logs) + np.log(weights), axis=(0, 2))
        low, high = np.array(self.domain).T
        inside = ((at >= low) & (at <= high)).all(axis=1)
        return np.where(inside, sums + np.log(slopes / weights.sum(axis=1) / self.h.prod()), -INF)

    @np.errstate(all="ignore")
    def means(self, edges):
        """For kernels that factor."""
        end = extent(self.kernel)
        r = np.linspace(0, end * (1 - 1e-15), 20_001)
        mass = interpolate.CubicSpline(r, SHAPES[self.kernel](r)).antiderivative()
        factors = []
        for (f, _, _), ends, rows, h, edge in zip(
            self.maps, self.domain, self.images, self.h, edges, strict=True
        ):
            z = (f(edge.clip(*ends)) - np.array(rows)[..., None]) / h
            below = np.sign(z) * mass(np.minimum(np.abs(z), end)) / mass(end) / 2
            factors.append(np.diff(below.sum(axis=0)) / np.diff(edge))
        letters = "abc"[: len(edges)]
        formula = f"n,{','.join('n' + letter for letter in letters)}->{letters}"
        return np.einsum(formula, self.weights / self.weights.sum(), *factors)
