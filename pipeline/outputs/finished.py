"""Everything that the writers are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config import Config
from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.tiling.layout import Tiling
from pipeline.outputs.layout import KEPT_TILES
from pipeline.sources.dataset import Dataset, RowsRead
from pipeline.storage import Place


@dataclass(frozen=True)
class Estimates:
    """Arrays have an entry for each group and each `adjust`."""

    config: Config
    dataset: Dataset
    fit: Fit

    @cached_property
    def keys(self) -> list[pa.Array]:
        group_of = self.fit.group_of
        keys = [own.take(group_of) for own in self.dataset.keys]
        if self.config.estimate.compares:
            keys.append(pa.array(np.resize(self.fit.settings.adjust, len(group_of))))
        return keys

    @cached_property
    def published(self) -> Ints:
        """A group whose rows were all dropped is as if it had none."""
        return np.flatnonzero(self.rows)

    @cached_property
    def heaviest(self) -> Ints:
        """The published ones, by falling weight."""
        return self.published[np.argsort(-self.weight[self.published], kind="stable")]

    @cached_property
    def rows(self) -> Ints:
        return self.fit.census.rows[self.fit.group_of]

    @cached_property
    def weight(self) -> Floats:
        return self.fit.census.weight[self.fit.group_of]


@dataclass(frozen=True)
class FinishedRun(Estimates):
    reading: RowsRead
    on_grid: GridValues | None
    scoring: Mapping[str, Any] | None  # The manifest's account of it.
    timings: Mapping[str, float]  # Seconds, by stage.
    tiling: Tiling | None
    written: Mapping[str, str]  # The checksums of the files that the workers wrote.
    scratch: Place  # What the workers left for the writers.
    remarks: list[str] = field(default_factory=list)  # The writers' warnings.

    @property
    def kept_tiles(self) -> Place:
        return self.scratch / KEPT_TILES
