"""manifest.json: what a run read, chose and wrote."""

import hashlib
import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pipeline import __version__
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import FORMAT_VERSION


def describe_run(
    run: FinishedRun, run_id: str, folder: Path, seconds_writing: float
) -> dict[str, Any]:
    """The manifest of a folder that holds all of the run's other files."""
    reading, grid, model = run.reading, run.grid, run.estimate.fit.model
    return {
        "format_version": FORMAT_VERSION,
        "run_id": run_id,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "config": run.config.model_dump(mode="json"),
        "inputs": [
            {
                "path": p.file.path,
                "size": p.file.size,
                "modified_ns": p.file.modified_ns,
                "rows": sum(p.row_groups),
            }
            for p in reading.partitions
        ],
        "files_read": sum(bool(sum(p.row_groups)) and not p.available for p in reading.partitions),
        "rows": {
            "read": reading.rows,
            "used": int(run.census.rows.sum()),
            "dropped": dict(sorted(reading.dropped.items())),
        },
        "groups": {"keys": run.config.key_names, "count": len(run.groups)},
        "grid": {
            "axes": run.config.axis_names,
            "sphere": grid.sphere,
            "bounds": [list(pair) for pair in grid.bounds],
            "size": list(grid.size),
            "cell": grid.cell.tolist(),
            "value": "mean" if model.cell_means else "center",
            "quantity": run.config.estimate.quantity,
        },
        "method": {
            "kernel": run.config.estimate.kernel,
            "tolerance": model.tolerance,
            "scans": reading.scans,
            "parts": [part.describe() for part in run.estimate.plan.parts],
        },
        "versions": _versions(),
        "timings": {
            name: round(seconds, 4)
            for name, seconds in {**run.timings, "publish": seconds_writing}.items()
        },
        "warnings": list(_warnings(run)),
        "checksums": {
            path.relative_to(folder).as_posix(): _checksum(path)
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        },
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {
        name: metadata.version(name) for name in ("numpy", "scipy", "numba", "pyarrow", "dask")
    }
    return {"kde-pipeline": __version__, "python": platform.python_version(), **libraries}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _warnings(run: FinishedRun) -> Iterator[str]:
    estimate, config = run.estimate, run.config
    if ignored := run.reading.ignored_files:
        yield f"{len(ignored):,} input file(s) are not Parquet and were skipped, such as {ignored[0]}."
    if borrowers := int(estimate.fit.borrowed.any(axis=1).sum()):
        yield (
            f"{borrowers:,} group(s) are too small or too constant for the rule, and took the "
            "bandwidth of all groups together."
        )
    mass, model = estimate.mass_in_grid[run.groups], estimate.fit.model
    if config.grid.value == "center" and model.centres_misstate_mass():
        yield "Cells are too wide for centre values to add up to the mass. Set grid.value to mean."
    elif mass.min() < 0.99:
        whose = "the mass" if len(mass) == 1 else "one group's mass"
        remedy = (
            "Widen grid.bounds to see more."
            if config.grid.bounds
            else "To cover more, give grid.bounds or a larger grid.cell."
        )
        yield f"{1 - mass.min():.1%} of {whose} lies outside the grid. {remedy}"
