"""Find exact weighted quantiles of every group and column, in bounded memory.

A sample suggests a narrow bracket round each order statistic (Floyd and Rivest, 1975). The next
scan weighs the rows below the bracket and collects those inside, which settles it exactly. A
bracket too full to collect is sampled again, and one that missed is replaced, so chance affects
only the number of scans. Quantiles are of type 7 in (Hyndman and Fan, 1996).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit, unless_short
from pipeline.kde.summary.reductions import sifting
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.reductions.sample import SortedDraws, sort_draws

KEPT_VALUES = 1 << 22  # Values held between scans, unless there are very many brackets.
KEPT_PER_BRACKET = 1 << 11  # Enough to narrow one severalfold.
_LEAST_DRAWS = 1 << 17  # Enough for a smooth histogram in a picture.

# What is known of one order statistic: the cumulative weight it lies at, the bracket to try next
# with a guess of the rows and the weight in it, and the bracket it is sure to be in.
_TARGET, _LOW, _HIGH, _ROWS, _WEIGHT, _SURE_LOW, _SURE_HIGH, _SURE_ROWS = range(8)

# A map of values by group, rank and column that keeps their order, and so the order statistics.
Increasing = Callable[[Floats], Floats]


def sample_rates(group_rows: Ints, columns: int) -> Floats:
    """Return the share of each group to sample first.

    n^(2/3) draws balance the sample against the rows that its brackets will then collect.
    """
    rows = np.maximum(group_rows, 1)
    if rows.sum() * columns <= KEPT_VALUES // 8:
        return np.ones(len(rows))
    draws = np.maximum(2 * rows ** (2 / 3), max(KEPT_PER_BRACKET, _LEAST_DRAWS / len(rows)))
    draws = draws * min(1.0, KEPT_VALUES / columns / draws.sum())
    return np.minimum(1.0, np.maximum(draws, KEPT_PER_BRACKET) / rows)


@jit(inline=True)
def _settle(search: Floats, low: float, high: float, rows: float) -> None:
    search[_SURE_LOW] = search[_LOW] = max(low, search[_SURE_LOW])
    search[_SURE_HIGH] = search[_HIGH] = min(high, search[_SURE_HIGH])
    search[_SURE_ROWS] = search[_ROWS] = min(rows, search[_SURE_ROWS])


@jit(inline=True)
def _index_at(stands_for: Floats, count: int, weight: float) -> int:
    """Return the first draw to reach a cumulative weight, or -1 or `count` beyond the ends."""
    if weight <= 0:
        return -1
    if len(stands_for) == 0:
        return min(math.ceil(weight) - 1, count)
    for index in range(count):
        weight -= abs(stands_for[index])
        if weight <= 0:
            return index
    return count


@jit(inline=True)
def _count_below(ascending: Floats, limit: float, or_equal: bool) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < limit or (or_equal and ascending[middle] == limit):
            low = middle + 1
        else:
            high = middle
    return low


@jit(inline=True)
def _narrow(
    search: Floats,
    ends: Floats,
    tally: Floats,
    values: Floats,
    stands_for: Floats,
    rate: float,
    caution: float,
) -> None:
    """Learn what one bracket's tally and draws say about one order statistic."""
    low, high = ends[0], ends[1]
    left = search[_TARGET] - tally[sifting.BELOW] - tally[sifting.AT_LOW]
    if left <= -tally[sifting.AT_LOW]:
        _settle(search, -np.inf, low, np.inf)
    elif left <= 0:
        _settle(search, low, low, 0.0)
    elif left > tally[sifting.INSIDE] + tally[sifting.AT_HIGH]:
        _settle(search, high, np.inf, np.inf)
    elif left > tally[sifting.INSIDE]:
        _settle(search, high, high, 0.0)
    elif rate >= 1:
        value = values[min(_index_at(stands_for, len(values), left), len(values) - 1)]
        _settle(search, value, value, 0.0)
    else:
        _settle(search, low, high, tally[sifting.ROWS_INSIDE])
        count = len(values)
        total = variance = float(count)
        if len(stands_for):
            total = variance = 0.0
            for weight in stands_for:
                total += abs(weight)
                variance += max(weight, 0.0) ** 2
        if count == 0:
            return
        share = left / tally[sifting.INSIDE]
        doubt = caution * math.sqrt(share * (1 - share) * variance) + caution * variance / total
        first = _index_at(stands_for, count, share * total - doubt) - 1
        last = _index_at(stands_for, count, share * total + doubt) + 1
        if first >= 0:
            search[_LOW] = min(max(values[first], search[_LOW]), search[_SURE_HIGH])
        if last < count:
            search[_HIGH] = max(min(values[last], search[_HIGH]), search[_LOW])
        strictly_inside = _count_below(values, search[_HIGH], False) - _count_below(
            values, search[_LOW], True
        )
        between = 2 * caution + max(strictly_inside, 0)
        search[_ROWS] = min(search[_ROWS], between / rate * (2 if len(stands_for) else 1))
        search[_WEIGHT] = min(2 * doubt / total, 1.0) * tally[sifting.INSIDE]


