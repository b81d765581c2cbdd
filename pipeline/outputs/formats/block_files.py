"""Write a tiled grid's files on the workers. Repeating a task gives the same bytes."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pipeline.config.formats import FORMATS
from pipeline.errors import PipelineError
from pipeline.kde.fields.tiling import Block, Tiling
from pipeline.outputs.finished import Estimates
from pipeline.outputs.formats.parquet import DensityTable, is_in_parts, is_sparse
from pipeline.outputs.runs.layout import DENSITY
from pipeline.storage import Place

if TYPE_CHECKING:
    from pipeline.outputs.formats.zarr import ZarrArray


@dataclass(frozen=True)
class BlockFiles:
    """Workers write the formats that come in pieces, and keep the blocks for any others."""

    tiling: Tiling
    folder: Place  # The run's folder.
    alive_marker: Place  # Gone once the run has ended, after which a straggler must not write.
    table: DensityTable | None
    array: "ZarrArray | None"
    kept: Place | None  # Where blocks wait for the formats that are written afterwards.
    every_tile: bool  # Whether tiles that no row reaches must be written too.

    @classmethod
    def of(
        cls, run: Estimates, tiling: Tiling, folder: Place, alive_marker: Place, scratch: Place
    ) -> "BlockFiles":
        formats, array, table = run.config.output.formats, None, None
        if "zarr" in formats:
            from pipeline.outputs.formats.zarr import ZarrArray

            array = ZarrArray.of(run, tiling)
        if "parquet" in formats and is_in_parts(run):
            table = DensityTable.of(run, tiling.grid)
        one_table = "parquet" in formats and not table
        read_later = one_table or any(FORMATS[name].reads_blocks for name in formats)
        kept = scratch / "blocks" if read_later or run.config.output.zones else None
        every_tile = "parquet" in formats and not is_sparse(run, tiling.grid)
        # In a raster with a region, a tile that was left out would read as no data, and not as 0.
        every_tile |= bool(run.fit.settings.region and {"cog", "zarr"} & set(formats))
        return cls(tiling, folder, alive_marker, table, array, kept, every_tile)

    def write(self, number: int, blocks: Iterator[Block]) -> dict[str, str]:
        """Write one task's blocks, and return the checksums of its files by name."""
        checksums: dict[str, str] = {}

        def store(name: str, content: bytes | memoryview) -> None:
            with self._while_alive():
                (self.folder / name).write(content)
            checksums[name] = f"sha256:{hashlib.sha256(content).hexdigest()}"

        def stored(block: Block) -> Block:
            if self.kept:
                packed = pa.Codec("lz4").compress(np.ascontiguousarray(block.values).data.cast("B"))
                with self._while_alive():
                    (self.kept / str(self.tiling.number_of(block))).write(memoryview(packed))
            for name, content in self.array.chunk(block).items() if self.array else ():
                store(name, content)
            return block

        if self.table:
            self.table.write(map(stored, blocks), sink := pa.BufferOutputStream())
            store(f"{DENSITY}/part-{number:05d}.parquet", memoryview(sink.getvalue()))
        for block in blocks:
            stored(block)
        return checksums

    def load(self, tile: int) -> Block:
        assert self.kept is not None
        size = 8 * int(np.prod(self.tiling.shape_of(tile)))
        content = pa.Codec("lz4").decompress((self.kept / str(tile)).read(), size)
        return self.tiling.block_of(tile, np.frombuffer(content))

    @contextlib.contextmanager
    def _while_alive(self) -> Iterator[None]:
        with self.folder.failing_as(PipelineError, "write the run to"):
            if not self.alive_marker.exists():
                raise PipelineError("The run has ended, or another has cleared its files.")
            yield
