"""Find exact quantiles from the values that each file keeps near them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.summary.cached import ranked
from pipeline.kde.summary.cached.cache import Cache, reuse_parameters
from pipeline.kde.summary.cached.reductions import StoredBrackets, draws_kept
from pipeline.kde.summary.reductions.outliers import fences
from pipeline.kde.summary.reductions.quantiles import OrderStatistics, rank_targets
from pipeline.kde.summary.statistics import Statistics


@dataclass(frozen=True)
class CachedQuantiles:
    """This search stores brackets round the quantiles, and moves them when they miss."""

    cache: Cache
    statistics: Statistics
    name: str
    shares: Sequence[float]
    interpolated: bool
    are_quartiles: bool = False  # Then the outliers' fences are found too.

    def find(self) -> tuple[OrderStatistics, Floats]:
        """Return the quantiles and the outliers. Brackets that no longer hold them are moved."""
        moments, axes = self.statistics.frame_moments, self.statistics.axes
        groups = len(moments.rows)
        targets, fraction = rank_targets(self.shares, moments, self.interpolated)
        n = np.maximum(moments.effective_rows.clip(max=moments.rows), 1)
        # As shares of the rows: room for the sample's error, and for weeks of a seasonal drift.
        least = np.maximum(0.75 / np.sqrt(n), max(4e-4, 4 / draws_kept(groups)))
        rooms = least, np.maximum(5 * least, np.clip(10_000 / n, 0.006, 0.02))
        missed, attempts = np.zeros(groups, bool), 0
        while True:
            narrow, wide = (self._brackets(room * 4 ** max(attempts - 1, 0)) for room in rooms)
            reduction = self._reduction(narrow, wide, missed)
            columns = [
                [(table, ranked.starts_of(table, groups)) for table in pair]
                for pair in zip(*self.cache.reduce_apart(self.name, reduction), strict=True)
            ]
            values = np.array([ranked.values_at(*old, *new, targets) for old, new in columns])
            ranks, missed = OrderStatistics(values, fraction), np.isnan(values).any(axis=(0, 2))
            outliers = np.zeros((groups, axes))
            for axis in range(axes if self.are_quartiles else 0):
                low, high = fences(*ranks.quantiles()[:, axis, ::2].T)
                outliers[:, axis] = sum(ranked.rows_beyond(*t, low, high) for t in columns[axis])
                for fence in (low, high):
                    in_bracket = (reduction.narrow[axis] <= fence[:, None]).sum(axis=1) % 2 == 1
                    missed |= moments.present & ~in_bracket
            if not missed.any():
                return ranks, outliers
            attempts += 1

    def _reduction(self, narrow: Floats, wide: Floats, missed: Flags) -> StoredBrackets:
        """Return the reduction with the stored brackets, or with these where those have missed."""
        total_name = f"{self.name} in total"
        before = self.cache.parameters(total_name)
        inner = self._reuse(total_name, narrow, lambda _: ~missed)
        after = self.cache.parameters(total_name)
        if before is None or after is None or not np.array_equal(before, after):
            self.cache.forget_total(self.name)
        # New wide brackets are centred anew, and must still hold narrow ones that are not.
        lows = np.minimum(wide[..., ::2], inner[..., ::2])
        wide = _disjoint(lows, np.maximum(wide[..., 1::2], inner[..., 1::2]))
        outer = self._reuse(self.name, wide, lambda stored: _holds(stored, inner))
        return StoredBrackets(outer, inner, self.statistics.frame)

    def _reuse(self, name: str, fresh: Floats, is_valid: Callable[[Floats], Flags]) -> Floats:
        """Return brackets to use. They are stored with the frame, since they hold only in it."""
        frame, present = self.statistics.frame, self.statistics.moments.present
        centres = frame.centres if frame else np.zeros((len(present), 0))
        first = centres.shape[1]

        def brackets(parameters: Floats) -> Floats:
            by_group = parameters[:, first:].reshape(len(present), len(fresh), -1)
            return by_group.swapaxes(0, 1).copy()

        def all_valid(stored: Floats) -> Flags:
            return (stored[:, :first] == centres).all(axis=1) & is_valid(brackets(stored))

        parameters = np.hstack([centres, fresh.swapaxes(0, 1).reshape(len(present), -1)])
        return brackets(reuse_parameters(self.cache, name, parameters, all_valid, present))

    def _brackets(self, room: Floats) -> Floats:
        """Return, by column and group, the ascending ends of brackets that do not overlap."""
        sample, moments = self.statistics.sample, self.statistics.frame_moments
        assert sample is not None
        groups, columns = moments.mean.shape
        shares = np.array(self.shares)[:, None] + room[:, None, None] * [-1, 1]
        shares = np.tile(shares.reshape(groups, -1), (columns, 1))
        table = np.array([sample.values, sample.values, sample.stands_for, sample.stands_for])
        weights = np.tile(moments.weight, columns)[:, None]
        ends = ranked.values_at(table, sample.starts, table, 0 * sample.starts, shares * weights)
        ends = np.where(shares <= 0, -np.inf, np.where(shares >= 1, np.inf, ends))
        ends = ends.reshape(-1, groups, len(self.shares), 2)
        if self.are_quartiles:
            with np.errstate(invalid="ignore"):
                outer = fences(ends[..., 0, 0], ends[..., 2, 1])
                inner = fences(ends[..., 0, 1], ends[..., 2, 0])
            at_fences = np.array([[outer[0], inner[0]], [inner[1], outer[1]]]).transpose(2, 3, 0, 1)
            at_fences = np.where(np.isnan(at_fences), [-np.inf, np.inf], at_fences)
            at_fences[self.statistics.axes :] = ends[self.statistics.axes :, :, :2]
            ends = np.concatenate([ends, at_fences], axis=2)
        return _disjoint(ends[..., 0], np.nextafter(ends[..., 1], np.inf))


def _disjoint(lows: Floats, highs: Floats) -> Floats:
    """Return disjoint brackets. Sorting the lows and the highs apart preserves their union."""
    lows, highs = np.sort(lows), np.sort(highs)
    highs[..., :-1] = np.minimum(highs[..., :-1], lows[..., 1:])
    return np.stack([lows, highs], axis=-1).reshape(*lows.shape[:2], -1)


def _holds(wide: Floats, narrow: Floats) -> Flags:
    """Return, per group, whether the wide brackets contain the narrow ones."""
    gaps = np.pad(wide, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    starts = np.maximum(gaps[..., ::2, None], narrow[..., None, ::2])
    stops = np.minimum(gaps[..., 1::2, None], narrow[..., None, 1::2])
    return np.all(starts >= stops, axis=(0, 2, 3))
