"""What the workers write of a tiled grid. Writing a task's files again gives the same bytes."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pipeline.config.formats import format_named
from pipeline.errors import PipelineError
from pipeline.kde.tiling.layout import Block, Tiling
from pipeline.outputs.finished import Estimates
from pipeline.outputs.formats.parquet import DensityTable, is_one_file
from pipeline.outputs.layout import DENSITY, KEPT_TILES
from pipeline.outputs.surfaces import keep_tile
from pipeline.storage import Place

if TYPE_CHECKING:
    from pipeline.outputs.formats.zarr import ZarrArray

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class TileFiles:
    folder: Place  # The run's.
    sign_of_life: Place  # Gone once the run has ended, after which a straggler must not write.
    table: DensityTable | None
    array: "ZarrArray | None"
    keep: Callable[[Block], None] | None
    to_join: Place | None  # Where the table's parts wait, if they are to become one file.

    @classmethod
    def of(
        cls, run: Estimates, tiling: Tiling, folder: Place, sign_of_life: Place, scratch: Place
    ) -> "TileFiles":
        formats, array = run.config.output.formats, None
        if "zarr" in formats:
            from pipeline.outputs.formats.zarr import ZarrArray

            array = ZarrArray.of(run, tiling)
        table = DensityTable.of(run, tiling.grid) if "parquet" in formats else None
        reread = any(format_named(name).reads_tiles for name in formats)
        keep = partial(keep_tile, scratch / KEPT_TILES, tiling) if reread else None
        to_join = scratch / DENSITY if is_one_file(run) else None
        return cls(folder, sign_of_life, table, array, keep, to_join)

    @contextlib.contextmanager
    def _while_alive(self) -> Iterator[None]:
        with self.folder.failing_as(PipelineError, "write the run to"):
            if not self.sign_of_life.exists():
                raise PipelineError("The run has ended, or another has cleared its files.")
            yield

    def __call__(self, number: int, blocks: Iterator[Block]) -> dict[str, str]:
        checksums: dict[str, str] = {}

        def store(name: str, content: bytes | memoryview) -> None:
            with self._while_alive():
                (self.folder / name).write(content)
            checksums[name] = f"sha256:{hashlib.sha256(content).hexdigest()}"

        sink = pa.BufferOutputStream()
        writer = None
        if self.table and self.to_join:
            writer = pa.ipc.new_stream(sink, self.table.schema, options=_COMPRESSED)
        elif self.table:
            writer = self.table.writer(sink)
        for block in blocks:
            if self.keep:
                with self._while_alive():
                    self.keep(block)
            for name, content in self.array.chunk(block).items() if self.array else ():
                store(name, content)
            for rows in self.table.rows(block, np.arange(len(block.values))) if self.table else ():
                writer.write_table(rows)  # type: ignore[union-attr]
        if writer:
            writer.close()
        if writer and self.to_join:
            with self._while_alive():
                (self.to_join / f"{number:05d}.arrow").write(memoryview(sink.getvalue()))
        elif writer:
            store(f"{DENSITY}/part-{number:05d}.parquet", memoryview(sink.getvalue()))
        return checksums
