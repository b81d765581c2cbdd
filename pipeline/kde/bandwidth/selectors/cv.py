"""Select the bandwidth with the greatest leave-one-out likelihood (Duin, 1976)."""

from dataclasses import replace

import numpy as np

from pipeline.kde.bandwidth.cross_validation import CrossValidation
from pipeline.kde.bandwidth.searching import Request, Selected


def select(request: Request) -> Selected:
    statistics, spread, reference, groups, _ = request
    rounds, settings, rows = request.rounds, statistics.settings, statistics.moments.rows
    least = spread.least_bandwidth / reference.bandwidth.clip(1e-300)
    diagonal = settings.covariance == "diagonal"
    by_column = diagonal and spread.dimensions > 1 and not settings.space.isotropic
    tied = statistics.rounding[1] * (least == 0)
    searches = {}
    for g in groups:
        gaussian, n = reference.of(np.array([g])), spread.n[g, 0]
        search = CrossValidation(rounds.scanner, gaussian, rows[g], n, least[g], tied[g], by_column)
        searches[g] = search.search()
    results = rounds.answer(searches)
    factors = np.ones(least.shape)
    for group, validated in results.items():
        factors[group] = validated.factors
    return replace(reference, bandwidth=reference.bandwidth * factors), results
