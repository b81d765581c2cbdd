"""Gather everything that the writers are given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config import Config
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.estimators.estimation import estimator_of
from pipeline.kde.estimators.estimator import Estimator
from pipeline.kde.fields.field import Field
from pipeline.kde.fit import Fit
from pipeline.sources.dataset import Dataset, RowsRead
from pipeline.sources.polygons.job_polygons import JobPolygons


@dataclass(frozen=True)
class Estimates:
    """A job makes an estimate per group and `adjust`. The arrays here have an entry for each."""

    config: Config
    dataset: Dataset
    fit: Fit

    @property
    def estimator(self) -> Estimator:
        return estimator_of(self.fit.settings)

    @cached_property
    def keys(self) -> dict[str, pa.Array]:
        """The key columns identify the estimates. A job with only one has none."""
        group_of = self.fit.group_of
        keys = [column.take(group_of) for column in self.dataset.keys]
        if self.config.estimate.adjust_is_list:
            keys.append(pa.array(np.resize(self.fit.settings.adjust, len(group_of))))
        return dict(zip(self.config.key_names, keys, strict=True))

    @cached_property
    def published(self) -> Ints:
        """An estimate is published unless its group has no rows, or all of them were dropped."""
        return np.flatnonzero(self.fit.moments.rows[self.fit.group_of])

    @cached_property
    def heaviest(self) -> Ints:
        """This lists the published estimates in order of falling weight."""
        weight = self.fit.moments.weight[self.fit.group_of]
        return self.published[np.argsort(-weight[self.published], kind="stable")]


@dataclass(frozen=True)
class FinishedRun(Estimates):
    """A finished run has been computed, and is ready to be written."""

    reading: RowsRead
    polygons: JobPolygons
    field: Field | None
    scoring: Mapping[str, Any] | None  # The manifest's `score` entry.
    timings: Mapping[str, float]  # Seconds, by stage.
    written: Mapping[str, str]  # The checksums of the files that the workers wrote.
    remarks: list[str]  # The writers' warnings.
