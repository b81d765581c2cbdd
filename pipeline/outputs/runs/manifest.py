"""Record in manifest.json what a run read, chose and wrote."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pipeline import __version__
from pipeline.kde.fields.field import Field
from pipeline.kde.fit import Fit
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.formats.parquet import is_sparse
from pipeline.outputs.runs.layout import FORMAT_VERSION
from pipeline.outputs.runs.result import checksum
from pipeline.outputs.text.hints import hints
from pipeline.outputs.text.run_warnings import warnings
from pipeline.sources.partition import Partition
from pipeline.storage import Place


def describe_run(
    facts: dict[str, Any], run_id: str, fingerprint: str, folder: Path, seconds_writing: float
) -> dict[str, Any]:
    """Return the manifest of a folder that holds all of the run's other files."""
    names = set(Place(str(folder)).files()) - set(facts["checksums"])
    checksums = {name: checksum(Place(str(folder / name))) for name in names}
    timings = {**facts["timings"], "publish": seconds_writing}
    return {
        "format_version": FORMAT_VERSION,
        "run_id": run_id,
        "fingerprint": fingerprint,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **facts,
        "timings": {name: round(seconds, 4) for name, seconds in timings.items()},
        "checksums": dict(sorted((checksums | facts["checksums"]).items())),
    }


def describe_estimate(run: FinishedRun) -> dict[str, Any]:
    """Return what a manifest says of an estimate, and the checksums that workers have taken."""
    dataset, config, field = run.dataset, run.config, run.field
    transform, window = run.fit.statistics.transform, dataset.reader.selection.window
    return {
        "config": config.recorded(),
        "has_variables": bool(config.variables.written),
        "inputs": fingerprints(dataset.partitions),
        "table": version.describe() if (version := dataset.table.version) else None,
        "polygons": run.polygons.checksums,
        "files_read": run.reading.files,
        "window": window and window.describe(dataset.reader.selection.zone),
        "rows": {
            "read": dataset.rows,
            "used": int(run.fit.moments.rows.sum()),
            "dropped": dict(sorted(run.reading.dropped.items())),
        },
        "sphere": config.input.sphere,
        "groups": {"keys": config.key_names, "count": len(run.published)},
        "grid": field and _describe_grid(run, field),
        "method": {
            "name": config.estimate.method,
            "kernel": config.estimate.kernel if run.fit.smoothings else None,
            "tolerance": config.estimate.tolerance,
            "scans": run.reading.scans,
            "parts": field.methods if field else [],
            "reason": field and field.reason,
        },
        "bandwidth": _describe_bandwidth(run.fit),
        "transform": transform and transform.describe(),
        "score": run.scoring,
        "versions": versions(),
        "timings": run.timings,
        "warnings": list(warnings(run)),
        "hints": list(hints(run)),
        "checksums": dict(run.written),
    }


def fingerprints(partitions: Sequence[Partition]) -> list[dict[str, object]]:
    return [p.file.fingerprint() | {"rows": p.rows} for p in partitions]


def _describe_grid(run: FinishedRun, field: Field) -> dict[str, object]:
    grid = field.grid
    return {
        "axes": run.config.axis_names,
        "sphere": grid.space.geographic,
        "crs": run.config.input.flat_crs,
        "bounds": [list(pair) for pair in grid.bounds],
        "size": list(grid.size),
        "cell": grid.cell.tolist(),
        "value": "mean" if field.cell_means else "center",
        "sparse": is_sparse(run, grid),
        "quantity": run.config.estimate.quantity,
    }


def _describe_bandwidth(fit: Fit) -> dict[str, object]:
    basis = "all rows" if fit.source not in (None, "given", "grid") else None
    described: dict[str, object] = {"from": fit.source, "basis": basis}
    if fit.settings.space.is_map:
        described["unit"] = fit.settings.space.unit
    if sizes := [search.subsample for search in fit.validated.values() if search.subsample]:
        described["basis"] = "a seeded subsample, rescaled"
        described["subsample"] = {"groups": len(sizes), "rows": max(sizes)}
    if fit.validated:
        with_ties = sum(search.ties_left_out for search in fit.validated.values())
        described["groups_with_ties_left_out"] = with_ties
    return described


@cache
def versions() -> dict[str, str]:
    names = "numpy", "scipy", "numba", "pyarrow", "dask"
    libraries = {name: metadata.version(name) for name in names}
    return {"kde-pipeline": __version__, "python": platform.python_version(), **libraries}
