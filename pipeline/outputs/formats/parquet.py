"""Write density.parquet: one file, or a folder of parts for a tiled grid with given cells."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.schema import EACH_AXIS, EACH_KEY, Config
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.tiling import Block
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import Region, masked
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
    return bool(run.fit.tiled and grid and grid.has_cells and not run.config.input.is_one_of_each)


@dataclass(frozen=True)
class DensityTable:
    """The density table has a row for each estimate and cell."""

    grid: Grid
    schema: pa.Schema
    keys: dict[str, pa.Array]
    negligible: float | None  # A share of a block's mean. At most that much mass is left out.
    region: Region | None

    @classmethod
    def of(cls, run: Estimates, grid: Grid) -> "DensityTable":
        config, keys, axes = run.config, run.keys, run.config.axis_names
        if config.input.is_one_of_each:
            keys, axes = {EACH_KEY: pa.repeat(axes[0], len(run.fit.group_of)), **keys}, [EACH_AXIS]
        numbers = [*axes, config.estimate.quantity]
        fields = [pa.field(name, column.type) for name, column in keys.items()]
        fields += [pa.field(name, pa.float64(), nullable=False) for name in numbers]
        negligible = config.estimate.tolerance / 20 if run.estimator.has_kernel else 0.0
        floor = negligible if is_sparse(run, grid) else None
        return cls(grid, pa.schema(fields), keys, floor, run.fit.settings.region)

    def write(self, blocks: Iterable[Block], sink: Any) -> None:
        self.write_rows(self.rows(blocks), sink)

    def write_rows(self, tables: Iterable[pa.Table], sink: Any) -> None:
        """Write the tables as one Parquet file. Those with few rows share a row group."""
        waiting: list[pa.Table] = []
        with pq.ParquetWriter(sink, self.schema, use_dictionary=list(self.keys)) as writer:
            for rows in tables:
                waiting.append(rows)
                if sum(map(len, waiting)) >= _ROW_GROUP // 2:
                    writer.write_table(pa.concat_tables(waiting), 2 * _ROW_GROUP)
                    waiting.clear()
            if waiting:
                writer.write_table(pa.concat_tables(waiting))

    def rows(self, blocks: Iterable[Block]) -> Iterator[pa.Table]:
        return itertools.chain.from_iterable(map(self._rows, blocks))

    def _rows(self, block: Block) -> Iterator[pa.Table]:
        """Yield a block's rows by estimate and then by the axes, a row group at a time."""
        *leading, last = (self.grid.coordinates(k, cells) for k, cells in enumerate(block.window))
        line_shape = block.values.shape[:-1]
        lines, lines_at_a_time = int(np.prod(line_shape)), max(1, _ROW_GROUP // len(last))
        floor, inside = None, block.values
        if self.region:  # No NaN is above a floor.
            inside = masked(self.region, self.grid, block.window, block.values, np.nan)
            floor = np.full(len(inside), -np.inf)
        if self.negligible is not None:
            tile = self.grid.subgrid(block.window)
            mass = np.nan_to_num(
                tile.integrals(np.nan_to_num(inside) if self.region else inside), posinf=0
            )
            floor = self.negligible * mass / (tile.cell_volumes().mean() * tile.cells)
        for first in range(0, lines, lines_at_a_time):
            batch = np.arange(first, min(first + lines_at_a_time, lines))
            layer, *places = np.unravel_index(batch, line_shape)
            values = inside[(layer, *places)]
            if floor is None:
                kept, inner = np.full(len(layer), len(last)), np.tile(last, len(layer))
            else:
                cells = np.flatnonzero(values > floor[layer, None])
                kept = np.diff(cells.searchsorted(np.arange(len(layer) + 1) * len(last)))
                inner = last[cells - (np.arange(len(layer)) * len(last)).repeat(kept)]
                values = values.ravel()[cells]
            estimates = block.estimates[layer]
            columns = [keys.take(estimates.repeat(kept)) for keys in self.keys.values()]
            columns += [axis[at].repeat(kept) for axis, at in zip(leading, places, strict=True)]
            yield pa.table([*columns, inner, values.ravel()], schema=self.schema)


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    if not is_in_parts(run):
        DensityTable.of(run, field.grid).write(field.blocks(), folder / DENSITY)


def write_each(config: Config, runs: Sequence[FinishedRun], folder: Path) -> None:
    tables = [(DensityTable.of(run, run.field.grid), run.field) for run in runs if run.field]
    rows = (rows for table, field in tables for rows in table.rows(field.blocks()))
    tables[0][0].write_rows(rows, folder / DENSITY)
