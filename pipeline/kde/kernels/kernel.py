"""Derive a kernel's norm, variance and reach from its profile, in any dimension."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.quadrature import gauss_legendre, integral, tabulate
from pipeline.kde.kernels.profiles import PROFILES, Profile, exponential, gaussian

METRICS = ("euclidean", "manhattan", "chebyshev", "product")

_EXACT = 1e-15  # What the tails may add when the tolerance is 0.


@dataclass(frozen=True)
class Kernel:
    """A kernel applies its profile to the distance in `metric` or, for "product", to each axis."""

    profile: Profile
    dimensions: int
    metric: str

    @classmethod
    @cache
    def named(cls, name: str, dimensions: int, metric: str = "euclidean") -> "Kernel":
        profile = PROFILES[name]
        if dimensions == 1 or (profile is gaussian and metric == "product"):
            metric = "euclidean"
        elif profile.cube:
            metric = "product"
        return cls(profile, dimensions, metric)

    @property
    def is_gaussian(self) -> bool:
        return self.profile is gaussian

    @property
    def heavy_tailed(self) -> bool:
        """This is true if a far cluster of rows still shapes the grid as a near one would."""
        return self.profile is exponential

    @property
    def separable(self) -> bool:
        """This is true if the kernel is separable: a product of one-dimensional kernels."""
        round_gaussian = self.is_gaussian and self.metric == "euclidean"
        return self.dimensions == 1 or self.metric == "product" or round_gaussian

    @property
    def along_axis(self) -> "Kernel":
        return Kernel(self.profile, 1, "euclidean")

    @cached_property
    def log_mass(self) -> float:
        """This is the log of the kernel's integral, with the peak at 1 and a bandwidth of 1."""
        d = self.dimensions
        if self.metric == "product":
            return d * self.along_axis.log_mass
        log_ball = {
            "euclidean": d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1),
            "manhattan": d * math.log(2) - math.lgamma(d + 1),
            "chebyshev": d * math.log(2),
        }[self.metric]
        return log_ball + math.log(d) + _log_moment(self.profile, d)

    @cached_property
    def deviation(self) -> float:
        """This is the standard deviation along one axis, in bandwidths."""
        d = self.dimensions
        if self.metric == "product":
            return self.along_axis.deviation
        if self.separable and self.is_gaussian:
            return 1.0
        # One coordinate's mean square over the surface of the metric's unit ball.
        share = {"euclidean": 1, "manhattan": 2 / (d + 1), "chebyshev": (d + 2) / 3}[self.metric]
        mean_square = math.exp(_log_moment(self.profile, d + 2) - _log_moment(self.profile, d))
        return math.sqrt(share / d * mean_square)

    def log_at(self, gaps: Floats) -> Floats:
        """Return the log kernel, with its peak at 1, at offsets in bandwidths (columns last)."""
        if self.metric == "product":
            return self.along_axis.log_at(gaps[..., None]).sum(axis=-1)
        norm = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[self.metric]
        r = np.linalg.norm(gaps, norm, axis=-1)
        inside = r * r < self.profile.edge
        return np.where(inside, self.profile.log_at(r * inside), -np.inf)

    def reach(self, tolerance: float) -> float:
        """Return the distance, in bandwidths, beyond which all points together are negligible.

        A shell of points at distance r adds about r^2 K(r) of its own peak at its centre. For the
        Gaussian, a cluster at distance r from the grid also adds exp(4.5 - 3r) of its density three
        bandwidths from the grid, which is what the tolerance is measured against.
        """
        if self.profile.compact:
            return self.profile.support
        budget = math.log(10 / max(tolerance, _EXACT))
        if self.heavy_tailed:
            return budget + (0 if self.separable else (self.dimensions - 1) * math.log(budget))
        return max(math.sqrt(2 * (budget + math.log(2 * budget))), (budget + 4.5) / 3)

    def sphere_mass(self, bandwidth: Floats) -> Floats:
        """Integrate over the unit sphere, with the peak at 1, for each bandwidth in radians."""
        places, weights = gauss_legendre(64)
        extent = np.minimum(np.pi, outer_radius(self.profile, 2) * bandwidth)
        distance = extent[:, None] * places
        values = np.exp(self.profile.log_at(distance / bandwidth[:, None]))
        return 2 * np.pi * extent * ((values * np.sin(distance)) @ weights)


@cache
def outer_radius(profile: Profile, dimensions: int) -> float:
    """Return a radius that holds all of the mass that float64 can see."""
    if profile.compact:
        return profile.support
    radii = np.geomspace(1, 1e4, 400)
    log_shell = profile.log_at(radii) + (dimensions - 1) * np.log(radii)
    return float(radii[log_shell > log_shell.max() - 44][-1])


@cache
def _log_moment(profile: Profile, power: int) -> float:
    """Return the log of the integral of K(r) r^(power - 1), exactly for polynomial kernels."""
    places, weights = gauss_legendre(64 + power // 2)
    radius = outer_radius(profile, power)
    terms = profile.log_at(places * radius) + (power - 1) * np.log(places * radius)
    return float(terms.max() + np.log(np.exp(terms - terms.max()) @ weights * radius))


@cache
def mass_table(kernel: Kernel, reach: float, pieces: int) -> Floats:
    """Tabulate the share M(r) of the mass within each distance up to the reach.

    In three dimensions, cell means need the integral of M(r) / r^2, so that is tabulated instead.
    """
    d = kernel.dimensions

    def moment(r: Floats, power: int) -> Floats:
        return integral(lambda s: np.exp(kernel.profile.log_at(s)) * s**power, r)

    def function(r: Floats) -> Floats:
        mass = moment(r, d - 1)
        return (mass if d < 3 else moment(r, 1) - mass / np.maximum(r, 1e-300)) / mass[-1, -1]

    table = tabulate(function, reach, pieces)
    if d > 1:  # It starts as r^2. A cell far narrower than a piece would feel any other term.
        square = (reach / pieces) ** 2 / (d * (d - 1)) / math.exp(_log_moment(kernel.profile, d))
        table[0] = table[0].sum() - square, square, 0.0, 0.0
    return table


@cache
def resolving_cell(kernel: Kernel) -> float:
    """Return the widest cell, in bandwidths, up to which centre values keep a point's mass to 2%.

    It is found by trial, as the error of a kernel with an edge has no useful closed form.
    """
    unit = kernel.along_axis if kernel.separable else kernel
    d, profile, reach = unit.dimensions, kernel.profile, unit.reach(1e-2)
    allowed = 1.02 ** (d / kernel.dimensions) - 1
    corners = np.indices([2] * d).reshape(d, -1).T / 2
    offsets = np.vstack([corners, np.random.default_rng(0).random((8, d))])
    cell = finest = reach / (160, 24, 14)[d - 1]
    while cell < 4 * reach:
        # Cells that divide the support put the most centres on its edge, so those are tried too.
        for width in (cell, reach / math.ceil(reach / cell)):
            steps = np.arange(-math.ceil(reach / width), math.ceil(reach / width) + 1)
            for offset in offsets:
                r2 = sum(np.ix_(*((width * (steps + shift)) ** 2 for shift in offset)), np.zeros(1))
                total = np.exp(profile.log_at(np.sqrt(r2[r2 < profile.edge]))).sum()
                if abs(total * width**d / math.exp(unit.log_mass) - 1) > allowed:
                    return max(width / 1.06, finest)
        cell *= 1.06
    return cell
