"""The bandwidth with the greatest leave-one-out likelihood."""

from dataclasses import replace

import numpy as np

from pipeline.kde.bandwidth.cross_validation import CrossValidation
from pipeline.kde.bandwidth.searching import Request, Selected


def select(request: Request) -> Selected:
    statistics, spread, reference, groups, _ = request
    rounds, settings, rows = request.rounds, statistics.settings, statistics.moments.rows
    least = spread.least_bandwidth / reference.bandwidth.clip(1e-300)
    free = (
        settings.covariance == "diagonal" and spread.dimensions > 1 and not settings.space.isotropic
    )
    tied = statistics.rounding[1] * (least == 0)
    found = rounds.answer(
        {
            g: CrossValidation(
                rounds.scanner,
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
