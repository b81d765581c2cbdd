"""`verify`: is a run still what it was, and was it right?"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config import Cluster, load_config
from pipeline.config.translation import job_settings
from pipeline.engine.inputs import Inputs, Opened
from pipeline.engine.task_runner import open_runner
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.estimators import spot_checks
from pipeline.kde.estimators.estimation import fit_rows
from pipeline.kde.settings import GridSettings
from pipeline.outputs.finished import Estimates
from pipeline.outputs.runs.layout import DENSITY
from pipeline.outputs.runs.result import Result, load_run
from pipeline.progress import Progress
from pipeline.sources.time.clock import Window, instant_of

_NAMED = 10


def verify(path: str, progress: Progress) -> str:
    """Raises `DataError` with whatever is wrong."""
    result = load_run(path)
    manifest = result.manifest
    config = load_config(manifest["config"])
    window = None
    if recorded := manifest.get("window"):
        window = Window(
            *(instant_of(datetime.fromisoformat(recorded[k]), "UTC") for k in ("start", "as_of"))
        )
    problems = [f"{name} is missing, or not as it was written." for name in result.damaged()]
    entries = manifest["inputs"] + (manifest["score"]["inputs"] if manifest["score"] else [])
    lines = [
        f"Run           {result.path}",
        f"Checksums     {len(manifest['checksums']):,} file(s) match",
    ]
    try:
        inputs = Inputs.listed(config, window)
        problems += _changed(entries, {file.path: file.fingerprint() for file in inputs.files})
    except DataError as error:
        problems.append(str(error))
    if not problems:
        own = {entry["path"] for entry in manifest["inputs"]}
        files = [file for file in inputs.table.files if file.path in own]
        added = len(inputs.table.files) - len(files)
        unversioned = any(not file.entry.version for file in files)
        state = "of the same size; their store gives no version" if unversioned else "unchanged"
        lines.append(
            f"Inputs        {len(own):,} file(s) {state}" + f"; {added:,} added since" * bool(added)
        )
        if result.parts(DENSITY):
            inputs = replace(inputs, table=replace(inputs.table, files=files))
            with open_runner(Cluster(), progress, config.input.path) as runner:
                lines.append(_check_cells(result, inputs.open(runner)))
    if problems:
        more = [f"And {len(problems) - _NAMED:,} more."] * (len(problems) > _NAMED)
        raise DataError("\n  ".join([f"{result.path} fails:", *problems[:_NAMED], *more]))
    return "\n".join(lines)


def _changed(entries: list[dict[str, Any]], now: dict[str, dict[str, object]]) -> Iterator[str]:
    for path, entry in {entry["path"]: entry for entry in entries}.items():
        if path not in now:
            yield f"The input {path} is gone."
        elif any(entry.get(key, value) != value for key, value in now[path].items()):
            yield f"The input {path} has changed, or was touched, since the run."


def _some_cells(result: Result) -> tuple[Ints, Ints, Floats]:
    """Of a table in parts: the peak and a typical cell of a few, as estimate, cell and value."""
    parts, rows = result.parts(DENSITY), []
    for table in filter(len, map(result.read_part, parts[:: len(parts) // 6 + 1])):
        order = np.argsort(table[-1].to_numpy())
        rows.append(table.take(order[[-1, len(order) * 9 // 10]]))
    if not rows:
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    estimates, *places = result.cells_of(table := pa.concat_tables(rows))
    return estimates, np.ravel_multi_index(places, result.grid.size), table[-1].to_numpy()


def _check_cells(result: Result, opened: Opened) -> str:
    """Every cell against a second run, with the recorded bandwidths; some against direct sums."""
    grid, recorded = result.grid, result.manifest["grid"]
    cells = GridSettings(grid.bounds, grid.size, value=recorded["value"])
    settings = replace(job_settings(opened.config), grid=cells, statistics=False, described=False)
    fit, _ = fit_rows(opened.scanner, settings)
    published = Estimates(opened.config, opened.dataset, fit).published
    summary, count = result.summary, result.manifest["groups"]["count"]
    if count != len(published) or fit.moments.rows.sum() != result.manifest["rows"]["used"]:
        raise DataError(f"{result.path} fails: its rows or groups are not those of its inputs.")
    bandwidths = summary["bandwidth"].to_numpy().reshape(count, -1)
    fit = spot_checks.with_bandwidths(fit, published, bandwidths)
    if fit.tiled:
        fault, checked = spot_checks.fault_among(
            fit, opened.scanner, published, *_some_cells(result)
        )
        verdict = f"{checked} agree with direct sums over every row"
    else:
        fault, checked = spot_checks.first_fault(
            fit, opened.scanner, published, result.grid_values()
        )
        sums = f", and {checked} with direct sums over every row" * bool(checked)
        verdict = f"all {grid.cells * count:,} agree with a second run{sums}"
    if fault is None:
        return f"Cells         {verdict}"
    row = summary.slice(fault.estimate * len(grid.size), 1).to_pylist()[0]
    where = {key: row[key] for key in result.manifest["groups"]["keys"]}
    where |= {
        name: float(grid.coordinates(k)[at])
        for k, (name, at) in enumerate(zip(recorded["axes"], fault.cell, strict=True))
    }
    place = ", ".join(f"{key} = {value}" for key, value in where.items())
    raise DataError(
        f"{result.path} fails: the cell at {place} holds {fault.found:.9g} in {DENSITY}, but the "
        f"rows give {np.float64(fault.expected):.9g}."
    )
