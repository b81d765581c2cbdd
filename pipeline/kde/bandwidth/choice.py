"""Choose each group's bandwidth from the settings and the rows' statistics."""

import importlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.bandwidth.cross_validation import Validated
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.bandwidth.searching import Request
from pipeline.kde.bandwidth.spread import Spread, find_spread
from pipeline.kde.compiled.arrays import Flags
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summary.scan_plan import pooled_statistics
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics

_COLLINEAR = 1e-12  # A correlation matrix with an eigenvalue below this has lost a dimension.


class Choice(NamedTuple):
    """A choice holds each group's bandwidth, and says where it came from."""

    smoothing: Smoothing  # Before `adjusted`.
    borrowed: Flags  # Per group and axis: where the bandwidth is that of all groups together.
    validated: dict[int, Validated]
    stops: list[str] | None = None  # Per group: what kept a map's `auto` from being narrower.


def given_smoothing(settings: Settings, groups: int) -> Smoothing:
    bandwidth = np.array([settings.bandwidth]).repeat(groups, axis=0)
    given = settings.correlation
    correlation = None if given is None else np.tile(given, (groups, 1, 1))
    return Smoothing(settings.kernel, settings.space, bandwidth, correlation)


def adjusted(smoothing: Smoothing, settings: Settings) -> list[Smoothing]:
    """Scale by each `adjust`. A rule's Gaussian becomes the user's kernel, of equal variance."""
    unit = 1 / settings.kernel.deviation if settings.rule else 1.0
    return [
        replace(smoothing, kernel=settings.kernel, bandwidth=smoothing.bandwidth * (factor * unit))
        for factor in settings.adjust
    ]


def by_rule(statistics: Statistics, spread: Spread) -> tuple[Smoothing, Flags]:
    """Return the rule of thumb's Gaussian, and per group and axis whether the rule failed."""
    settings, present = statistics.settings, statistics.moments.present[:, None]
    rule = RULES.get(str(settings.rule), RULES["auto"])  # Selectors start from `auto`.
    bandwidth, failed, correlation = rule(spread), spread.constant, None
    if settings.covariance != "diagonal" and spread.dimensions > 1:
        # One scale for all columns: in their own units, or after whitening.
        full = settings.covariance == "full"
        unit = np.where(failed, 1.0, spread.std) if full else np.ones_like(bandwidth)
        with np.errstate(divide="ignore"):
            scale = np.exp(np.log(bandwidth / unit).mean(axis=1, keepdims=True))
        least = (spread.least_bandwidth / unit).max(axis=-1, keepdims=True)
        bandwidth = unit * np.maximum(scale, least)
        failed = failed | failed.any(axis=1, keepdims=True)
        if full:
            assert statistics.correlation is not None
            failed |= np.linalg.eigvalsh(statistics.correlation)[:, :1] < _COLLINEAR
            identity = np.eye(spread.dimensions)
            correlation = np.where(failed[:, :, None], identity, statistics.correlation)
    if statistics.narrowing:  # Only its size changes, and not its shape.
        size, best = np.sqrt(bandwidth.prod(axis=1)), statistics.narrowing.bandwidth
        bandwidth[best < size] /= size[best < size, None]
        bandwidth[best < size] *= best[best < size, None]
    # A group with no rows needs only some bandwidth that is valid.
    bandwidth = np.where(present, bandwidth, bandwidth[present[:, 0]].max(axis=0))
    gaussian = Kernel.named("gaussian", spread.dimensions)
    return Smoothing(gaussian, settings.space, bandwidth, correlation), failed & present


def choose_smoothing(statistics: Statistics, source: RowSource) -> Choice:
    """Return each group's bandwidth. Where a group has none, it takes that of all rows together."""
    settings, present = statistics.settings, statistics.moments.present
    if not settings.rule:
        smoothing = given_smoothing(settings, len(present))
        return Choice(smoothing, np.zeros(smoothing.bandwidth.shape, bool), {})
    spread = find_spread(statistics, source)
    smoothing, failed = by_rule(statistics, spread)
    if failed.any() and present.sum() == 1:
        raise _no_bandwidth(statistics, spread)
    if settings.shared_bandwidth and len(present) > 1:
        failed = np.ones_like(failed)
    validated: dict[int, Validated] = {}
    if settings.rule_searches:
        failed = failed | failed.any(axis=1, keepdims=True)  # It judges all columns at once.
        groups = np.flatnonzero(present & ~failed[:, 0]).tolist()
        request = Request(statistics, spread, smoothing, groups, source.scanner)
        selector = importlib.import_module(f"{__package__}.selectors.{settings.rule}")
        smoothing, validated = selector.select(request)
    stops = _stops(statistics, smoothing)
    if not failed.any():
        return Choice(smoothing, failed, validated, stops)
    pooled = choose_smoothing(pooled_statistics(source, settings), source.pooled)
    overall, shared = pooled.smoothing, pooled.validated
    bandwidth = np.where(failed | ~present[:, None], overall.bandwidth, smoothing.bandwidth)
    correlation = None
    if smoothing.correlation is not None and overall.correlation is not None:
        correlation = np.where(failed[:, :, None], overall.correlation, smoothing.correlation)
    smoothing = replace(smoothing, bandwidth=bandwidth, correlation=correlation)
    if shared:
        validated |= dict.fromkeys(np.flatnonzero(failed[:, 0] & present).tolist(), shared[0])
    if pooled.stops:
        stops = np.where(failed[:, 0], pooled.stops, stops or pooled.stops).tolist()
    return Choice(smoothing, failed, validated, stops)


def _stops(statistics: Statistics, smoothing: Smoothing) -> list[str] | None:
    if statistics.narrowing is None:
        return None
    best, stops = statistics.narrowing
    narrowed = np.isclose(np.sqrt(smoothing.bandwidth.prod(axis=1)), best, rtol=1e-12, atol=0)
    return np.where(narrowed, stops, "quartiles").tolist()


def _no_bandwidth(statistics: Statistics, spread: Spread) -> DataError:
    settings, moments = statistics.settings, statistics.moments
    group = moments.present.argmax()
    constant = spread.constant[group]
    example = '"10km"' if settings.space.isotropic else "0.5"
    remedy = f"Give one yourself, such as estimate.bandwidth: {example}."
    if not moments.several[group]:
        cause = "the rows amount to 1 sample or less"
    elif settings.space.isotropic:
        cause = "every row is at the same place"
    elif constant.any():
        axis = constant.argmax()
        cause = f"column {settings.names[axis]!r} is constant ({moments.min[group, axis]:g})"
    else:
        assert statistics.correlation is not None
        values, vectors = np.linalg.eigh(statistics.correlation[group])
        involved = np.abs(vectors[:, values < 2 * _COLLINEAR]).max(axis=1) > 1e-4
        names = ", ".join(repr(settings.names[axis]) for axis in np.flatnonzero(involved))
        cause = f"columns {names} are collinear, so their covariance cannot be inverted"
        remedy = "Leave one of them out, or set estimate.covariance: diagonal."
    return DataError(
        f"The rule {settings.bandwidth!r} cannot choose a bandwidth: {cause}. {remedy}"
    )
