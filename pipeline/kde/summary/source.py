"""Statistics come from fresh scans of the rows, or from what an incremental run has stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.reduction import Reduction, Scanner
from pipeline.kde.settings import Settings
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.reductions.quantiles import QuantileSearch
from pipeline.kde.summary.statistics import Statistics


class EarlySums(NamedTuple):
    """These sums for the grid shared a scan with the statistics, and so need no other."""

    reduction: Reduction[Any]
    state: Any


# Given the brackets that the quartiles lie in, it offers sums that suit any quartiles in them.
SumsOffer = Callable[[Statistics, QuantileSearch], Reduction[Any] | None]
Findings = tuple[Statistics, EarlySums | None]


class RowSource(ABC):
    """A source finds statistics. One that need not read the rows ignores any sums offered."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner  # For the work that needs the rows themselves.
        self.statistics: Statistics | None = None  # Kept only by a `pooled` source, to share them.

    @abstractmethod
    def read(
        self, settings: Settings, sums: Reduction[Any] | None, offer: SumsOffer | None
    ) -> Findings:
        """Find the moments, and with them either a sample or what leads to a frame."""

    @abstractmethod
    def measure_in_frame(self, statistics: Statistics) -> Statistics:
        """Add the frame, with the moments and a sample of its columns."""

    @abstractmethod
    def products(self, statistics: Statistics) -> Floats:
        """Return the weighted products of the columns' deviations, in the kernel's units."""

    @abstractmethod
    def find_quartiles(self, statistics: Statistics, offer: SumsOffer | None) -> Findings:
        """Add the exact quartiles and, if the settings ask for it, the number of outliers."""

    @abstractmethod
    def rows_at_shares(
        self, statistics: Statistics, shares: Sequence[float], interpolated: bool = False
    ) -> Floats:
        """Return, per group and column, the value of the row at each share of the weight.

        If they are `interpolated`, they are the quantiles of type 7.
        """

    @abstractmethod
    def moments_within(self, statistics: Statistics, low: Floats, high: Floats) -> Moments:
        """Return the moments of the rows that lie between limits, all in the kernel's units."""

    @cached_property
    def pooled(self) -> "RowSource":
        """This source treats the same rows as one group."""
        return self._as_one_group()

    @abstractmethod
    def _as_one_group(self) -> "RowSource": ...
