"""The rules that search the rows for a bandwidth, for all groups in the same scans."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.bandwidth.cross_validation import CrossValidation, Validated
from pipeline.kde.bandwidth.sheather_jones import sheather_jones
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.statistics.inquiry import Inquiry
from pipeline.kde.summary import Summary

Selected = tuple[Smoothing, dict[int, Validated]]


def _prepare(summary: Summary) -> tuple[Inquiry, Spread]:
    warped, quartiles, survey = summary.warped, summary.warped_quartiles, summary.survey
    assert quartiles is not None
    origin = 0 * warped.mean if survey.settings.sphere else quartiles[..., 1].copy()
    inquiry = Inquiry(
        warped.scanner,
        "Choosing the bandwidth",
        origin,
        survey.census.rows,
        survey.settings.weights_are_counts,
    )
    return inquiry, warped.spread(quartiles[..., 0], quartiles[..., 2])


def _sheather_jones(summary: Summary, reference: Smoothing, groups: Sequence[int]) -> Selected:
    inquiry, spread = _prepare(summary)
    scale, rows = spread.robust_scale(1.349)[:, 0], summary.survey.census.rows
    found = inquiry.answer({g: sheather_jones(scale[g], spread.n[g, 0], rows[g]) for g in groups})
    bandwidth = reference.bandwidth.copy()
    bandwidth[list(found), 0] = list(found.values())
    return replace(reference, bandwidth=bandwidth), {}


def _cross_validation(summary: Summary, reference: Smoothing, groups: Sequence[int]) -> Selected:
    (inquiry, spread), settings = _prepare(summary), summary.survey.settings
    least = spread.least_bandwidth / reference.bandwidth.clip(1e-300)
    free = settings.covariance == "diagonal" and spread.dimensions > 1 and not settings.sphere
    tied = (1.0 if settings.sphere else summary.warped.rounding[1]) * (least == 0)
    rows = summary.survey.census.rows
    found = inquiry.answer(
        {
            g: CrossValidation(
                inquiry.scanner,
                reference.of(np.array([g])),
                rows[g],
                spread.n[g, 0],
                least[g],
                tied[g],
                free,
            ).search()
            for g in groups
        }
    )
    factors = np.ones(least.shape)
    for group, validated in found.items():
        factors[group] = validated.factors
    return replace(reference, bandwidth=reference.bandwidth * factors), found


# Each is given `auto`'s bandwidths, and replaces those of some groups.
SELECTORS: dict[str, Callable[[Summary, Smoothing, Sequence[int]], Selected]] = {
    "sheather_jones": _sheather_jones,
    "cv": _cross_validation,
}
