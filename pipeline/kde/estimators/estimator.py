"""Define what an estimator does. A new one subclasses `Estimator` and joins `ESTIMATORS`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.fields.summand import Summand
from pipeline.kde.fit import Fit
from pipeline.kde.settings import Settings
from pipeline.kde.summary.scan_plan import SharesScans, TakeEarlySums
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics


class Summed(NamedTuple):
    """These are the sums on a whole grid, before the steps that finish it."""

    values: Floats  # Weight per unit of volume, by estimate and then by the grid's axes.
    methods: list[dict[str, object]]  # For the manifest.
    reason: str


class Scores(Protocol):
    def score(self, batches: Sequence[Points]) -> list[Floats]:
        """Return log densities, with NaN where there is no estimate."""

    def look_ahead(self, chunks: Iterator[Sequence[Points]]) -> None:
        """Save work, if a look at the batches that are still to come allows it."""

    def describe(self) -> dict[str, object]:
        """Return the manifest's account of the scoring."""


class Estimator(SharesScans, ABC):
    """An estimator may lack optional methods, since the config refuses jobs that need those."""

    has_kernel: ClassVar[bool] = False  # Whether it takes a kernel, a bandwidth and a tolerance.
    width_name: ClassVar[str | None] = None  # What readers call the numbers in `Fit.bandwidth`.
    integrates: ClassVar[bool] = True  # Whether it is a true density, whose mass and modes count.
    stepped: ClassVar[bool] = False  # Whether it is constant within each cell.
    tiles: ClassVar[bool] = True  # Whether it has a `summand`, and so can be made in tiles.
    why_infinite: ClassVar[str] = ""  # How a cell's value can come to be infinite.

    @abstractmethod
    def fit(self, statistics: Statistics, source: RowSource) -> Fit:
        """Resolve every choice that was left open. This may scan the rows again."""

    @abstractmethod
    def sum_grid(self, fit: Fit, scanner: Scanner, take_early_sums: TakeEarlySums) -> Summed:
        """Fill a grid that can be held in memory."""

    @abstractmethod
    def title(self, settings: Settings) -> str:
        """Return a few words that name it in a caption."""

    def summand(self, fit: Fit) -> Summand:
        raise NotImplementedError

    def scorer(self, fit: Fit, scanner: Scanner, queries: int, leave_one_out: bool) -> Scores:
        """Return what scores points, of which there will be about `queries` in all."""
        raise NotImplementedError

    def shortfall(self, fit: Fit) -> tuple[Flags, str] | None:
        """Return the groups that have too few rows for it, and what to tell the user of them."""
        return None

    def numbers_per_cell(self, settings: Settings) -> int:
        return 1
