"""Where the rows lie, as far as an automatic grid or a picture's frame needs to know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.statistics.centre import longitude_span
from pipeline.kde.statistics.strays import main_body
from pipeline.kde.survey import Survey

Pad = Callable[[Floats, Floats], Sequence[Floats]]  # Widens lows and highs, per group and column.

_LEFT_OUT = 0.004  # Of a group's weight, on each side, over all columns together.


def unpadded(low: Floats, high: Floats) -> Sequence[Floats]:
    return low, high


@dataclass(frozen=True)
class Span:
    """The lowest and the highest place on each axis."""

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
class Whereabouts:
    """Spans over all groups. All but `extent` may scan the rows when they are first used."""

    survey: Survey
    pad: Pad = unpadded

    @cached_property
    def extent(self) -> Span:
        """The span of all rows."""
        census = self.survey.census
        lows, highs = census.min.copy(), census.max.copy()
        if self.survey.settings.sphere:
            lows[:, 0], highs[:, 0] = longitude_span(self.survey.located)
        lows, highs = (ends[census.present] for ends in self.pad(lows, highs))
        return Span(lows.min(axis=0), highs.max(axis=0))

    @cached_property
    def bulk(self) -> Span:
        """A span with at least 99% of every group's weight, by exact quantiles."""
        low, high = self._tails
        if (self._joined(low, high).lengths / 4 > self.main_bodies.lengths).any():
            # Strays have stretched it, and must not cost the other rows their own tails.
            lows, highs = self.bodies_by_group
            low, high = np.minimum(low, lows), np.maximum(high, highs)
        return self._joined(low, high)

    @cached_property
    def roomy_bulk(self) -> Span:
        """Each group's bulk, and half as much again on either side, where it has rows there."""
        return self._joined(*self._with_room(*self._tails))

    @cached_property
    def main_bodies(self) -> Span:
        """A span of every group's rows without their strays, judged by the sample."""
        return self._joined(*self.bodies_by_group)

    @cached_property
    def bodies_by_group(self) -> tuple[Floats, Floats]:
        """The lows and the highs of the rows without their strays, per group and column."""
        survey, (groups, axes) = self.survey, self.survey.census.mean.shape
        low, high = survey.moments.min[:, :axes].copy(), survey.moments.max[:, :axes].copy()
        for axis, group in np.argwhere(self._have_gaps()).tolist():
            values, weights = survey.sample.of(axis * groups + group)
            body = values[main_body(values, weights)]
            # A sample misses the outermost rows. Round ends seldom depend on which rows it drew.
            if 0 < body[-1] / 4 - body[0] / 4 < 1e300:
                step = 2.0 ** np.floor(np.log2(body[-1] - body[0]) - 1)
                low[group, axis] = max(low[group, axis], (body[0] // step - 1) * step)
                high[group, axis] = min(high[group, axis], (body[-1] // step + 2) * step)
        return low, high

    def _have_gaps(self) -> np.ndarray:
        """Say by column and group whether one gap, among the draws and extremes, is very wide."""
        moments, (groups, axes) = self.survey.moments, self.survey.census.mean.shape
        values, starts = self.survey.sample.values, self.survey.sample.starts[: axes * groups + 1]
        drawn = np.diff(starts) > 1
        firsts, lasts = starts[:-1].clip(max=len(values) - 1), starts[1:] - 1
        low, high = (ends[:, :axes].T.ravel() for ends in (moments.min, moments.max))
        widest = np.maximum(values[firsts] - low, high - values[lasts])
        widest = np.maximum(widest, self._over_gaps(np.maximum, np.inf)[: axes * groups])
        return (drawn & (widest > (high - low) / 8)).reshape(axes, groups)

    def _over_gaps(self, combine: np.ufunc, longest: Floats | float) -> Floats:
        """Combine the gaps between each slot's draws, after cutting them to the `longest`."""
        values, starts = self.survey.sample.values, self.survey.sample.starts
        gaps = np.minimum(np.diff(values, append=values[-1:]), longest)
        gaps[starts[1:] - 1] = 0
        return combine.reduceat(np.append(gaps, 0), starts[:-1]) * (np.diff(starts) > 0)

    def volume_reached(self, span: Span, box: Floats) -> float:
        """Estimate, from above, what a box round every row covers of the span, over all groups."""
        survey, (groups, axes) = self.survey, self.survey.census.mean.shape
        slots = len(survey.sample.starts) - 1
        longest = np.resize(box, slots // groups).repeat(groups)
        along = self._over_gaps(np.add, longest.repeat(np.diff(survey.sample.starts)))
        along = np.minimum(along[: axes * groups].reshape(axes, groups).T, span.lengths) + box
        return float(np.minimum(along.prod(axis=1), survey.census.rows * box.prod()).sum())

    def span_of(self, groups: Ints) -> Span:
        """Return the span of some groups' rows without their strays."""
        return self._joined(*self.bodies_by_group, groups)

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        axes = len(self.survey.settings.names)
        quantiles = self.survey.rows_at_shares((_LEFT_OUT / axes, 1 - _LEFT_OUT / axes))
        return quantiles[:, :axes, 0], quantiles[:, :axes, 1]

    def _with_room(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        moments, axes, spare = self.survey.moments, low.shape[1], (high - low) / 2
        return (
            np.maximum(low - spare, moments.min[:, :axes]),
            np.minimum(high + spare, moments.max[:, :axes]),
        )

    def _joined(self, low: Floats, high: Floats, groups: Ints | None = None) -> Span:
        """Return the span round the groups' own. On the sphere it goes the shorter way round."""
        groups = self.survey.census.groups if groups is None else groups
        lows, highs = (ends[groups] for ends in self.pad(low, high))
        if self.survey.settings.sphere:
            lows[:, 0], highs[:, 0] = _in_one_turn(lows[:, 0], highs[:, 0])
        return Span(lows.min(axis=0), highs.max(axis=0))


def _in_one_turn(wests: Floats, easts: Floats) -> tuple[Floats, Floats]:
    """Turn ranges of longitude so that the widest gap between them lies outside."""
    turns = 360 * np.floor((wests + 180) / 360)
    wests, easts = wests - turns, easts - turns
    order = wests.argsort()
    reached = np.maximum(np.maximum.accumulate(easts[order]), easts.max() - 360)
    gaps = wests[order] - np.append(easts.max() - 360, reached[:-1])
    turns = 360.0 * (wests < wests[order[gaps.argmax()]])
    return wests + turns, easts + turns
