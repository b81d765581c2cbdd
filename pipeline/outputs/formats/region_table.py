"""Write region.parquet, so that a stored run knows which of its absent cells lie outside."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.spaces.region.polygon import Region
from pipeline.outputs.runs.layout import REGION


def write_region(region: Region, folder: Path) -> None:
    rings = np.arange(len(region.starts) - 1).repeat(np.diff(region.starts))
    table = pa.table({"ring": rings, "x": region.points[:, 0], "y": region.points[:, 1]})
    pq.write_table(table, folder / REGION, use_dictionary=["ring"])


def region_in(table: pa.Table, geographic: bool) -> Region:
    rings, x, y = (table[name].to_numpy() for name in ("ring", "x", "y"))
    return Region(np.column_stack([x, y]), rings.searchsorted(np.arange(rings[-1] + 2)), geographic)
