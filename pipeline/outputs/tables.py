"""density.parquet and summary.parquet."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.estimation import GridValues
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import DENSITY, SUMMARY

WHOLE_UP_TO_CELLS = 4_000_000  # A larger table leaves out its negligible cells.
_ROW_GROUP = 1 << 20


def write_density(run: FinishedRun, on_grid: GridValues, folder: Path) -> None:
    """Rows go by group, then by the axes in order; a row group is built at a time."""
    config, grid, groups = run.config, on_grid.model.grid, run.groups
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
        total = run.census.weight if config.estimate.quantity == "intensity" else 1.0
        floor = config.estimate.tolerance / 20 * on_grid.mass_in_grid * total / volume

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


def write_summary(run: FinishedRun, folder: Path) -> None:
    config, fit, census = run.config, run.fit, run.census
    axes = len(config.axis_names)
    group, axis = run.groups.repeat(axes), np.tile(np.arange(axes), len(run.groups))
    rule = fit.summary.survey.settings.bandwidth
    own = rule if isinstance(rule, str) else "given"
    columns = {
        **{name: keys.take(group) for name, keys in zip(config.key_names, run.keys, strict=True)},
        "column": pa.array(config.axis_names).take(axis),
        "rows": census.rows[group],
        "effective_rows": census.effective_rows[group],
        "bandwidth": fit.smoothing.bandwidth[group, axis],
        "bandwidth_from": np.where(fit.borrowed[group, axis], "all groups", own),
        "mass_in_grid": run.on_grid.mass_in_grid[group]
        if run.on_grid
        else pa.nulls(len(group), pa.float64()),
    }
    if fit.smoothing.correlation is not None:
        columns["bandwidth_matrix"] = fit.smoothing.matrix[group, axis].tolist()
    if fit.summary.quartiles is not None:
        moments = fit.summary.survey.moments
        q1, median, q3 = fit.summary.quartiles[group, axis].T
        columns |= {
            "mean": moments.mean[group, axis],
            "std": pa.array(moments.std[group, axis], mask=~census.several[group]),
            "min": moments.min[group, axis],
            "q1": q1,
            "median": median,
            "q3": q3,
            "max": moments.max[group, axis],
            "iqr": q3 - q1,
        }
    pq.write_table(pa.table(columns), folder / SUMMARY)
