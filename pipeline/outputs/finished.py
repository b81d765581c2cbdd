"""Everything that the writers are given."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from pipeline.config import Config
from pipeline.kde.arrays import Ints
from pipeline.kde.estimation import Fit, GridValues
from pipeline.kde.statistics.moments import Moments
from pipeline.sources.dataset import Dataset


@dataclass(frozen=True)
class FinishedRun:
    config: Config
    dataset: Dataset
    dropped: Mapping[str, int]  # Rows, by reason.
    scans: int
    fit: Fit
    on_grid: GridValues | None
    scoring: Mapping[str, object] | None  # The manifest's account of it.
    timings: Mapping[str, float]  # Seconds, by stage.

    @property
    def keys(self) -> list[pa.Array]:
        return self.dataset.keys

    @property
    def census(self) -> Moments:
        return self.fit.summary.survey.census

    @property
    def groups(self) -> Ints:
        """The groups to publish: one whose rows were all dropped is as if it had none."""
        return self.census.groups
