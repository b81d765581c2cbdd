"""density.parquet: one file, or a folder of parts for a tiled grid whose cells the user gave."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.fields.field import Field
from pipeline.kde.fields.tiling import Block
from pipeline.kde.spaces.grid import Grid
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.runs.layout import DENSITY

WHOLE_UP_TO_CELLS = 4_000_000  # By default, a larger table leaves out its negligible cells.
_ROW_GROUP = 1 << 20


def is_sparse(run: Estimates, grid: Grid) -> bool:
    """Return whether the table leaves out the cells that hold next to nothing."""
    asked = run.config.output.sparse
    if asked != "auto":
        return bool(asked)
    return run.fit.tiled or grid.cells * len(run.published) > WHOLE_UP_TO_CELLS


def is_in_parts(run: Estimates) -> bool:
    """Return whether the table is a folder of parts, which the workers write.

    Automatic cells never give parts. A query must not break on a night that calls for more cells.
    """
    grid = run.fit.settings.grid
    return bool(run.fit.tiled and grid and grid.has_cells)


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
        negligible = config.estimate.tolerance / 20 if run.estimator.has_kernel else 0.0
        return cls(grid, schema, run.keys, negligible if is_sparse(run, grid) else None)

    def write(self, blocks: Iterable[Block], sink: Any) -> None:
        """Write the blocks as one Parquet file. Those with few rows share a row group."""
        waiting: list[pa.Table] = []
        with pq.ParquetWriter(
            sink, self.schema, use_dictionary=self.schema.names[: len(self.keys)]
        ) as writer:
            for rows in itertools.chain.from_iterable(map(self._rows, blocks)):
                waiting.append(rows)
                if sum(map(len, waiting)) >= _ROW_GROUP // 2:
                    writer.write_table(pa.concat_tables(waiting), 2 * _ROW_GROUP)
                    waiting.clear()
            if waiting:
                writer.write_table(pa.concat_tables(waiting))

    def _rows(self, block: Block) -> Iterator[pa.Table]:
        """Yield a block's rows by estimate and then by the axes, a row group at a time."""
        *leading, last = (self.grid.coordinates(axis, own) for axis, own in enumerate(block.window))
        line_shape = block.values.shape[:-1]
        lines, lines_at_a_time = int(np.prod(line_shape)), max(1, _ROW_GROUP // len(last))
        floor = None
        if self.negligible is not None:
            part = self.grid.part(block.window)
            mass = np.nan_to_num(part.integrals(block.values), posinf=0)
            floor = self.negligible * mass / (part.cell_volumes().mean() * part.cells)
        for first in range(0, lines, lines_at_a_time):
            own, *places = np.unravel_index(
                np.arange(first, min(first + lines_at_a_time, lines)), line_shape
            )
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


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    if not is_in_parts(run):
        DensityTable.of(run, field.grid).write(field.blocks(), folder / DENSITY)
