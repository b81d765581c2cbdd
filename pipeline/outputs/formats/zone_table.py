"""Write zones.parquet, which has a row for each estimate and zone."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.fields.field import Field
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.runs.layout import ZONES

if TYPE_CHECKING:
    from pipeline.sources.polygons.zones import Zones


def zone_table(field: Field, keys: Mapping[str, pa.Array], zones: "Zones", name: str) -> pa.Table:
    """Return the table. `keys` has an entry for each estimate, and `name` is for the zones' key."""
    from pipeline.kde.fields.regions.zones import zone_masses  # It loads SciPy's splines.

    masses = zone_masses(field, zones.rings, zones.owners, len(zones.keys))
    estimate, zone = np.indices(masses.shape).reshape(2, -1)
    columns = {key: values.take(field.tiling.published[estimate]) for key, values in keys.items()}
    areas = pa.array(zones.areas[zone], mask=np.isnan(zones.areas[zone]))
    return pa.table(
        columns | {name: zones.keys.take(zone), "mass": masses.ravel(), "area_km2": areas}
    )


def write_zones(run: FinishedRun, field: Field, zones: "Zones", folder: Path) -> None:
    table = zone_table(field, run.keys, zones, run.config.zone_name)
    pq.write_table(table, folder / ZONES)
    if not table["mass"].to_numpy().max() > 1e-9:
        run.remarks.append(
            "No zone holds any of the mass. Check that output.zones covers the rows, and that its "
            "file has the right reference system."
        )
