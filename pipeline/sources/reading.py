"""The record of what a run read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from pipeline.sources.parquet import Partition


@dataclass(frozen=True)
class Reading:
    partitions: Sequence[Partition]
    ignored_files: Sequence[str]
    keys: Sequence[pa.Array]  # One array per group key, with an entry for each group.
    rows: int
    dropped: Mapping[str, int]  # By reason.
    scans: int
