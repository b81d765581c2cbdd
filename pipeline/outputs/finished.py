"""Everything that the writers are given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config import Config
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.estimators.estimation import estimator_of
from pipeline.kde.estimators.estimator import Estimator
from pipeline.kde.fields.field import Field
from pipeline.kde.fit import Fit
from pipeline.sources.dataset import Dataset, RowsRead


@dataclass(frozen=True)
class Estimates:
    """Arrays have an entry for each group and each `adjust`."""

    config: Config
    dataset: Dataset
    fit: Fit

    @property
    def estimator(self) -> Estimator:
        return estimator_of(self.fit.settings)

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
        return self.fit.moments.rows[self.fit.group_of]

    @cached_property
    def weight(self) -> Floats:
        return self.fit.moments.weight[self.fit.group_of]


@dataclass(frozen=True)
class FinishedRun(Estimates):
    reading: RowsRead
    field: Field | None
    scoring: Mapping[str, Any] | None  # The manifest's account of it.
    timings: Mapping[str, float]  # Seconds, by stage.
    written: Mapping[str, str]  # The checksums of the files that the workers wrote.
    remarks: list[str]  # The writers' warnings.
