"""What the selectors share. All groups search in the same scans."""

import importlib
from collections.abc import Callable, Sequence

from pipeline.kde.bandwidth.cross_validation import Validated
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.statistics.inquiry import Inquiry
from pipeline.kde.summary import Summary

Selected = tuple[Smoothing, dict[int, Validated]]
# It is given `auto`'s bandwidths, and replaces those of some groups.
Selector = Callable[[Summary, Smoothing, Sequence[int]], Selected]


def selector_named(name: str) -> Selector:
    select: Selector = importlib.import_module(f"{__package__}.selectors.{name}").select
    return select


def prepare(summary: Summary) -> tuple[Inquiry, Spread]:
    warped, quartiles, survey = summary.warped, summary.warped_quartiles, summary.survey
    assert quartiles is not None
    origin = 0 * warped.mean if survey.settings.sphere else quartiles[..., 1].copy()
    inquiry = Inquiry(
        warped.scanner,
        "Choosing the bandwidth",
        origin,
        survey.census.rows,
        survey.settings.weights_are_counts,
    )
    return inquiry, summary.spread
