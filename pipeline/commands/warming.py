"""Compile the loops that jobs will need, by running jobs like them on made-up rows."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from pipeline.config import Cluster, Config, load_config
from pipeline.config.translation import job_settings
from pipeline.engine.inputs import Inputs
from pipeline.engine.task_runner import open_runner
from pipeline.errors import ConfigError, PipelineError
from pipeline.job import run_job
from pipeline.kde.compiled.cache import cache_folders, portable_targets
from pipeline.kde.estimators.estimation import fit_rows
from pipeline.kde.summation.rehearsal import rehearse
from pipeline.progress import Progress, Silence

_SPHERE = {"lon": "x0", "lat": "x1"}
_COMMON = [
    {"input": space | weight | {"group_by": ["key"]}, "estimate": {"kernel": kernel}}
    for space in ({"columns": ["x0"]}, {"columns": ["x0", "x1"]}, _SPHERE)
    for kernel in ("gaussian", "quartic")
    for weight in ({}, {"weight": "weight"})
]
_DEGREES_OF_MAPS = (0.05, 4.0, 30.0)  # Short and long arcs take different loops.


def warm(paths: Sequence[str], progress: Progress) -> str:
    """Compile for each level of x86-64 that this processor has, or else for the processor."""
    wanted = (job for path in paths for job in _like(load_config(path)))
    jobs = list({repr(job): job for job in wanted}.values()) or _COMMON
    if portable_targets() and "NUMBA_CPU_NAME" not in os.environ:
        for cpu, features in portable_targets():  # Numba reads its target once, at import.
            progress.log(f"Compiling for {cpu}")
            target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
            command = [sys.executable, "-m", "pipeline", "warm", "--", *paths]
            if subprocess.run(
                command, env=os.environ | target, stdout=subprocess.DEVNULL
            ).returncode:
                raise PipelineError(f"Compiling for {cpu} failed.")
    else:
        with progress.step("Compiling", len(jobs)) as advance:
            for job in jobs:
                with tempfile.TemporaryDirectory() as scratch:
                    _exercise(job, Path(scratch))
                advance()
    if not (folders := [str(folder) for folder in cache_folders() if folder.is_dir()]):
        raise PipelineError("No folder for compiled loops can be written. Set NUMBA_CACHE_DIR.")
    return f"The compiled loops are in {' and '.join(folders)}."


def _like(config: Config) -> Iterator[dict[str, Any]]:
    """Yield jobs with the same features, but with nothing that depends on the real rows."""
    if config.input.each:
        yield from itertools.chain.from_iterable(map(_like, config.by_column().values()))
        return
    source, estimate = config.input, config.estimate
    shared: dict[str, Any] = {"group_by": ["key"] if source.group_by else []}
    if source.weight:
        shared |= {"weight": "weight", "weight_kind": source.weight_kind}
    if source.time:
        shared["time"] = {
            "column": "time",
            "bucket": source.time.bucket,
            "timezone": source.time.timezone,
        }
    settings = estimate.model_dump(mode="json", exclude_defaults=True, exclude={"bandwidth"})
    if isinstance(bandwidth := estimate.bandwidth, str):
        settings |= {"bandwidth": bandwidth} if estimate.method == "kde" else {}
    elif isinstance(bandwidth, list) and isinstance(bandwidth[0], list):
        settings["covariance"] = "full"
    job = {"estimate": settings, "incremental": config.incremental}
    job |= {"score": {"leave_one_out": config.score.leave_one_out}} if config.score else {}
    job |= {"sample": {"rows": 10}} if config.sample else {}
    job["polygons"] = {"region": bool(source.region), "zones": bool(config.output.zones)}
    if source.geometry:  # Only the files say whether it is on the sphere.
        flat = {"geometry": "point", "crs": "EPSG:3857"}
        spaces: list[dict[str, Any]] = [flat, {"geometry": "point", "crs": "EPSG:4326"}]
    else:
        spaces = [
            _SPHERE
            if source.sphere
            else {"columns": [f"x{k}" for k in range(len(source.coordinates))], "crs": source.crs}
        ]
    yield from (job | {"input": space | shared} for space in spaces)


def _exercise(job: dict[str, Any], scratch: Path) -> None:
    """Run a job on tables of the sizes and shapes that lead to different loops."""
    job = dict(job)
    source, polygons = job["input"], job.pop("polygons", {})
    axes, sphere = (
        len(source.get("columns", "xy")),
        "lon" in source or source.get("crs") == "EPSG:4326",
    )
    numbers = itertools.count()

    def config_for(
        rows: int, degrees: float = 4.0, suffix: str = "parquet", **changes: Any
    ) -> Config:
        path = scratch / f"{next(numbers)}.{suffix}"
        table = _made_up(
            job["estimate"], axes, rows, degrees, changes.pop("groups", 1), changes.pop("gap", 0)
        )
        if suffix == "csv":
            pyarrow.csv.write_csv(table.drop_columns("point"), path)
        else:
            pq.write_table(table, path)
        formats = ["parquet", "png"] if rows < 1000 and axes <= 3 else ["parquet"]
        grid = {"size": 48 if axes < 3 else 12} if axes <= 3 else False
        output = {"path": str(path.with_suffix("")), "formats": formats, "statistics": True}
        wanted = source | {"path": str(path)} | changes.pop("input", {})
        if any(polygons.values()):
            outline = _outline(table, source.get("crs"), path.with_suffix(".geojson"))
            wanted |= {"region": outline} if polygons["region"] else {}
            output |= {"zones": {"path": outline, "key": "name"}} if polygons["zones"] else {}
        return load_config(job | {"input": wanted, "grid": grid, "output": output} | changes)

    # A combination that the product refuses needs no loops.
    with contextlib.suppress(ConfigError):
        run_job(config_for(500), Silence())
        run_job(config_for(5000 if job.get("score") else 600_000), Silence())
        run_job(config_for(30_000, groups=400, input={"group_by": ["key"]}), Silence())
        if "geometry" not in source:
            run_job(config_for(500, suffix="csv"), Silence())
        if job.get("score") and axes <= 3:
            run_job(config_for(100_000), Silence())
        if axes <= 3:
            run_job(config_for(3000, 0.01, gap=3000, grid={}), Silence())  # It takes tiles.
        for degrees in (_DEGREES_OF_MAPS if sphere else [4.0]) if axes <= 3 else []:
            _rehearse_methods(config_for(5000, degrees, input={"group_by": [], "time": None}))


def _rehearse_methods(config: Config) -> None:
    with open_runner(Cluster(), Silence()) as runner:
        opened = Inputs.listed(config, None).open(runner)
        fit, _ = fit_rows(opened.scanner, job_settings(opened.config))
        points = next(opened.dataset.read(opened.dataset.blocks, Counter()))
        for problem in fit.problems[:1]:
            rehearse(problem, points)


def _outline(table: pa.Table, crs: str | None, path: Path) -> str:
    """Write a polygon that holds most of the rows, and return its path."""
    (west, east), (south, north) = (np.nanquantile(table[x], [0.01, 0.8]) for x in ("x0", "x1"))
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    shape = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "properties": {"name": "all"}, "geometry": shape}
    system = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature], **system}))
    return str(path)


def _made_up(
    estimate: dict[str, Any], axes: int, rows: int, degrees: float, groups: int, gap: float
) -> pa.Table:
    """Return rows in every column's domain. A `gap`, in deviations, sets some far from the rest."""
    rng = np.random.default_rng(0)
    places = (
        (5 + rng.normal(size=(axes, rows)).clip(-4, 4) + gap * (np.arange(rows) % 8 == 0))
        * degrees
        / 4
    )
    limits = estimate.get("support") or [[None, None]]
    for values, (low, high) in zip(places, itertools.cycle(limits)):
        if low is not None or high is not None:
            low = high - (abs(high) or 1) if low is None else low
            values[:] = low + values / values.max() * (values.max() if high is None else high - low)
    points = np.zeros(rows, [("order", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
    points["order"], points["kind"], points["x"], points["y"] = 1, 1, places[0], places[-1]
    wkb = pa.FixedSizeBinaryArray.from_buffers(pa.binary(21), rows, [None, pa.py_buffer(points)])
    missing = np.arange(rows) == 1
    columns = {f"x{k}": pa.array(values, mask=missing) for k, values in enumerate(places)}
    columns["key"] = pa.array(rng.integers(groups, size=rows)).cast(pa.string())
    columns["time"] = pa.array(np.datetime64("2026-01-05T12", "s") + rng.integers(1500, size=rows))
    return pa.table(columns | {"weight": 1 + rng.random(rows), "point": wkb.cast(pa.binary())})
