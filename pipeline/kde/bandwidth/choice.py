"""From the settings and the summary to each group's bandwidth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Flags
from pipeline.kde.bandwidth.cross_validation import Validated
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.bandwidth.searching import selector_named
from pipeline.kde.bandwidth.selectors import SELECTORS
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.kernel import Kernel
from pipeline.kde.settings import Settings
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.summary import Summary
from pipeline.kde.warped import Warped

_COLLINEAR = 1e-12  # A correlation matrix with an eigenvalue below this has lost a dimension.


class Choice(NamedTuple):
    smoothing: Smoothing  # Before `adjusted`.
    borrowed: Flags  # Per group and axis: where the bandwidth is that of all groups together.
    validated: dict[int, Validated]


def given_smoothing(settings: Settings, groups: int) -> Smoothing:
    bandwidth = np.array([settings.bandwidth]).repeat(groups, axis=0)
    correlation = (
        None if settings.correlation is None else np.tile(settings.correlation, (groups, 1, 1))
    )
    return Smoothing(settings.kernel, settings.sphere, bandwidth, correlation)


def adjusted(smoothing: Smoothing, settings: Settings) -> list[Smoothing]:
    """For each `adjust`. A rule's Gaussian becomes the user's kernel, with the same variance."""
    unit = 1 / settings.kernel.deviation if settings.rule else 1.0
    return [
        replace(smoothing, kernel=settings.kernel, bandwidth=smoothing.bandwidth * (factor * unit))
        for factor in settings.adjust
    ]


def by_rule(warped: Warped, spread: Spread) -> tuple[Smoothing, Flags]:
    """The closed-form rule's Gaussian, and per group and axis where it has none. Selectors start
    from `auto`."""
    settings, present = warped.survey.settings, warped.survey.census.present[:, None]
    rule = RULES.get(str(settings.rule), RULES["auto"])
    bandwidth, failed, correlation = rule(spread), spread.constant, None
    if settings.covariance != "diagonal" and spread.dimensions > 1:
        # One scale for all columns: in their own units, or after whitening.
        unit = (
            np.where(failed, 1.0, spread.std)
            if settings.covariance == "full"
            else np.ones_like(bandwidth)
        )
        with np.errstate(divide="ignore"):
            scale = np.exp(np.log(bandwidth / unit).mean(axis=1, keepdims=True))
        bandwidth = unit * np.maximum(
            scale, (spread.least_bandwidth / unit).max(axis=-1, keepdims=True)
        )
        failed = failed | failed.any(axis=1, keepdims=True)
        if settings.covariance == "full":
            failed |= np.linalg.eigvalsh(warped.correlation)[:, :1] < _COLLINEAR
            correlation = np.where(
                failed[:, :, None], np.eye(spread.dimensions), warped.correlation
            )
    # A group with no rows needs only some bandwidth that is valid.
    bandwidth = np.where(present, bandwidth, bandwidth[present[:, 0]].max(axis=0))
    gaussian = Kernel.named("gaussian", spread.dimensions)
    return Smoothing(gaussian, settings.sphere, bandwidth, correlation), failed & present


def choose_smoothing(summary: Summary) -> Choice:
    settings, present = summary.survey.settings, summary.survey.census.present
    if not settings.rule:
        smoothing = given_smoothing(settings, len(present))
        return Choice(smoothing, np.zeros(smoothing.bandwidth.shape, bool), {})
    own, failed = by_rule(summary.warped, summary.spread)
    if failed.any() and present.sum() == 1:
        raise _no_bandwidth(summary.warped, summary.spread)
    if settings.shared_bandwidth and len(present) > 1:
        failed = np.ones_like(failed)
    validated: dict[int, Validated] = {}
    if settings.rule in SELECTORS:
        failed = failed | failed.any(axis=1, keepdims=True)  # It judges all columns at once.
        groups = np.flatnonzero(present & ~failed[:, 0]).tolist()
        own, validated = selector_named(settings.rule)(summary, own, groups)
    if not failed.any():
        return Choice(own, failed, validated)
    overall, _, shared = choose_smoothing(summary.pooled)
    own = replace(
        own,
        bandwidth=np.where(failed | ~present[:, None], overall.bandwidth, own.bandwidth),
        correlation=None
        if own.correlation is None or overall.correlation is None
        else np.where(failed[:, :, None], overall.correlation, own.correlation),
    )
    if shared:
        validated |= dict.fromkeys(np.flatnonzero(failed[:, 0] & present).tolist(), shared[0])
    return Choice(own, failed, validated)


def _no_bandwidth(warped: Warped, spread: Spread) -> DataError:
    settings, census = warped.survey.settings, warped.survey.census
    group = census.present.argmax()
    constant = spread.constant[group]
    example = '"10km"' if settings.sphere else "0.5"
    remedy = f"Give one yourself, such as estimate.bandwidth: {example}."
    if not census.several[group]:
        cause = "the rows amount to 1 sample or less"
    elif settings.sphere:
        cause = "every row is at the same place"
    elif constant.any():
        axis = constant.argmax()
        cause = f"column {settings.names[axis]!r} is constant ({census.min[group, axis]:g})"
    else:
        values, vectors = np.linalg.eigh(warped.correlation[group])
        involved = np.abs(vectors[:, values < 2 * _COLLINEAR]).max(axis=1) > 1e-4
        names = ", ".join(
            repr(name) for name, used in zip(settings.names, involved, strict=True) if used
        )
        cause = f"columns {names} are collinear, so their covariance cannot be inverted"
        remedy = "Leave one of them out, or set estimate.covariance: diagonal."
    return DataError(
        f"The rule {settings.bandwidth!r} cannot choose a bandwidth: {cause}. {remedy}"
    )