@jit()
def _narrow_all(
    searches: Floats,
    slot_of: Ints,
    ends: Floats,
    tallies: Floats,
    draws: SortedDraws,
    rates: Floats,
    caution: float,
) -> None:
    for k in range(len(searches)):
        slot = slot_of[k]
        if searches[k, _SURE_LOW] < searches[k, _SURE_HIGH]:
            begin, end = draws.starts[slot], draws.starts[slot + 1]
            values, weights = draws.values[begin:end], draws.stands_for[begin:end]
            _narrow(searches[k], ends[slot], tallies[slot], values, weights, rates[slot], caution)


def rank_targets(
    probabilities: Sequence[float], moments: Moments, interpolated: bool = True
) -> tuple[Floats, Floats]:
    """Return the cumulative weights of the two ranks round each quantile, and its place between.

    Both are per group. If not `interpolated`, a quantile is the row at that share of the weight.
    Then no more than the share lies beyond it, however few the rows.
    """
    if not interpolated:
        targets = moments.weight[:, None] * np.array(probabilities)
        return targets.repeat(2, axis=1), np.zeros(targets.shape)
    slices = np.maximum(np.floor(moments.effective_rows + 0.5 + 1e-9), 1)[:, None]
    place = (slices - 1) * np.array(probabilities)
    fraction = place - np.floor(place)
    ranks = np.floor(place).repeat(2, axis=1)
    ranks[:, 1::2] += fraction > 0
    # A target on the very border of two rows goes to the lower, however the sums round.
    targets = (ranks + 0.5) * (moments.weight[:, None] / slices) * (1 - 1e-12)
    return targets, fraction


class OrderStatistics(NamedTuple):
    """These are the two ranked values round each quantile, and how far it lies between them."""

    values: Floats  # By column, group and rank.
    fraction: Floats

    def quantiles(self, through: Increasing | None = None) -> Floats:
        """Return the quantiles by group and column, after mapping the values `through`."""
        values = self.values
        if through:
            values = through(values.transpose(1, 2, 0)).transpose(2, 0, 1)
        lower, upper = values[..., 0::2], values[..., 1::2]
        return np.asarray(lower + (upper - lower) * self.fraction).transpose(1, 0, 2)


class FirstSift(NamedTuple):
    """This is the outcome of sifting the rows with another search's brackets."""

    scan: sifting.Sift
    slot_of: Ints  # The bracket of each order statistic.
    state: sifting.Sifted


