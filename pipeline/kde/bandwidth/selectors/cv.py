"""The bandwidth with the greatest leave-one-out likelihood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.bandwidth.cross_validation import CrossValidation
from pipeline.kde.bandwidth.searching import Selected, prepare
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.summary import Summary


def select(summary: Summary, reference: Smoothing, groups: Sequence[int]) -> Selected:
    (inquiry, spread), settings = prepare(summary), summary.survey.settings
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
