"""Bracket the quartiles from a pilot, so that one scan of the rows can settle them.

A pilot is a cluster sample: a few stretches of the input. Where those differ from each other, it
says less than its size suggests, by Kish's (1965) design effect. The brackets are widened by as
much, or given up. Either way the full scan proves them, so the quartiles stay exact.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points, join
from pipeline.kde.core.reduction import Pilot
from pipeline.kde.settings import Settings
from pipeline.kde.summary.reductions.moments import CountMoments, Moments
from pipeline.kde.summary.reductions.quantiles import QuantileSearch
from pipeline.kde.summary.reductions.sample import DrawSample, sort_draws
from pipeline.kde.summary.statistics import QUARTILES, Statistics

# With fewer effective rows in a group, collecting its brackets costs more than a second scan.
_LEAST_EFFECTIVE_ROWS = 20_000


class Guess(NamedTuple):
    """A guess holds the statistics that all rows are expected to have, and the brackets."""

    statistics: Statistics
    search: QuantileSearch


def suits_pilot(settings: Settings, groups: int) -> bool:
    """Return whether a pilot could save a scan. A frame needs a scan of its own in any case."""
    return settings.needs_quartiles and groups <= 16 and settings.space.locating(0) is None


def guess_from(pilot: Pilot, settings: Settings) -> Guess | None:
    """Return a guess, or None if the pilot is too small or too uneven to go by."""
    rows, _ = join(pilot.stretches)
    counts, axes = np.diff(rows.starts), len(rows.columns)
    if counts.min() < _LEAST_EFFECTIVE_ROWS:
        return None
    drawing = DrawSample(np.ones(len(counts)))
    drawing.add(draws := drawing.start(), rows)
    sample = sort_draws(draws, len(counts) * axes)
    sample = sample._replace(stands_for=np.abs(sample.stands_for))  # None was certain to be drawn.
    moments = _scaled_up(_moments_of(rows, settings), pilot)
    statistics = replace(Statistics.of(settings, moments, None), sample=sample)
    effect = _design_effect(pilot.stretches, statistics)
    with np.errstate(all="ignore"):
        bounded = np.isfinite([statistics.min, statistics.max]).all()
    if counts.min() / effect < _LEAST_EFFECTIVE_ROWS or not bounded:
        return None
    if statistics.transform and statistics.transform.transformed:
        statistics = statistics.with_kernel_moments(
            _moments_of(statistics.transform(rows), settings)
        )
    rates = np.full(len(counts), pilot.share)
    return Guess(
        statistics, QuantileSearch(QUARTILES, moments, sample, rates, design_effect=effect)
    )


def _moments_of(rows: Points, settings: Settings) -> Moments:
    counting = CountMoments(len(rows.starts) - 1, len(rows.columns))
    counting.add(state := counting.start(), rows)
    return Moments(state, settings.weights_are_counts)


def _scaled_up(moments: Moments, pilot: Pilot) -> Moments:
    scaled = copy.copy(moments)
    scaled.rows = np.ceil(moments.rows / pilot.share).astype(np.int64)
    scaled.weight = moments.weight / pilot.share
    scaled.effective_rows = moments.effective_rows / pilot.share
    scaled.min, scaled.max = np.minimum(moments.min, pilot.low), np.maximum(moments.max, pilot.high)
    return scaled


def _design_effect(stretches: list[Points], statistics: Statistics) -> float:
    """Return how many times more the stretches' shares below a quartile vary than by chance."""
    worst = 1.0
    for group, column in np.ndindex(statistics.mean.shape):
        drawn = statistics.draws(group, column)[0]
        runs = [s.columns[column][s.starts[group] : s.starts[group + 1]] for s in stretches]
        sizes: Floats = np.array([len(run) for run in runs], float)
        for quartile in drawn[(len(drawn) * np.array(QUARTILES)).astype(int)]:
            below = np.array([np.count_nonzero(run <= quartile) for run in runs])
            share = below.sum() / sizes.sum()
            by_chance = max(share * (1 - share) * sizes.sum(), 1.0)
            worst = max(worst, float(((below - share * sizes) ** 2).sum() / by_chance))
    return worst