class QuantileSearch:
    """This search finds the quantiles of the values at the middles of m equal slices of weight.

    m is the effective number of rows, rounded. Equal weights and counts give the plain quantiles.
    """

    def __init__(
        self,
        probabilities: Sequence[float],
        moments: Moments,
        sample: SortedDraws,
        rates: Floats,
        interpolated: bool = True,
        design_effect: float = 1.0,
        first: "FirstSift | None" = None,
    ) -> None:
        """Begin with the sample, and with what a scan has `first` found in a pilot's brackets."""
        groups, columns = moments.mean.shape
        targets, self._fraction = rank_targets(probabilities, moments, interpolated)

        searches = np.empty((columns, *targets.shape, 8))
        searches[..., _TARGET] = targets
        searches[..., _WEIGHT] = moments.weight[:, None]
        searches[..., _ROWS] = searches[..., _SURE_ROWS] = moments.rows[:, None]
        searches[..., _LOW] = searches[..., _SURE_LOW] = moments.min.T[..., None]
        searches[..., _HIGH] = searches[..., _SURE_HIGH] = moments.max.T[..., None]
        self._searches, self._scans = searches, 0
        # In standard errors: any miss costs a scan, so more brackets need wider ones.
        self._caution = math.sqrt(2 * math.log(2000 * columns * targets.size) * design_effect)
        if first:
            self._slot_of = first.slot_of
            self.absorb(first.scan, first.state)

        # The first sample is of one bracket per series, which holds everything.
        tallies = np.zeros((columns, groups, 5))
        tallies[..., sifting.INSIDE] = moments.weight
        tallies[..., sifting.ROWS_INSIDE] = moments.rows
        self._slot_of = np.arange(columns * groups).repeat(targets.shape[1])
        ends = np.array([[-np.inf, np.inf]]).repeat(columns * groups, axis=0)
        self._learn(ends, tallies, sample, rates[None].repeat(columns, axis=0).ravel())

    @property
    def done(self) -> bool:
        return not self._open.any()

    def next_scan(self) -> sifting.Sift:
        """Join the brackets that overlap, and share the memory among them."""
        shape = self._searches.shape[:-1]
        searches = self._searches.reshape(-1, *self._searches.shape[2:])
        is_open = self._open.reshape(searches.shape[:2])
        order = np.argsort(np.where(is_open, searches[..., _LOW], np.inf), axis=1, kind="stable")
        series = np.arange(len(searches))
        ends = np.tile([np.inf, -np.inf], (*is_open.shape, 1))
        rows, weight = np.zeros(is_open.shape), np.zeros(is_open.shape)
        bracket, slot_of = np.zeros(len(searches), np.int64), np.zeros(is_open.shape, np.int64)
        for column in order.T:
            s = series[is_open[series, column]]
            search = searches[s, column[s]]
            reached = ends[s, bracket[s], 1]
            bracket[s] += (search[:, _LOW] > reached) & (reached > -np.inf)
            b = bracket[s]
            new = search[:, _HIGH] > ends[s, b, 1]
            rows[s, b] += new * search[:, _ROWS]
            weight[s, b] += new * search[:, _WEIGHT]
            ends[s, b, 0] = np.minimum(ends[s, b, 0], search[:, _LOW])
            ends[s, b, 1] = np.maximum(ends[s, b, 1], search[:, _HIGH])
            slot_of[s, column[s]] = s * len(order.T) + b
        self._slot_of = slot_of.ravel()

        rows = np.maximum(rows, 1)
        rates = np.ones_like(rows)
        least = KEPT_PER_BRACKET * 2.0**self._scans  # Growing, so that the search always ends.
        self._scans += 1
        budget = max(4 * KEPT_VALUES, least * is_open.sum())
        if rows.sum() > budget:
            draws = np.maximum(rows * (KEPT_VALUES / rows.sum()), least)
            rates = np.minimum(1.0, draws / rows)
        ends, typical_weights = ends.reshape(*shape, 2), (weight / rows).reshape(shape)
        return sifting.Sift(ends, rates.reshape(shape), typical_weights)

    def handed_on(self, scan: sifting.Sift, state: sifting.Sifted) -> FirstSift:
        return FirstSift(scan, self._slot_of, state)

    def absorb(self, scan: sifting.Sift, state: sifting.Sifted) -> None:
        tallies, draws = state
        self._learn(scan.ends, tallies, sort_draws(draws, scan.rates.size), scan.rates.ravel())

    def brackets(self, through: Increasing | None = None) -> tuple[Floats, Floats]:
        """Return the likely least and greatest of each quantile, by group, column and share."""
        low, high = (OrderStatistics(self._searches[..., k], self._fraction) for k in (_LOW, _HIGH))
        return low.quantiles(through), high.quantiles(through)

    @property
    def result(self) -> OrderStatistics:
        """These are the exact order statistics, once the search is done."""
        return OrderStatistics(self._searches[..., _SURE_LOW].copy(), self._fraction)

    @property
    def _open(self) -> Flags:
        return self._searches[..., _SURE_LOW] < self._searches[..., _SURE_HIGH]

    def _learn(self, ends: Floats, tallies: Floats, draws: SortedDraws, rates: Floats) -> None:
        searches = self._searches.reshape(-1, 8)
        ends, tallies = ends.reshape(-1, 2), tallies.reshape(-1, 5)
        steps = len(searches) * (200 + len(draws.stands_for))
        narrow_all = unless_short(_narrow_all, steps)
        narrow_all(searches, self._slot_of, ends, tallies, draws, rates, self._caution)
