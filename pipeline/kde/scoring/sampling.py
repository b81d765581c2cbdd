"""Draw from the estimate by the smoothed bootstrap (Silverman, 1986).

Each draw is a row chosen by weight, moved by a draw from the kernel.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.errors import ConfigError, DataError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points, order_by_label
from pipeline.kde.core.reduction import Reduction, Scanner
from pipeline.kde.fit import Fit
from pipeline.kde.kernels.kernel import Kernel, outer_radius
from pipeline.kde.spaces.great_circles import wrap_longitude
from pipeline.kde.spaces.images import fold
from pipeline.kde.spaces.region.polygon import Region
from pipeline.kde.spaces.smoothing import Smoothing

MAX_VALUES = 1 << 27  # Draws times columns, over all groups. They are held in memory.

_MOST_TRIES, _TRIES_AT_A_TIME = 1 << 27, 1 << 20
_RADII = 1 << 14  # Steps in the table of distances; its distribution is then good to 1e-6.


class _Picks(NamedTuple):
    """These are the rows picked from one batch, each with its group and a random rank."""

    groups: Ints
    ranks: Floats
    rows: Floats


@jit()
def _rows_at(targets: Floats, ends: Floats) -> Ints:
    """Return the row in which each target falls. Both `targets` and the rows' `ends` ascend."""
    rows, row = np.empty(len(targets), np.int64), 0
    for k, target in enumerate(targets):
        while row < len(ends) - 1 and ends[row] <= target:
            row += 1
        rows[k] = row
    return rows


@dataclass(frozen=True)
class _PickRows(Reduction[list[_Picks]]):
    """Pick each row a Poisson number of times, in proportion to its weight, with random ranks.

    Batches need not know of each other, and a group's lowest ranks are independent draws with
    replacement.
    """

    rate: Floats  # Per group: expected picks for each unit of weight.
    seed: tuple[int, ...]

    def start(self) -> list[_Picks]:
        return []

    def add(self, state: list[_Picks], points: Points) -> None:
        rows = int(points.starts[-1])
        weights = np.ones(rows) if points.weights is None else points.weights
        expected = np.cumsum(weights * points.per_row(self.rate))
        rng = np.random.default_rng([*self.seed, points.seed])
        if rows:
            targets = np.sort(rng.random(rng.poisson(expected[-1]))) * expected[-1]
            picked = _rows_at(targets, expected)
            groups = points._replace(starts=picked.searchsorted(points.starts)).groups
            coordinates = np.column_stack([column.take(picked) for column in points.columns])
            state.append(_Picks(groups, rng.random(len(picked)), coordinates))

    def merge(self, first: list[_Picks], second: list[_Picks]) -> list[_Picks]:
        return first + second


def check_draws(count: int, groups: int, columns: int) -> None:
    if count * groups * columns > MAX_VALUES:
        raise ConfigError(
            f"{count:,} draws of {columns} column(s) for {groups:,} group(s) is past the limit of "
            f"{MAX_VALUES:,} values. Lower sample.rows."
        )


def draw(scanner: Scanner, fit: Fit, count: int, seed: int) -> Floats:
    """Return `count` points for each estimate that has rows, by estimate, draw and column."""
    moments, transform = fit.moments, fit.statistics.transform
    present = moments.groups
    check_draws(count, len(present) * len(fit.smoothings), fit.smoothing.kernel.dimensions)
    rate = (count + 7 * np.sqrt(count) + 25) / np.where(moments.present, moments.weight, np.inf)
    for attempt in range(1, 100):  # Too few picks happen about once in 1e11 groups.
        picks = scanner.scan("Sampling", _PickRows(rate * attempt, (seed, attempt)))
        groups, ranks, rows = (np.concatenate(field) for field in zip(*picks, strict=True))
        by_rank = ranks.argsort()
        order, starts = order_by_label(groups.take(by_rank), len(rate))
        if (np.diff(starts)[present] >= count).all():
            break
    centres = rows.take(by_rank.take(order.take(starts[present, None] + np.arange(count))), axis=0)

    centres = transform.forward(centres, present) if transform else centres
    rng = np.random.default_rng([seed, 0])
    draws = np.stack([_add_noise(centres, s, present, rng) for s in fit.smoothings], axis=1)
    for index, adjust in np.ndindex(draws.shape[:2]) if fit.local or fit.settings.region else ():
        for chosen, smoothing in _kernels(fit, present[index, None], adjust, centres[index], rng):
            origins = centres[index, chosen]
            draws[index, adjust, chosen] = _draws_inside(
                origins, smoothing, fit.settings.region, rng
            )
    if transform:
        for axis in np.flatnonzero(transform.periodic).tolist():
            draws[..., axis] = fit.settings.space.wrapped(axis, draws[..., axis])
        low, high = (limit[present, None, None] for limit in transform.limits)
        draws = transform.inverse(fold(draws, low, high), present)
    return draws.reshape(len(present) * len(fit.smoothings), *centres.shape[1:])


