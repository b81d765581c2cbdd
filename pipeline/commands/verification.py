"""Check for `verify` that a run is still what it was, and that it was right."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pipeline.config import Cluster
from pipeline.config.loading import load_recorded
from pipeline.config.translation import job_settings
from pipeline.engine.inputs import Inputs, Opened
from pipeline.engine.task_runner import TaskRunner, open_runner
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.estimators import spot_checks
from pipeline.kde.estimators.estimation import evaluate, fit_rows
from pipeline.kde.fields.field import Field
from pipeline.kde.fit import Fit
from pipeline.kde.settings import GridSettings
from pipeline.outputs.finished import Estimates
from pipeline.outputs.formats.zone_table import zone_table
from pipeline.outputs.runs.layout import DENSITY, ZONES
from pipeline.outputs.runs.result import Result, load_run
from pipeline.outputs.text.wording import labelled_lines
from pipeline.progress import Progress
from pipeline.sources.time.clock import Window, instant_of

if TYPE_CHECKING:
    from pipeline.sources.polygons.zones import Zones

_NAMED = 10


def verify(path: str, progress: Progress) -> str:
    """Return a report of the checks, or raise `DataError` with whatever is wrong."""
    result = load_run(path)
    manifest = result.manifest
    config = load_recorded(manifest["config"], manifest.get("has_variables", False))
    if table := manifest.get("table"):  # The table may have moved on since.
        source = config.input.model_copy(update={"version": table["version"]})
        config = config.model_copy(update={"input": source})
    window = None
    if recorded := manifest.get("window"):
        ends = (datetime.fromisoformat(recorded[key]) for key in ("start", "as_of"))
        window = Window(*(instant_of(end, "UTC") for end in ends))
    problems = [f"{name} is missing, or not as it was written." for name in result.damaged()]
    entries = manifest["inputs"] + (manifest["score"]["inputs"] if manifest["score"] else [])
    lines = {"Run": str(result.path), "Checksums": f"{len(manifest['checksums']):,} file(s) match"}
    try:
        inputs = Inputs.listed(config, window)
        problems += _changed(entries, {file.path: file.fingerprint() for file in inputs.files})
        for name, checksum in manifest.get("polygons", {}).items():
            if inputs.polygons.checksums[name] != checksum:
                problems.append(f"The file of the {name} has changed since the run.")
    except DataError as error:
        problems.append(config.variables.scrubbed(str(error)))
    if not problems:
        paths = {entry["path"] for entry in manifest["inputs"]}
        files = [file for file in inputs.table.files if file.path in paths]
        added = len(inputs.table.files) - len(files)
        unversioned = any(not file.entry.version for file in files)
        state = "of the same size; their store gives no version" if unversioned else "unchanged"
        since = f"; {added:,} added since" if added else ""
        lines["Inputs"] = f"{len(paths):,} file(s) {state}{since}"
        if result.parts(DENSITY):
            inputs = replace(inputs, table=replace(inputs.table, files=files))
            with open_runner(Cluster(), progress, config.input.locations) as runner:
                lines["Cells"] = _check_all_cells(result, inputs, runner)
    if problems:
        more = [f"And {len(problems) - _NAMED:,} more."] if len(problems) > _NAMED else []
        raise DataError("\n  ".join([f"{result.path} fails:", *problems[:_NAMED], *more]))
    return labelled_lines(lines.items())


def _changed(entries: list[dict[str, Any]], now: dict[str, dict[str, object]]) -> Iterator[str]:
    for path, entry in {entry["path"]: entry for entry in entries}.items():
        if path not in now:
            yield f"The input {path} is gone."
        elif any(entry.get(key, value) != value for key, value in now[path].items()):
            yield f"The input {path} has changed, or was touched, since the run."


def _some_cells(result: Result) -> tuple[Ints, Ints, Floats]:
    """Return the estimate, cell and value of the peak and a typical cell of a few table files."""
    parts, rows = result.parts(DENSITY), []
    for table in filter(len, map(result.read_part, parts[:: len(parts) // 6 + 1])):
        order = np.argsort(table[-1].to_numpy())
        rows.append(table.take(order[[-1, len(order) * 9 // 10]]))
    if not rows:
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    estimates, *places = result.cells_of(table := pa.concat_tables(rows))
    return estimates, np.ravel_multi_index(places, result.grid.size), table[-1].to_numpy()


def _check_zones(result: Result, zones: "Zones", fit: Fit, again: Field) -> None:
    stored, expected = result.zones["mass"].to_numpy(), zone_table(again, {}, zones, "zone")
    allowed = 100 * fit.settings.tolerance + 1e-6  # The tolerance is of the peak, not of the mass.
    if len(stored) != len(expected) or np.abs(stored - expected["mass"]).max() > allowed:
        raise DataError(f"{result.path} fails: the masses in {ZONES} are not those of its grid.")


def _check_all_cells(result: Result, inputs: Inputs, runner: TaskRunner) -> str:
    if not result.each:
        return _check_cells(result, inputs.open(runner))
    columns = {column.config.axis_names[0]: column for column in inputs.by_column(runner).values()}
    verdicts = (
        f"{name}: {_check_cells(part, columns[name].open(runner))}"
        for name, part in result.each.items()
    )
    return f"\n{'':14}".join(verdicts)


def _check_cells(result: Result, opened: Opened) -> str:
    """Check all cells by a second run at the recorded bandwidths, and some by direct sums."""
    grid, recorded = result.grid, result.manifest["grid"]
    cells = GridSettings(grid.bounds, grid.size, value=recorded["value"])
    settings = replace(
        job_settings(opened.config), grid=cells, statistics=False, described=False, quantiles=()
    )
    fit, _ = fit_rows(opened.scanner, settings)
    published = Estimates(opened.config, opened.dataset, fit).published
    summary, count = result.summary, result.manifest["groups"]["count"]
    if count != len(published) or fit.moments.rows.sum() != result.manifest["rows"]["used"]:
        raise DataError(f"{result.path} fails: its rows or groups are not those of its inputs.")
    bandwidths = summary["bandwidth"].to_numpy().reshape(count, -1)
    fit = spot_checks.with_bandwidths(fit, published, bandwidths)
    if fit.tiled:
        chosen = _some_cells(result)
        fault, checked = spot_checks.fault_among(fit, opened.scanner, published, *chosen)
        verdict = f"{checked} agree with direct sums over every row"
    else:
        values, again = result.grid_values(), evaluate(fit, opened.scanner)
        fault, checked = spot_checks.first_fault(fit, opened.scanner, published, values, again)
        sums = f", and {checked} with direct sums over every row" if checked else ""
        verdict = f"all {grid.cells * count:,} agree with a second run{sums}"
        if fault is None and opened.polygons.zones:
            _check_zones(result, opened.polygons.zones, fit, again)
            verdict += ", as do the zones"
    if fault is None:
        return verdict
    row = summary.slice(fault.estimate * len(grid.size), 1).to_pylist()[0]
    where = {key: row[key] for key in result.manifest["groups"]["keys"]}
    for axis, name in enumerate(recorded["axes"]):
        where[name] = float(grid.coordinates(axis)[fault.cell[axis]])
    place = ", ".join(f"{key} = {value}" for key, value in where.items())
    raise DataError(
        f"{result.path} fails: the cell at {place} holds {fault.stored:.9g} in {DENSITY}, but the "
        f"rows give {np.float64(fault.expected):.9g}."
    )
