"""Find where the rows lie, as far as an automatic grid or a picture's frame needs to know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.summary.reductions.sample import SortedDraws
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summary.strays import main_body

Pad = Callable[[Floats, Floats], Sequence[Floats]]  # Widens lows and highs, per group and column.

_LEFT_OUT = 0.004  # Of a group's weight, on each side, over all columns together.


@dataclass(frozen=True)
class Span:
    """A span runs from the lowest to the highest place on each axis."""

    low: Floats
    high: Floats

    @property
    def lengths(self) -> Floats:
        return self.high - self.low


def lie_apart(boxes: Sequence[Sequence[tuple[float, float]]]) -> bool:
    """Return whether most of these boxes would be specks in a picture that shows them all."""
    low, high = np.moveaxis(np.array(boxes), -1, 0)
    together = high.max(axis=0) - low.min(axis=0)
    return bool((together > 6 * np.median(high - low, axis=0)).any())


@dataclass(frozen=True)
class RowSpans:
    """These spans cover all groups. All but `extent` need a sample, and the bulks `with_tails`."""

    statistics: Statistics
    pad: Pad = lambda low, high: (low, high)

    def with_tails(self, source: RowSource) -> "RowSpans":
        """Scan for the exact quantiles between which the bulk of each group lies."""
        statistics, share = self.statistics, _LEFT_OUT / self.statistics.axes
        if statistics.sample is None:
            statistics = source.measure_in_frame(statistics)
        tails = source.rows_at_shares(statistics, (share, 1 - share))[:, : statistics.axes]
        return replace(self, statistics=replace(statistics, tails=tails))

    @cached_property
    def extent(self) -> Span:
        """This span covers all rows."""
        moments, space = self.statistics.moments, self.statistics.settings.space
        ends = space.extent(moments.min, moments.max, self.statistics.located)
        lows, highs = (end[moments.present] for end in self.pad(*ends))
        return Span(lows.min(axis=0), highs.max(axis=0))

    @property
    def _sample(self) -> SortedDraws:
        assert self.statistics.sample is not None
        return self.statistics.sample

    @property
    def _extremes(self) -> tuple[Floats, Floats]:
        """These are the least and the greatest coordinates, in the sample's frame."""
        moments, axes = self.statistics.frame_moments, self.statistics.axes
        return moments.min[:, :axes].copy(), moments.max[:, :axes].copy()

    @cached_property
    def bulk(self) -> Span:
        """This span has at least 99% of every group's weight, by exact quantiles."""
        low, high = self._tails
        if (self._joined(low, high).lengths / 4 > self.main_bodies.lengths).any():
            # Strays have stretched it, and must not cost the other rows their own tails.
            lows, highs = self.bodies_by_group
            low, high = np.minimum(low, lows), np.maximum(high, highs)
        return self._joined(low, high)

    @cached_property
    def roomy_bulk(self) -> Span:
        """This span adds half of each group's bulk on either side, as far as it has rows there."""
        (low, high), (least, most) = self._tails, self._extremes
        spare = (high - low) / 2
        return self._joined(np.maximum(low - spare, least), np.minimum(high + spare, most))

    @cached_property
    def main_bodies(self) -> Span:
        """This span covers every group's rows without their strays, judged by the sample."""
        return self._joined(*self.bodies_by_group)

    @cached_property
    def bodies_by_group(self) -> tuple[Floats, Floats]:
        """These are the lows and the highs of the rows without strays, per group and column."""
        low, high = self._extremes
        for axis, group in np.argwhere(self._have_gaps()).tolist():
            values, weights = self.statistics.draws(group, axis)
            body = values[main_body(values, weights)]
            # A sample misses the outermost rows. Round ends seldom depend on which rows it drew.
            if 0 < body[-1] / 4 - body[0] / 4 < 1e300:
                step = 2.0 ** np.floor(np.log2(body[-1] - body[0]) - 1)
                low[group, axis] = max(low[group, axis], (body[0] // step - 1) * step)
                high[group, axis] = min(high[group, axis], (body[-1] // step + 2) * step)
        return low, high

    def _have_gaps(self) -> np.ndarray:
        """Say by column and group whether one gap, among the draws and extremes, is very wide."""
        groups, axes = self.statistics.moments.mean.shape
        values, starts = self._sample.values, self._sample.starts[: axes * groups + 1]
        drawn = np.diff(starts) > 1
        firsts, lasts = starts[:-1].clip(max=len(values) - 1), starts[1:] - 1
        low, high = (ends.T.ravel() for ends in self._extremes)
        widest = np.maximum(values[firsts] - low, high - values[lasts])
        widest = np.maximum(widest, self._over_gaps(np.maximum, np.inf)[: axes * groups])
        return (drawn & (widest > (high - low) / 8)).reshape(axes, groups)

    def _over_gaps(self, combine: np.ufunc, longest: Floats | float) -> Floats:
        """Combine the gaps between each slot's draws, after cutting them to the `longest`."""
        values, starts = self._sample.values, self._sample.starts
        gaps = np.minimum(np.diff(values, append=values[-1:]), longest)
        gaps[starts[1:] - 1] = 0
        return combine.reduceat(np.append(gaps, 0), starts[:-1]) * (np.diff(starts) > 0)

    def volume_reached(self, span: Span, box: Floats) -> float:
        """Estimate, from above, what a box round every row covers of the span, over all groups."""
        rows, (groups, axes) = self.statistics.moments.rows, self.statistics.moments.mean.shape
        slots = len(self._sample.starts) - 1
        longest = np.resize(box, slots // groups).repeat(groups)
        along = self._over_gaps(np.add, longest.repeat(np.diff(self._sample.starts)))
        along = np.minimum(along[: axes * groups].reshape(axes, groups).T, span.lengths) + box
        return float(np.minimum(along.prod(axis=1), rows * box.prod()).sum())

    def span_of(self, groups: Ints) -> Span:
        """Return the span of some groups' rows without their strays."""
        return self._joined(*self.bodies_by_group, groups)

    @property
    def _tails(self) -> tuple[Floats, Floats]:
        assert self.statistics.tails is not None
        return self.statistics.tails[..., 0], self.statistics.tails[..., 1]

    def _joined(self, low: Floats, high: Floats, groups: Ints | None = None) -> Span:
        """Return the span round those of the groups. On a circle it goes the shorter way round."""
        groups = self.statistics.moments.groups if groups is None else groups
        space = self.statistics.settings.space
        lows, highs = space.aligned(*(ends[groups] for ends in self.pad(low, high)))
        return Span(lows.min(axis=0), highs.max(axis=0))