def _kernels(
    fit: Fit, group: Ints, adjust: int, centres: Floats, rng: np.random.Generator
) -> Iterator[tuple[Ints, Smoothing]]:
    """Yield each kernel of one estimate, with the rows that take it."""
    if fit.local is None:
        yield np.arange(len(centres)), fit.smoothings[adjust].of(group)
        return
    rows = Points.of(list(centres.T), np.array([0, len(centres)]))
    local = fit.local.of(group)
    wider, shares = local.classes(rows.with_weights(np.full(len(centres), 1e-300)))
    numbers = wider + (rng.random(len(centres)) < shares)
    for number in np.unique(numbers).tolist():
        yield np.flatnonzero(numbers == number), local.smoothing_at(number)


def _draws_inside(
    centres: Floats, smoothing: Smoothing, region: Region | None, rng: np.random.Generator
) -> Floats:
    """Draw from each row's own kernel until the draw is inside, as Diggle's correction has it."""
    draws, pending, tries, proposed = np.empty(centres.shape), np.arange(len(centres)), 1, 0
    while len(pending):
        if (proposed := proposed + len(pending) * tries) > _MOST_TRIES + 100 * len(draws):
            raise DataError(
                "Hardly any draw falls inside the region, since the kernel is so much wider. Use a "
                "smaller estimate.bandwidth."
            )
        rows = pending.repeat(tries)
        (candidates,) = _add_noise(centres[None, rows], smoothing, np.zeros(1, np.int64), rng)
        inside = region.contains(*candidates.T) if region else np.ones(len(rows), bool)
        accepted, firsts = np.unique(rows[inside], return_index=True)
        draws[accepted], pending = candidates[inside][firsts], np.setdiff1d(pending, accepted)
        tries = min(2 * tries, _TRIES_AT_A_TIME // max(len(pending), 1) + 1)
    return draws


def _add_noise(
    centres: Floats, smoothing: Smoothing, present: Ints, rng: np.random.Generator
) -> Floats:
    if smoothing.space.geographic:
        centres = centres.copy()
        for places, h in zip(centres, np.radians(smoothing.h[present, 1]), strict=True):
            angles = h * _distances(smoothing.kernel, rng.random(len(places)), h)
            places[:] = _travel(places, angles, rng)
        return centres
    noise = _unit_noise(smoothing.kernel, centres.shape, rng)
    if smoothing.correlation is None:
        return centres + noise * smoothing.h[present, None]
    return centres + noise @ smoothing.root[present].transpose(0, 2, 1)


def _distances(kernel: Kernel, shares: Floats, arc_h: float | None = None) -> Floats:
    """Return the distances, in bandwidths, that hold these shares of the mass."""
    end = outer_radius(kernel.profile, kernel.dimensions)
    edges = np.linspace(0, end if arc_h is None else min(end, np.pi / arc_h), _RADII + 1)
    r = (edges[1:] + edges[:-1]) / 2
    log_radius = np.log(r if arc_h is None else np.sin(r * arc_h))
    shell = log_radius * (kernel.dimensions - 1) + kernel.profile.log_at(r)
    mass = np.concatenate([[0], np.exp(shell - shell.max()).cumsum()])
    return np.interp(shares * mass[-1], mass, edges)


def _unit_noise(kernel: Kernel, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    if kernel.is_gaussian and kernel.separable:
        return rng.standard_normal(shape)
    if kernel.separable:
        return _distances(kernel.along_axis, rng.random(shape)) * rng.choice([-1.0, 1.0], shape)
    # Any distribution that depends only on the norm gives directions spread as that norm needs.
    direction, norm = {
        "euclidean": (rng.normal, 2),
        "manhattan": (rng.laplace, 1),
        "chebyshev": (lambda size: rng.uniform(-1, 1, size), np.inf),
    }[kernel.metric]
    noise: Floats = direction(size=shape)  # type: ignore[operator]
    noise /= np.linalg.norm(noise, norm, axis=-1, keepdims=True)
    return noise * _distances(kernel, rng.random((*shape[:-1], 1)))


def _travel(places: Floats, angle: Floats, rng: np.random.Generator) -> Floats:
    """Go so far from each (lon, lat), on a random bearing."""
    lat, bearing = np.radians(places[:, 1]), rng.uniform(0, 2 * np.pi, len(places))
    north, east = np.sin(angle) * np.cos(bearing), np.sin(angle) * np.sin(bearing)
    outward = np.cos(angle) * np.cos(lat) - north * np.sin(lat)
    upward = np.cos(angle) * np.sin(lat) + north * np.cos(lat)
    lon = wrap_longitude(places[:, 0] + np.degrees(np.arctan2(east, outward)))
    return np.column_stack([lon, np.degrees(np.arctan2(upward, np.hypot(outward, east)))])
