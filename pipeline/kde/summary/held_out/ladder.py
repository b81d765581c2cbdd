"""Choose among round bandwidths by the likelihood of places that are held out (Duin, 1976).

A whole place is held out, with all the rows that lie there, so that ties cannot draw the bandwidth
to zero. A thin uniform background is mixed in, so that strays cannot draw it out.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import JobRunner
from pipeline.kde.core.round_numbers import round_numbers
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.great_circles import RADIUS_KM, unit_vectors
from pipeline.kde.spaces.space import Space
from pipeline.kde.summary.held_out.distances import weight_by_distance
from pipeline.kde.summary.held_out.places import Places
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.rounding import LEAST_BANDWIDTH_IN_STEPS, find_rounding

_BACKGROUND = 0.001  # Its share of the mass, spread over the box round the bulk.
_PIXELS = 1500  # A picture shows about so many across the bulk.
_TAIL = 0.015  # The share of the weight that lies beyond each side of the bulk.
_NEGLIGIBLE = 0.02  # Nats a row. A narrower kernel must gain more than this.
_HELD_OUT, _FEWEST_HELD_OUT, _HELD_OUT_IN_ALL = 1500, 200, 1 << 17
_LEAST_PLACES = 8
_PLACES_FOR_ROUNDING = 1 << 14


class Narrowing(NamedTuple):
    """This holds each group's best Gaussian, or infinity if the group has too few places."""

    bandwidth: Floats
    stops: list[str]  # What kept each from being narrower: "likelihood", "rounding" or "picture".


def narrow(sample: Points, moments: Moments, settings: Settings, runner: JobRunner) -> Narrowing:
    """Choose each group's bandwidth from a sample of its rows."""
    groups = len(moments.rows)
    narrowing = Narrowing(np.full(groups, np.inf), ["likelihood"] * groups)
    held_out = min(max(_HELD_OUT_IN_ALL // groups, _FEWEST_HELD_OUT), _HELD_OUT)

    def choose(group: int, rows: slice) -> None:
        assert sample.weights is not None
        x, y = (column[rows] for column in sample.columns)
        places = Places.of(x, y, sample.weights[rows], settings.weights_are_counts)
        if len(places.x) >= _LEAST_PLACES:
            best = _best_bandwidth(places, int(moments.rows[group]), settings.space, held_out)
            narrowing.bandwidth[group], narrowing.stops[group] = best

    runner.run("", [partial(choose, *run) for run in sample.runs()])
    return narrowing


def _best_bandwidth(places: Places, rows: int, space: Space, held_out: int) -> tuple[float, str]:
    """Return the widest bandwidth that is about as likely as any, and what stopped it there."""
    chosen, shares = places.by_weight(held_out)
    sides, unit_lengths = _bulk(places.x[chosen], places.y[chosen], shares, space)
    width = float(sides.max())
    floors = {"picture": width / _PIXELS, "rounding": _rounding_floor(places, unit_lengths)}
    stop = max(floors, key=floors.__getitem__)
    if not 1e-100 < floors[stop] < width < 1e100:
        return math.inf, stop

    ladder = round_numbers(floors[stop], 1.34 * width)
    coordinates = np.array([places.x, places.y])
    if space.geographic:  # Chords serve for arcs.
        coordinates = unit_vectors(*coordinates) * RADIUS_KM
    background = _BACKGROUND / np.maximum(sides, width / 10).prod()
    # Rounding makes ties of rows that are truly apart, and has its floor. So there they stay in.
    ties = (places.weights * places.repeated)[chosen] * bool(floors["rounding"])

    def log_densities(count: int) -> Floats:
        """Return them by held-out place and bandwidth, as so many of the places give them."""
        weights, queries = places.weights[:count], coordinates[:, chosen]
        squared, around = weight_by_distance(
            coordinates[:, :count], weights, queries, ladder[0] / 4
        )
        kernels = np.exp(-np.minimum(squared[:, None] / (2 * ladder**2), 100))
        sums = around @ kernels / weights.sum() + ties[:, None]
        return np.log(sums / (2 * np.pi * ladder**2) + background)

    logs, drawn = log_densities(len(places.x)), places.rows.sum()
    if drawn < rows:
        # What a sample loses by being sparse falls as 1 / rows, so a quarter of it loses four times
        # as much. More rows bring new places as often as the sample has a lone row (Good, 1953).
        to_come = (1 - drawn / rows) * np.count_nonzero(places.rows == 1) / drawn
        logs += shares @ (logs - log_densities(len(places.x) // 4)) * (to_come / 3)

    losses = logs[:, [(shares @ logs).argmax()]] - logs
    loss = shares @ losses
    standard_error = np.sqrt(shares**2 @ (losses - loss) ** 2)
    widest = int(np.flatnonzero(loss <= np.maximum(standard_error, _NEGLIGIBLE))[-1])
    return float(ladder[widest]), "likelihood" if widest else stop


def _bulk(x: Floats, y: Floats, shares: Floats, space: Space) -> tuple[Floats, Floats]:
    """Return the sides of the box round most of the weight, and the length of each axis's unit."""

    def ends(values: Floats) -> Floats:
        return np.quantile(values, [_TAIL, 1 - _TAIL], weights=shares, method="inverted_cdf")

    along_y, units = ends(y), np.ones(2)
    if not space.geographic:
        return np.array([np.ptp(ends(x)), np.ptp(along_y)]), units
    across = min(np.ptp(ends((x - cut) % 360)) for cut in (0, 180))
    units = np.array([math.cos(math.radians(np.clip(0, *along_y))), 1]) * space.length_per_unit
    return np.array([across, np.ptp(along_y)]) * units, units


def _rounding_floor(places: Places, unit_lengths: Floats) -> float:
    columns = places.x[:_PLACES_FOR_ROUNDING], places.y[:_PLACES_FOR_ROUNDING]
    steps, tied_shares = np.transpose([find_rounding(np.sort(column)) for column in columns])
    # Along a grid of streets, each place repeats just one of its coordinates. That is no rounding.
    is_rounded = steps.all() and tied_shares.sum() > 1.1
    return LEAST_BANDWIDTH_IN_STEPS * float((steps * unit_lengths).max()) if is_rounded else 0.0
