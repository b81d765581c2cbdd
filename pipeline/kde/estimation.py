"""From rows to a density in three steps: summarise, fit, evaluate."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from pipeline.kde import histogram, kernel_estimate, summary
from pipeline.kde.arrays import Floats
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.grid import check_requested
from pipeline.kde.neighbours import estimate as knn
from pipeline.kde.points import Points
from pipeline.kde.reduction import Scanner
from pipeline.kde.scoring.scorer import Scorer
from pipeline.kde.settings import Settings
from pipeline.kde.summary import Summary

_METHODS = {"kde": kernel_estimate, "histogram": histogram, "knn": knn}


class Scores(Protocol):
    def score(self, batches: Sequence[Points]) -> list[Floats]:
        """Log densities; NaN where there is no estimate."""

    def look_ahead(self, lots: Iterator[Sequence[Points]]) -> None:
        """It may save work by a look at the lots that are still to come."""

    def describe(self) -> dict[str, object]:
        """For the manifest."""


def summarise(scanner: Scanner, settings: Settings) -> Summary:
    check_requested(settings, len(scanner.group_rows))
    first = _METHODS[settings.method].head_start(scanner, settings)
    guess = kernel_estimate.early_plan if settings.method == "kde" else None
    return summary.summarise(scanner, settings, first, guess)


def fit(found: Summary) -> Fit:
    return _METHODS[found.survey.settings.method].fit(found)


def evaluate(fitted: Fit) -> GridValues:
    return _METHODS[fitted.settings.method].evaluate(fitted)


def scorer(scanner: Scanner, fitted: Fit, queries: int, leave_one_out: bool = False) -> Scores:
    """`queries` is about how many points will be scored in all."""
    if fitted.settings.method == "knn":
        return knn.NeighbourScorer(scanner, fitted, leave_one_out)
    return Scorer(scanner, fitted, queries, leave_one_out)
