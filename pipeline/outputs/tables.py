"""density.parquet."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.fit import GridValues
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import DENSITY

WHOLE_UP_TO_CELLS = 4_000_000  # A larger table leaves out its negligible cells.
_ROW_GROUP = 1 << 20


def write_density(run: FinishedRun, on_grid: GridValues, folder: Path) -> None:
    """Rows go by group, then by the axes in order; a row group is built at a time."""
    config, grid, groups = run.config, on_grid.grid, run.published
    numbers = [*config.axis_names, config.estimate.quantity]
    schema = pa.schema(
        [pa.field(name, keys.type) for name, keys in zip(config.key_names, run.keys, strict=True)]
        + [pa.field(name, pa.float64(), nullable=False) for name in numbers]
    )
    *leading, last = (grid.coordinates(axis) for axis in range(len(grid.size)))
    line_shape = (len(groups), *grid.size[:-1])
    lines = grid.cells // len(last) * len(groups)
    lines_at_a_time = max(1, _ROW_GROUP // len(last))

    floor = None
    if grid.cells * len(groups) > WHOLE_UP_TO_CELLS:
        # A share of the grid's mean density, so what is left out is at most that share of the mass.
        volume = grid.cell_volumes().mean() * grid.cells
        total = run.weight if config.estimate.quantity == "intensity" else 1.0
        floor = (
            config.estimate.tolerance / 20 * np.minimum(on_grid.mass_in_grid, 1) * total / volume
        )

    with pq.ParquetWriter(folder / DENSITY, schema, use_dictionary=config.key_names) as writer:
        for first in range(0, lines, lines_at_a_time):
            place, *places = np.unravel_index(
                np.arange(first, min(first + lines_at_a_time, lines)), line_shape
            )
            group = groups[place]
            values = on_grid.values[(group, *places)]
            kept, inner = np.full(len(group), len(last)), np.tile(last, len(group))
            if floor is not None:
                keep = values > floor[group, None]
                kept, inner, values = keep.sum(axis=1), inner[keep.ravel()], values[keep]
            columns = [keys.take(group.repeat(kept)) for keys in run.keys]
            columns += [axis[at].repeat(kept) for axis, at in zip(leading, places, strict=True)]
            writer.write_table(pa.table([*columns, inner, values.ravel()], schema=schema))
