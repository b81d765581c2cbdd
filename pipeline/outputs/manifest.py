"""manifest.json: what a run read, chose and wrote."""

import hashlib
import platform
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pipeline import __version__
from pipeline.kde.estimation import GridValues
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import FORMAT_VERSION
from pipeline.sources.parquet import Partition


def describe_run(
    run: FinishedRun, run_id: str, folder: Path, seconds_writing: float
) -> dict[str, Any]:
    """The manifest of a folder that holds all of the run's other files."""
    dataset, config, on_grid = run.dataset, run.config, run.on_grid
    timings = {**run.timings, "publish": seconds_writing}
    return {
        "format_version": FORMAT_VERSION,
        "run_id": run_id,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "config": config.model_dump(mode="json"),
        "inputs": fingerprints(dataset.partitions),
        "files_read": sum(
            p.rows > 0 and dataset.reader.has_all_columns(p) for p in dataset.partitions
        ),
        "rows": {
            "read": dataset.rows,
            "used": int(run.census.rows.sum()),
            "dropped": dict(sorted(run.dropped.items())),
        },
        "groups": {"keys": config.key_names, "count": len(run.groups)},
        "grid": on_grid and _describe_grid(run, on_grid),
        "method": {
            "kernel": config.estimate.kernel,
            "tolerance": config.estimate.tolerance,
            "scans": run.scans,
            "parts": [part.describe() for part in on_grid.plan.parts] if on_grid else [],
            "reason": on_grid and on_grid.plan.reason,
        },
        "score": run.scoring,
        "versions": _versions(),
        "timings": {name: round(seconds, 4) for name, seconds in timings.items()},
        "warnings": list(_warnings(run)),
        "checksums": {
            path.relative_to(folder).as_posix(): _checksum(path)
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        },
    }


def fingerprints(partitions: Sequence[Partition]) -> list[dict[str, object]]:
    return [
        {
            "path": p.file.path,
            "size": p.file.size,
            "modified_ns": p.file.modified_ns,
            "rows": p.rows,
        }
        for p in partitions
    ]


def _describe_grid(run: FinishedRun, on_grid: GridValues) -> dict[str, object]:
    grid = on_grid.model.grid
    return {
        "axes": run.config.axis_names,
        "sphere": grid.sphere,
        "bounds": [list(pair) for pair in grid.bounds],
        "size": list(grid.size),
        "cell": grid.cell.tolist(),
        "value": "mean" if on_grid.model.cell_means else "center",
        "quantity": run.config.estimate.quantity,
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
    if ignored := run.dataset.listing.ignored:
        yield f"Skipped {len(ignored):,} file(s) that are not Parquet, such as {ignored[0]}."
    if borrowers := int(run.fit.borrowed.any(axis=1).sum()):
        yield (
            f"{borrowers:,} group(s) are too small or too constant for the rule, and took the "
            "bandwidth of all groups together."
        )
    if not (run.on_grid and run.config.grid):
        return
    mass, model = run.on_grid.mass_in_grid[run.groups], run.on_grid.model
    if not model.cell_means and abs(mass - 1).max() > 0.01 and model.centres_misstate_mass():
        yield "Cells are too wide for centre values to add up to the mass; cell means would."
    elif mass.min() < (0.99 if model.cell_means or model.kernel.is_gaussian else 0.97):
        whose = "the mass" if len(mass) == 1 else "one group's mass"
        remedy = "widen grid.bounds" if run.config.grid.bounds else "give grid.bounds"
        yield f"{1 - mass.min():.1%} of {whose} lies outside the grid. To cover more, {remedy}."
