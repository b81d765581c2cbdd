"""From the settings and the survey to each group's bandwidth."""

from dataclasses import replace

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.reduction import PooledScanner
from pipeline.kde.settings import Settings
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.survey import QUARTILES, Survey

_COLLINEAR = 1e-12  # A correlation matrix with an eigenvalue below this has lost a dimension.


def given_smoothing(settings: Settings, groups: int) -> Smoothing:
    bandwidth = np.array([settings.bandwidth]).repeat(groups, axis=0) * settings.adjust
    correlation = (
        None if settings.correlation is None else np.tile(settings.correlation, (groups, 1, 1))
    )
    return Smoothing(settings.kernel, settings.sphere, bandwidth, correlation)


def by_rule(survey: Survey, q1: Floats, q3: Floats) -> tuple[Smoothing, Flags]:
    """The rule's bandwidths, and per group and axis where it has none."""
    settings, present = survey.settings, survey.census.present[:, None]
    assert isinstance(settings.bandwidth, str)
    spread = survey.spread(q1, q3)
    bandwidth, failed, correlation = RULES[settings.bandwidth](spread), spread.constant, None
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
            failed |= np.linalg.eigvalsh(survey.correlation)[:, :1] < _COLLINEAR
            correlation = np.where(
                failed[:, :, None], np.eye(spread.dimensions), survey.correlation
            )
    bandwidth = bandwidth * (settings.adjust / settings.kernel.deviation)
    # A group with no rows needs only some bandwidth that is valid.
    bandwidth = np.where(present, bandwidth, bandwidth.max(axis=0))
    return Smoothing(settings.kernel, settings.sphere, bandwidth, correlation), failed & present


def choose_smoothing(survey: Survey, quartiles: Floats | None) -> tuple[Smoothing, Flags]:
    """Also marks, per group and axis, where the bandwidth is that of all groups together."""
    settings, present = survey.settings, survey.census.present
    if not isinstance(settings.bandwidth, str):
        smoothing = given_smoothing(settings, len(present))
        return smoothing, np.zeros(smoothing.bandwidth.shape, bool)
    assert quartiles is not None
    own, failed = by_rule(survey, quartiles[..., 0], quartiles[..., 2])
    if not failed.any():
        return own, failed
    if present.sum() == 1:
        raise _no_bandwidth(survey, quartiles)
    pooled = Survey(PooledScanner(survey.scanner), settings)
    search = pooled.search(QUARTILES)
    pooled.refine(search)
    overall, _ = choose_smoothing(pooled, search.quantiles())
    own = replace(
        own, bandwidth=np.where(failed | ~present[:, None], overall.bandwidth, own.bandwidth)
    )
    if own.correlation is not None and overall.correlation is not None:
        own = replace(
            own, correlation=np.where(failed[:, :, None], overall.correlation, own.correlation)
        )
    return own, failed


def _no_bandwidth(survey: Survey, quartiles: Floats) -> DataError:
    settings, census = survey.settings, survey.census
    group = census.present.argmax()
    constant = survey.spread(quartiles[..., 0], quartiles[..., 2]).constant[group]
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
        values, vectors = np.linalg.eigh(survey.correlation[group])
        involved = np.abs(vectors[:, values < 2 * _COLLINEAR]).max(axis=1) > 1e-4
        names = ", ".join(
            repr(name) for name, used in zip(settings.names, involved, strict=True) if used
        )
        cause = f"columns {names} are collinear, so their covariance cannot be inverted"
        remedy = "Leave one of them out, or set estimate.covariance: diagonal."
    return DataError(
        f"The rule {settings.bandwidth!r} cannot choose a bandwidth: {cause}. {remedy}"
    )
