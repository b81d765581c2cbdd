"""The survey of an incremental run: the same answers, from what was kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.kept import ranked
from pipeline.kde.kept.facet import Keeper, pinned
from pipeline.kde.kept.statistics import Census, Near, Products, draws_kept
from pipeline.kde.points import View, Within
from pipeline.kde.reduction import PooledScanner, Scanner
from pipeline.kde.settings import Settings
from pipeline.kde.sphere import wrap_longitude
from pipeline.kde.statistics.centre import LocalFrame
from pipeline.kde.statistics.correlation import CountProducts
from pipeline.kde.statistics.moments import Moments
from pipeline.kde.statistics.outliers import fences
from pipeline.kde.statistics.quantiles import Increasing, between_ranks, rank_targets
from pipeline.kde.statistics.thinning import SortedDraws
from pipeline.kde.summary import Summary, given_warp, pooled_settings
from pipeline.kde.survey import QUARTILES, Survey
from pipeline.kde.transforms.warp import Warp
from pipeline.kde.warped import Warped


def summarise_kept(scanner: Scanner, settings: Settings, keeper: Keeper) -> Summary:
    survey = KeptSurvey(scanner, settings, keeper)
    groups, moments = len(scanner.group_rows), survey.census
    warp = given_warp(settings, groups)
    if warp and warp.transformed:
        facet = Census(groups, len(settings.names), sampled=False, view=warp)
        moments = Moments(
            facet.moments(keeper.gather("warped", facet)), settings.weights_are_counts
        )
    summary = Summary(Warped.of(survey, warp, moments))
    summary.pool = lambda: summarise_kept(
        PooledScanner(scanner), pooled_settings(settings), keeper.pooled
    )
    if settings.wants_quartiles:
        found, outliers = survey.settled(QUARTILES, "quartiles")
        summary.quartiles, summary.outliers = found.quantiles(), outliers.astype(np.int64)
        summary.warped_quartiles = found.quantiles(summary.warped.forward)
    return summary


@dataclass(frozen=True)
class _Found:
    values: Floats  # By column, group and rank.
    fraction: Floats

    def quantiles(self, through: Increasing | None = None) -> Floats:
        return between_ranks(self.values, self.fraction, through)


class KeptSurvey(Survey):
    def __init__(self, scanner: Scanner, settings: Settings, keeper: Keeper) -> None:
        self.scanner, self.settings, self.keeper = scanner, settings, keeper
        self._groups, sphere = len(scanner.group_rows), settings.sphere
        self._facet = Census(self._groups, len(settings.names), not sphere, sphere)
        self._tables = keeper.gather("census", self._facet)
        self.census = self.checked(
            Moments(self._facet.moments(self._tables), settings.weights_are_counts)
        )
        self._first_findings = self._facet.place(self._tables)

    def rows_at_shares(self, shares: Sequence[float]) -> Floats:
        return self.settled(shares, "tails")[0].quantiles()

    def products(self, warp: Warp | None, means: Floats) -> Floats:
        """Round the means of an earlier run, which serve while they are near."""
        spread = np.ptp([warp.forward(e) if warp else e for e in self._ends], axis=0)
        origin = pinned(
            self.keeper,
            "products",
            means,
            lambda old: (np.abs(old - means) <= spread).all(axis=1),
            self.census.present,
        )
        facet = Products(CountProducts(origin), warp)
        return facet.total(self.keeper.gather("products", facet))

    def moments_within(self, view: View | None, low: Floats, high: Floats) -> Moments:
        frame = self._frame
        wanted = np.hstack([low, high, frame.centres] if frame else [low, high])
        present = self.census.present
        pinned(self.keeper, "trimmed", wanted, lambda old: (old == wanted).all(axis=1), present)
        facet = Census(
            self._groups, low.shape[1], sampled=False, view=view or frame, within=Within(low, high)
        )
        state = facet.moments(self.keeper.gather("trimmed", facet))
        return Moments(state, self.settings.weights_are_counts)

    @property
    def sample_is_whole(self) -> bool:
        return bool((np.diff(self.sample.starts)[: self._groups] == self.census.rows).all())

    @property
    def has_sample(self) -> bool:
        return not self.settings.sphere or "_sampled" in vars(self)

    @property
    def _ends(self) -> list[Floats]:
        return [end[self.census.stand_ins] for end in (self.census.min, self.census.max)]

    @cached_property
    def _frame(self) -> LocalFrame | None:
        """An earlier run's centre serves while the bandwidth would hardly feel the difference: by
        the turn of the frame, and by its distortion across the rows."""
        if not self.settings.sphere:
            return None
        centres = LocalFrame.around(self._first_findings, self.census.weight).centres
        census = self.census
        cosine = np.cos(np.radians(centres[:, 1]))
        length = np.linalg.norm(self._first_findings[:, :3], axis=1) / census.divisor
        radius = np.sqrt(2 * np.maximum(1 - length, 0))
        allowed = self.settings.tolerance / 4 if self.settings.wants_quartiles else 0.01

        def serves(old: Floats) -> Flags:
            east, north = np.radians(
                [wrap_longitude(old[:, 0] - centres[:, 0]), old[:, 1] - centres[:, 1]]
            )
            return np.abs(east) + np.hypot(east * cosine, north) * 2 * radius <= allowed

        return LocalFrame(pinned(self.keeper, "frame", centres, serves, census.present))

    @cached_property
    def _sampled(self) -> tuple[Moments, SortedDraws]:
        if self._frame is None:
            return self.census, self._facet.sample(self._tables)
        facet = Census(self._groups, 4, True, view=self._frame)
        tables = self.keeper.gather("frame", facet)
        moments = Moments(facet.moments(tables), self.settings.weights_are_counts)
        return moments, facet.sample(tables)

    def settled(self, probabilities: Sequence[float], name: str) -> tuple[_Found, Floats]:
        """The quantiles and, for quartiles, the outliers. Brackets that no longer hold them
        move."""
        moments, fenced = self.moments, name == "quartiles"
        present, axes = moments.present, len(self.settings.names)
        targets, fraction = rank_targets(probabilities, moments, interpolated=fenced)
        centres = self._frame.centres if self._frame else np.zeros((self._groups, 0))
        n = np.maximum(moments.effective_rows.clip(max=moments.rows), 1)
        # As shares of the rows: room for the sample's error, and for weeks of a seasonal drift.
        least = np.maximum(0.75 / np.sqrt(n), max(4e-4, 4 / draws_kept(self._groups)))
        rooms = least, np.maximum(5 * least, np.clip(10_000 / n, 0.006, 0.02))
        missed, attempts = np.zeros(self._groups, bool), 0
        while True:
            growth = 4 ** max(attempts - 1, 0)
            narrow, wide = (self._brackets(probabilities, room * growth, fenced) for room in rooms)
            facet = self._near(name, centres, narrow, wide, missed)
            ends, parts = facet.narrow, zip(*self.keeper.gather_apart(name, facet), strict=True)
            columns = [
                [(own, ranked.starts_of(own, self._groups)) for own in pair] for pair in parts
            ]
            values = np.array([ranked.values_at(*old, *new, targets) for old, new in columns])
            found, missed = _Found(values, fraction), np.isnan(values).any(axis=(0, 2))
            outliers = np.zeros((self._groups, axes))
            for axis in range(axes if fenced else 0):
                low, high = fences(*found.quantiles()[:, axis, ::2].T)
                outliers[:, axis] = sum(
                    ranked.rows_beyond(*own, low, high) for own in columns[axis]
                )
                for fence in (low, high):
                    in_bracket = (ends[axis] <= fence[:, None]).sum(axis=1) % 2 == 1
                    missed |= present & ~in_bracket
            if not missed.any():
                return found, outliers
            attempts += 1

    def _near(
        self, name: str, centres: Floats, narrow: Floats, wide: Floats, missed: Flags
    ) -> Near:
        def kept(key: str, wanted: Floats, serves: Callable[[Floats], Flags]) -> Floats:
            def ends_of(pins: Floats) -> Floats:
                return (
                    pins[:, centres.shape[1] :]
                    .reshape(self._groups, len(wanted), -1)
                    .swapaxes(0, 1)
                    .copy()
                )

            return ends_of(
                pinned(
                    self.keeper,
                    key,
                    np.hstack([centres, wanted.swapaxes(0, 1).reshape(self._groups, -1)]),
                    lambda old: (
                        (old[:, : centres.shape[1]] == centres).all(axis=1) & serves(ends_of(old))
                    ),
                    self.census.present,
                )
            )

        before = self.keeper.pins(f"{name} in total")
        inner = kept(f"{name} in total", narrow, lambda _: ~missed)
        if before is None or not np.array_equal(before, self.keeper.pins(f"{name} in total")):  # type: ignore[arg-type]
            self.keeper.forget_total(name)
        # New wide brackets are centred anew, and must still hold narrow ones that are not.
        wide = _disjoint(
            np.minimum(wide[..., ::2], inner[..., ::2]),
            np.maximum(wide[..., 1::2], inner[..., 1::2]),
        )
        return Near(kept(name, wide, lambda old: _holds(old, inner)), inner, self._frame)

    def _brackets(self, probabilities: Sequence[float], room: Floats, fenced: bool) -> Floats:
        """By column and group, the ascending ends of brackets that do not overlap."""
        sample, moments, axes = self.sample, self.moments, len(self.settings.names)
        shares = np.array(probabilities)[:, None] + room[:, None, None] * [-1, 1]
        shares = np.tile(shares.reshape(self._groups, -1), (moments.mean.shape[1], 1))
        table = np.array([sample.values, sample.values, sample.stands_for, sample.stands_for])
        weights = np.tile(moments.weight, moments.mean.shape[1])[:, None]
        ends = ranked.values_at(table, sample.starts, table, 0 * sample.starts, shares * weights)
        ends = np.where(shares <= 0, -np.inf, np.where(shares >= 1, np.inf, ends))
        ends = ends.reshape(-1, self._groups, len(probabilities), 2)
        if fenced:
            with np.errstate(invalid="ignore"):
                outer = fences(ends[..., 0, 0], ends[..., 2, 1])
                inner = fences(ends[..., 0, 1], ends[..., 2, 0])
            more = np.array([[outer[0], inner[0]], [inner[1], outer[1]]]).transpose(2, 3, 0, 1)
            more = np.where(np.isnan(more), [-np.inf, np.inf], more)
            more[axes:] = ends[axes:, :, :2]
            ends = np.concatenate([ends, more], axis=2)
        return _disjoint(ends[..., 0], np.nextafter(ends[..., 1], np.inf))


def _disjoint(lows: Floats, highs: Floats) -> Floats:
    """Sorting the two kinds of end apart leaves the brackets' union as it is."""
    lows, highs = np.sort(lows), np.sort(highs)
    highs[..., :-1] = np.minimum(highs[..., :-1], lows[..., 1:])
    return np.stack([lows, highs], axis=-1).reshape(*lows.shape[:2], -1)


def _holds(wide: Floats, narrow: Floats) -> Flags:
    """Per group: whether no gap between the wide brackets meets a narrow one."""
    gaps = np.pad(wide, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    starts = np.maximum(gaps[..., ::2, None], narrow[..., None, ::2])
    return np.all(
        starts >= np.minimum(gaps[..., 1::2, None], narrow[..., None, 1::2]), axis=(0, 2, 3)
    )
