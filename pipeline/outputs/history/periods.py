"""Cut a run's table into one Parquet file for each period, and put those in the history."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import TransientError
from pipeline.outputs.runs.latest import flush
from pipeline.storage import Place
from pipeline.storage.parallel import for_each

PERIOD, RUN_ID = "period", "run_id"
_STAMP = b"kde_pipeline"  # In a file's metadata, so that one with no rows names its run too.
_ROW_GROUP = 1 << 20


def file_name(start: int) -> str:
    """Name a period by its start in UTC, which is given in microseconds."""
    return f"{np.datetime64(start // 1_000_000, 's')}Z.parquet".replace(":", "")


def starts_in(folder: Place) -> set[int]:
    """Return the starts of the periods that have a file."""
    stems = (
        name.removesuffix("Z.parquet") for name in folder.names() if name.endswith("Z.parquet")
    )
    times = (np.datetime64(f"{stem[:-4]}:{stem[-4:-2]}:{stem[-2:]}", "us") for stem in stems)
    return {int(time.astype(np.int64)) for time in times}


class ByPeriod:
    """Sort a table's rows by period through a scratch file, since they may not fit in memory."""

    def __init__(self, tables: Iterable[pa.Table], schema: pa.Schema, scratch: Path) -> None:
        self._schema, self._path, written = schema, scratch / "rows.arrow", 0
        self.batches: dict[int, list[int]] = defaultdict(list)  # By the period's start.
        with pa.ipc.new_file(str(self._path), schema) as file:
            for table in filter(len, tables):
                starts = table[PERIOD].cast(pa.int64()).to_numpy()
                order = starts.argsort(kind="stable")
                (batch,) = table.take(order).combine_chunks().to_batches()
                found = np.unique(starts[order], return_index=True, return_counts=True)
                for start, first, rows in zip(*(part.tolist() for part in found), strict=True):
                    file.write_batch(batch.slice(first, rows))
                    self.batches[start].append(written)
                    written += 1

    def write(self, start: int, run_id: str, path: Path) -> None:
        """Write one period's rows, if it has any, as a Parquet file."""
        schema = self._schema.append(pa.field(RUN_ID, pa.string()))
        schema = schema.with_metadata({_STAMP: json.dumps({RUN_ID: run_id})})
        texts = [field.name for field in schema if not pa.types.is_floating(field.type)]
        with pq.ParquetWriter(path, schema, use_dictionary=texts) as writer:
            for rows in self._row_groups(start):
                writer.write_table(rows.append_column(RUN_ID, pa.repeat(run_id, len(rows))))

    def _row_groups(self, start: int) -> Iterator[pa.Table]:
        with pa.OSFile(str(self._path)) as source:
            file, waiting = pa.ipc.open_file(source), []
            for number in self.batches.get(start, ()):
                waiting.append(file.get_batch(number))
                if sum(map(len, waiting)) >= _ROW_GROUP:
                    yield pa.Table.from_batches(waiting)
                    waiting = []
            if waiting:
                yield pa.Table.from_batches(waiting)


def _run_of(file: Place) -> str:
    """Return the id of the run that a period's file is from, or nothing if it is not sound."""
    try:
        with file.open() as source:
            return str(json.loads(pq.read_metadata(source).metadata[_STAMP])[RUN_ID])
    except (FileNotFoundError, pa.ArrowInvalid, KeyError, TypeError):
        return ""


def outdated(folder: Place, starts: Iterable[int], run_id: str) -> list[int]:
    """Return the periods that are missing, or come from a run that was made before this one."""
    starts = list(starts)
    holders = for_each(folder, lambda start: _run_of(folder / file_name(start)), starts)
    return [start for start, holder in zip(starts, holders, strict=True) if holder < run_id]


def replace_period(target: Any, content: Path, run_id: str) -> None:
    """Put the file in place in one step, unless a newer run's has come meanwhile.

    On a disk, the caller holds the output's lock, and `content` lies on the same file system.
    """
    if not target.remote:
        flush(content)
        os.makedirs(os.path.dirname(target.url), exist_ok=True)
        content.replace(target.url)
        return
    for _ in range(20):
        version = target.version()
        if (version and _run_of(target) >= run_id) or target.swap(version, content.read_bytes()):
            content.unlink()
            return
    raise TransientError(f"Other runs keep replacing {target}.")
