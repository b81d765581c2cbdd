"""Define what the selectors share. A selector is a rule that searches the rows for a bandwidth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.bandwidth.cross_validation import Validated
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.core.points import Chained
from pipeline.kde.core.reduction import Scanner, ViewedScanner
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summary.searches import SearchRounds
from pipeline.kde.summary.statistics import Statistics

Selected = tuple[Smoothing, dict[int, Validated]]


class Request(NamedTuple):
    """A selector's `select` takes this, and replaces the `reference` of the `groups`."""

    statistics: Statistics
    spread: Spread
    reference: Smoothing  # By the rule `auto`.
    groups: Sequence[int]
    scanner: Scanner

    @property
    def rounds(self) -> SearchRounds:
        """All groups' searches share their scans through this."""
        statistics, settings = self.statistics, self.statistics.settings
        origin, view = statistics.kernel_quartiles[..., 1].copy(), statistics.kernel_view
        if settings.space.isotropic:  # Its distances are taken between the coordinates themselves.
            origin, view = np.zeros(statistics.moments.mean.shape), Chained(())
        scanner, rows = ViewedScanner(self.scanner, view), statistics.moments.rows
        label = "Choosing the bandwidth"
        return SearchRounds(scanner, label, origin, rows, settings.weights_are_counts)
