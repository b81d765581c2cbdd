"""Everything that the writers are given."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.config import Config
from pipeline.kde.arrays import Ints
from pipeline.kde.estimation import Estimate
from pipeline.kde.grid import Grid
from pipeline.kde.statistics.moments import Moments
from pipeline.sources.reading import Reading


@dataclass(frozen=True)
class FinishedRun:
    config: Config
    reading: Reading
    estimate: Estimate
    timings: Mapping[str, float]  # Seconds, by stage.

    @property
    def grid(self) -> Grid:
        return self.estimate.fit.model.grid

    @property
    def census(self) -> Moments:
        return self.estimate.summary.survey.census

    @property
    def groups(self) -> Ints:
        """The groups to publish: one whose rows were all dropped is as if it had none."""
        return np.flatnonzero(self.census.present)
