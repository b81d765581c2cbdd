"""Hold all that the scans have found out about the rows, as a plain value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Chained, Points, View
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.space import Frame
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summary.held_out.ladder import Narrowing
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.reductions.quantiles import FirstSift, OrderStatistics
from pipeline.kde.summary.reductions.sample import SortedDraws
from pipeline.kde.summary.rounding import find_rounding

QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Statistics:
    """Arrays are per group and column. A field is None until a scan has found it.

    In a space that needs a frame, all but `moments` are of the frame's columns once it is known.
    """

    settings: Settings
    moments: Moments  # Of the coordinates as they were read.
    transform: Transformation | None
    frame_moments: Moments
    mean: Floats  # This and `std` are in the kernel's units: after the transform, if there is one.
    std: Floats
    located: Floats | None = None  # The state of the space's `Locate`.
    frame: Frame | None = None
    sample: SortedDraws | None = None  # Column c of group g is slot `c * groups + g`.
    correlation: Floats | None = None
    row_sample: Points | None = None  # Whole rows of a map, until `narrowing` is known.
    narrowing: Narrowing | None = None
    # What the first scan found in a pilot's brackets, until the quartiles are known.
    first_sift: FirstSift | None = None
    first_outliers: Callable[[Floats], Ints | None] | None = None  # Counts, given the quartiles.
    quartile_ranks: OrderStatistics | None = None
    quantiles: Floats | None = None  # Those that the settings list, along a last axis.
    outliers: Ints | None = None
    tails: Floats | None = None  # The two values between which the bulk of the weight lies.

    @classmethod
    def of(cls, settings: Settings, moments: Moments, located: Floats | None) -> "Statistics":
        """Return the statistics that follow from the moments alone, once those prove usable."""
        effective = moments.effective_rows[moments.present]
        if not 0 < effective.min() <= effective.max() < np.inf:
            raise DataError("The weights are too large or too small to square. Rescale them.")
        if settings.needs_quartiles and not np.isfinite(moments.std).all():
            raise DataError("The values are too large to square. Rescale or filter the column.")
        transform = settings.given_transform(len(moments.rows))
        return cls(settings, moments, transform, moments, moments.mean, moments.std, located)

    def with_kernel_moments(self, moments: Moments) -> "Statistics":
        """Take the mean and the deviation from the moments of the transformed rows."""
        if self.transform and self.transform.transformed and not np.isfinite(moments.std).all():
            raise DataError("The transformed values are too large to square. Rescale the column.")
        groups = self.moments.nonempty_substitutes if self.transform else slice(None)
        return replace(self, mean=moments.mean[groups], std=moments.std)

    @property
    def axes(self) -> int:
        return len(self.settings.names)

    @property
    def kernel_view(self) -> View:
        """This view shows rows as `mean` and `std` describe them."""
        return Chained((self.frame, self.transform))

    def forward(self, values: Floats) -> Floats:
        """Transform values by group first and column last. An empty group gets valid ones."""
        substitutes = self.moments.nonempty_substitutes
        return self.transform.forward(values[substitutes]) if self.transform else values

    @cached_property
    def min(self) -> Floats:
        """These are the least coordinates, in the kernel's units."""
        return self.forward(self.moments.min)

    @cached_property
    def max(self) -> Floats:
        return self.forward(self.moments.max)

    @cached_property
    def quartiles(self) -> Floats | None:
        """The three quartiles lie along a last axis."""
        return self.quartile_ranks and self.quartile_ranks.quantiles()

    @cached_property
    def kernel_quartiles(self) -> Floats:
        assert self.quartile_ranks is not None
        return self.quartile_ranks.quantiles(self.forward)

    def draws(self, group: int, column: int) -> tuple[Floats, Floats | None]:
        """Return a column's sampled values in ascending order, and the weight of each."""
        assert self.sample is not None
        return self.sample.of(column * len(self.moments.rows) + group)

    @property
    def sample_is_whole(self) -> bool:
        rows = self.moments.rows
        return bool(self.sample and (np.diff(self.sample.starts)[: len(rows)] == rows).all())

    @cached_property
    def rounding(self) -> tuple[Floats, Floats]:
        """This is the step that values are rounded to, or 0, and the share of them that are tied.

        After a transform the step is the widest between values that are common.
        """
        sample, groups = self.sample, len(self.moments.rows)
        steps, tied_shares = np.zeros((2, groups, self.axes))
        assert sample is not None
        common = np.repeat(self.moments.mean[:, None], 3, axis=1)
        counted = self.settings.weights_are_counts and len(sample.stands_for) > 0
        (ties,) = (sample.values[1:] == sample.values[:-1]).nonzero()
        tied = np.diff(ties.searchsorted(sample.starts)) > 0
        suspects = ((tied | counted) & (np.diff(sample.starts) >= 2))[: groups * self.axes]
        for slot in np.flatnonzero(suspects).tolist():
            (values, weights), (column, group) = sample.of(slot), divmod(slot, groups)
            step, tied_shares[group, column] = find_rounding(values, weights if counted else None)
            steps[group, column] = step
            if self.transform and step:
                shares = [0.005, 0.5, 0.995]
                ends = np.quantile(values, shares, method="inverted_cdf", weights=weights)
                common[group, :, column] = ends - [0, 0, step]
        if self.transform and self.transform.transformed:
            common = np.maximum(common, self.moments.min[:, None])
            steps = (self.forward(common + steps[:, None]) - self.forward(common)).max(axis=1)
        if self.settings.space.isotropic:  # A step in degrees says little about lengths.
            return 0 * steps, tied_shares.min(axis=1, keepdims=True).repeat(self.axes, axis=1)
        return steps, tied_shares
