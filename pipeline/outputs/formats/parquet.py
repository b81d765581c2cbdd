"""density.parquet: one file, or a folder of parts for a tiled grid whose cells the user gave."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.arrays import Ints
from pipeline.kde.fit import GridValues
from pipeline.kde.grid import Grid, mass_of
from pipeline.kde.tiling.layout import Block
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.layout import DENSITY

WHOLE_UP_TO_CELLS = 4_000_000  # By default, a larger table leaves out its negligible cells.
_ROW_GROUP = 1 << 20


def is_sparse(run: Estimates, grid: Grid) -> bool:
    """Return whether the table leaves out the cells that hold next to nothing."""
    asked = run.config.output.sparse
    if asked != "auto":
        return bool(asked)
    return run.fit.tiled or grid.cells * len(run.published) > WHOLE_UP_TO_CELLS


def is_one_file(run: Estimates) -> bool:
    """Return whether a tiled grid's parts are joined. A query must not break on the night when the
    data happens to call for more cells."""
    grid = run.fit.settings.grid
    return not (grid and grid.has_cells)


@dataclass(frozen=True)
class DensityTable:
    grid: Grid
    schema: pa.Schema
    keys: list[pa.Array]
    negligible: float | None  # Of a block's mean; what is left out is at most that share.

    @classmethod
    def of(cls, run: Estimates, grid: Grid) -> "DensityTable":
        config = run.config
        numbers = [*config.axis_names, config.estimate.quantity]
        schema = pa.schema(
            [pa.field(name, own.type) for name, own in zip(config.key_names, run.keys, strict=True)]
            + [pa.field(name, pa.float64(), nullable=False) for name in numbers]
        )
        whole = not is_sparse(run, grid)
        exact = config.estimate.method != "kde"
        return cls(
            grid,
            schema,
            run.keys,
            None if whole else 0.0 if exact else config.estimate.tolerance / 20,
        )

    def writer(self, sink: Any) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            sink, self.schema, use_dictionary=self.schema.names[: len(self.keys)]
        )

    def rows(self, block: Block, chosen: Ints) -> Iterator[pa.Table]:
        """Of the chosen estimates, by estimate and then by the axes, a row group at a time."""
        *leading, last = (self.grid.coordinates(axis, own) for axis, own in enumerate(block.window))
        line_shape = (len(chosen), *block.values.shape[1:-1])
        lines, lines_at_a_time = int(np.prod(line_shape)), max(1, _ROW_GROUP // len(last))
        floor = None
        if self.negligible is not None:
            part = self.grid.part(block.window)
            mass = np.nan_to_num(mass_of(block.values, part), posinf=0)
            floor = self.negligible * mass / (part.cell_volumes().mean() * part.cells)
        for first in range(0, lines, lines_at_a_time):
            place, *places = np.unravel_index(
                np.arange(first, min(first + lines_at_a_time, lines)), line_shape
            )
            own = chosen[place]
            values = block.values[(own, *places)]
            if floor is None:
                kept, inner = np.full(len(own), len(last)), np.tile(last, len(own))
            else:
                cells = np.flatnonzero(values > floor[own, None])
                kept = np.diff(cells.searchsorted(np.arange(len(own) + 1) * len(last)))
                inner = last[cells - (np.arange(len(own)) * len(last)).repeat(kept)]
                values = values.ravel()[cells]
            columns = [keys.take(block.estimates[own].repeat(kept)) for keys in self.keys]
            columns += [axis[at].repeat(kept) for axis, at in zip(leading, places, strict=True)]
            yield pa.table([*columns, inner, values.ravel()], schema=self.schema)


def write(run: FinishedRun, on_grid: GridValues, folder: Path) -> None:
    table = DensityTable.of(run, on_grid.grid)
    if run.tiling and not is_one_file(run):
        return  # The workers have written its parts.
    with table.writer(folder / DENSITY) as writer:
        for rows in _parts(run) if run.tiling else _all_rows(table, run, on_grid):
            writer.write_table(rows, _ROW_GROUP)


def _all_rows(table: DensityTable, run: FinishedRun, on_grid: GridValues) -> Iterator[pa.Table]:
    whole = Block(np.arange(len(on_grid.values)), 0, on_grid.grid.whole, on_grid.values)
    return table.rows(whole, run.published)


def _parts(run: FinishedRun) -> Iterator[pa.Table]:
    """Yield what the workers have left in the scratch folder, in order."""
    parts = run.scratch / DENSITY
    for name in (name for name in parts.names() if name.endswith(".arrow")):
        yield pa.ipc.open_stream((parts / name).read()).read_all()
