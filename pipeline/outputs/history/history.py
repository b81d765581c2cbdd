"""Bring the history in line with the published runs.

A run leaves a marker before it is published, and takes it away once its periods are in. So the next
run knows what a killed one left undone. Each period is one file, which is replaced in one step.
"""

import math
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.config import Config
from pipeline.config.schema import EACH_KEY
from pipeline.errors import DataError
from pipeline.outputs.history import periods
from pipeline.outputs.history.terms import Terms
from pipeline.outputs.runs import layout
from pipeline.outputs.runs.drafts import drafts_in
from pipeline.outputs.runs.ranking import started_at
from pipeline.outputs.runs.result import Result
from pipeline.sources.time.clock import bucket_starts, instant_of
from pipeline.storage import Place, place_at
from pipeline.storage.parallel import for_each

_TABLES = {"summary": layout.SUMMARY, "density": layout.DENSITY}
_PENDING, _ENTERED = ".pending", ".entered"
_ROWS_AT_A_TIME = 1 << 20


class History:
    def __init__(self, config: Config) -> None:
        self._output = place_at(config.output.path, config.output.storage_options)
        self._folder = self._output / layout.HISTORY
        self.terms = Terms(self._folder, config)

    def has_entered(self, fingerprint: str) -> bool:
        """Return whether such a run has been entered, even if `keep_runs` has since deleted it."""
        return (self._folder / _ENTERED / fingerprint).exists()

    def knows(self, run: Result) -> bool:
        """Return whether a run was made for this history, and not for one that was moved away."""
        is_pending = (self._folder / _PENDING / run.manifest["run_id"]).exists()
        return is_pending or self.has_entered(run.manifest["fingerprint"])

    def expect(self, run: Result) -> None:
        """Check that a run which is about to be published fits, and leave its marker."""
        tables = {name: table for name, table in _TABLES.items() if run.parts(table)}
        paths = {name: run.path / run.parts(table)[0] for name, table in tables.items()}
        self.terms.settle({name: pq.read_schema(path) for name, path in paths.items()})
        stored = self.terms.schemas()["summary"]
        for key in run.manifest["groups"]["keys"]:
            kind = stored.field(key).type
            if not _survives(values := run.summary[key], kind):
                raise self.terms.misfit(f"its key {key!r} is of type {kind}, not {values.type}")
        (self._folder / _PENDING / run.manifest["run_id"]).write(b"")

    def update(self, run: Result, scratch: Path) -> None:
        """Enter this run and any that are pending. On a disk, hold the output's lock for it."""
        pending = [name for name in (self._folder / _PENDING).names() if not name.startswith(".")]
        # In this order: a run that drops its draft has been published already, if it will be.
        under_way = drafts_in(self._output)
        for run_id in sorted({*pending, run.manifest["run_id"]}, reverse=True):
            place = self._output / layout.RUNS / run_id
            try:
                self._enter(Result(place), scratch)
            except (DataError, FileNotFoundError):
                is_published = (place / layout.MANIFEST).exists()
                if is_published and run_id == run.manifest["run_id"]:
                    raise
                if is_published or run_id in under_way:  # The next run will try it again.
                    continue
            (self._folder / _PENDING / run_id).remove()

    def _enter(self, run: Result, scratch: Path) -> None:
        starts = set(run.summary[periods.PERIOD].cast(pa.int64()).unique().to_pylist())
        covered = _covered(run, starts)
        for name, schema in self.terms.schemas().items():
            folder = self._folder / name
            # A period whose rows have all gone since is emptied.
            wanted = (start for start in starts | periods.starts_in(folder) if start in covered)
            if outdated := periods.outdated(folder, sorted(wanted), run.manifest["run_id"]):
                with tempfile.TemporaryDirectory(dir=scratch) as own:
                    rows = periods.ByPeriod(_rows(run, _TABLES[name], schema), schema, Path(own))
                    _replace(folder, outdated, rows, run.manifest["run_id"], Path(own))
        (self._folder / _ENTERED / run.manifest["fingerprint"]).write(b"")


def _survives(keys: pa.ChunkedArray, kind: pa.DataType) -> bool:
    """Return whether keys can take another type, and stay what they are."""
    try:
        return bool(keys.cast(kind).cast(keys.type).equals(keys))
    except pa.ArrowException:
        return False


def _replace(
    folder: Place, starts: list[int], rows: periods.ByPeriod, run_id: str, scratch: Path
) -> None:
    def replace(start: int) -> None:
        name = periods.file_name(start)
        rows.write(start, run_id, scratch / name)
        periods.replace_period(folder / name, scratch / name, run_id)

    for_each(folder, replace, starts)


def _covered(run: Result, starts: set[int]) -> range:
    """Return the times at which the periods start that the run has seen all of."""
    if not (window := run.manifest["window"]):  # Older rows may have left the input for good.
        return range(min(starts), max(starts) + 1)
    first, end = (instant_of(datetime.fromisoformat(window[k]), "UTC") for k in ("start", "as_of"))
    if run.standing.is_premature:
        time, now = run.manifest["config"]["input"]["time"], started_at(run.manifest["run_id"])
        found, _ = bucket_starts(
            np.array([instant_of(now, "UTC")]), time["bucket"], time["timezone"]
        )
        end = int(found[0])
    return range(first, end)


def _rows(run: Result, table: str, schema: pa.Schema) -> Iterator[pa.Table]:
    for part in run.parts(table):
        with (run.place / part).open() as source, pq.ParquetFile(source) as file:
            for batch in file.iter_batches(_ROWS_AT_A_TIME):
                rows = _conformed(pa.Table.from_batches([batch]), schema)
                yield _with_tidy_centres(rows, run) if table == layout.DENSITY else rows


def _conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give the rows the history's columns. One that this run lacks is null."""
    columns = [rows[n] if n in rows.column_names else pa.nulls(len(rows)) for n in schema.names]
    return pa.table(columns, names=schema.names).cast(schema)


def _with_tidy_centres(rows: pa.Table, run: Result) -> pa.Table:
    """Round the centres, whose last digits follow the bounds, so that periods can be joined."""
    grids = [part.manifest["grid"] for part in run.each.values() or [run]]
    which = pc.index_in(rows[EACH_KEY], pa.array(list(run.each))).to_numpy() if run.each else 0
    for axis, name in enumerate(grids[0]["axes"]):
        digits = [6 - math.floor(math.log10(1.01 * grid["cell"][axis])) for grid in grids]
        scale = 10.0 ** np.array(digits)[which]
        centres = pa.array(np.rint(rows[name].to_numpy() * scale) / scale + 0.0)
        rows = rows.set_column(rows.column_names.index(name), rows.field(name), centres)
    return rows
