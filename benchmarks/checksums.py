"""Checksums of the outputs of a wide matrix of jobs, to show that a change moved no number.

Run it with `--save FILE` before the change, and with `--compare FILE` after it. The last digits of
a sum depend on the processor, so the checksums hold on one machine and are not kept in git.
"""

import argparse
import hashlib
import itertools
import json
import sys
import tempfile
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pipeline

KERNELS = [
    "gaussian",
    "exponential",
    "tophat",
    "linear",
    "epanechnikov",
    "quartic",
    "triweight",
    "cosine",
    "boxcar",
]
SPACES = {
    "1": {"columns": ["x"]},
    "2": {"columns": ["x", "y"]},
    "3": {"columns": ["x", "y", "z"]},
    "sphere": {"lon": "lon", "lat": "lat"},
}
DAILY = {"column": "t", "bucket": "day", "window": "3d", "timezone": "Europe/Paris"}
SECTIONS = {
    "input": "columns lon lat crs weight weight_kind group_by filter time on_invalid",
    "grid": "bounds size cell value",
    "output": "formats statistics h3_resolution sparse",
}
# These differ from run to run, or are checked in other ways.
VOLATILE = [
    "run_id",
    "fingerprint",
    "finished",
    "config",
    "inputs",
    "versions",
    "timings",
    "checksums",
    "score",
]


def write_table(folder, rows):
    rng = np.random.default_rng(rows)
    g = rng.choice(3, rows, p=[0.7, 0.29, 0.01])
    x, y = rng.lognormal(1, 0.5, rows), rng.normal(size=rows) + 3 * (rng.random(rows) < 0.3)
    columns = {
        "x": x,
        "y": y + x / 3,
        "z": (3 * rng.normal(size=rows)).round(),
        "lon": (rng.normal(175, 6, rows) + 180) % 360 - 180,
        "lat": rng.normal(-30, 4, rows),
        "east": 5e5 + 1e3 * x,
        "north": 5e6 + 1e3 * y,
        "far_lon": rng.normal(0, 0.05, rows) + 70 * g,
        "far_lat": rng.normal(10, 0.05, rows) + 20 * g,
        "zeros": np.where(np.arange(rows) == 7, 1e9, x * (rng.random(rows) < 0.2)),
        "piled": np.where(rng.random(rows) < 0.02, 2147483647, y),
        "tail": rng.standard_cauchy(rows),
        "w": rng.integers(1, 5, rows),
        "g": g,
        "lone": np.arange(rows) == 3,
        "t": [datetime(2026, 1, 1) + timedelta(days=5 * k / rows) for k in range(rows)],
    }
    (folder / str(rows)).mkdir()
    for part, first in enumerate(range(0, rows, rows // 4)):
        pq.write_table(
            pa.table(columns)[first : first + rows // 4], folder / f"{rows}/{part}.parquet"
        )


def jobs():
    """Yield the rows and the options of each job."""
    for (name, space), kernel, rows in itertools.product(SPACES.items(), KERNELS, (400, 40_000)):
        if (name, kernel) != ("sphere", "boxcar"):
            size = {"1": 300, "2": 60, "3": 12, "sphere": 40}[name]
            yield rows, space | {"kernel": kernel, "size": size, "value": "center"}
            if rows == 400 or name in "12":
                yield rows, space | {"kernel": kernel, "size": size // 2, "value": "mean"}
            if rows == 400:
                yield rows, space | {"kernel": kernel, "grid": False, "score": {}, "sample": {}}
    for (name, space), rows in itertools.product(SPACES.items(), (400, 600_000)):
        given = {"bandwidth": "80km" if name == "sphere" else 0.3}
        bounds = [[160, -170], [-40, -20]] if name == "sphere" else [[-3, 9]] * int(name)
        features = [
            {"formats": ["parquet", "png", "report", "zarr"]},
            {"group_by": ["g"], "weight": "w", "quantity": "intensity"},
            {"group_by": ["lone"], "weight": "w", "weight_kind": "count", "size": 20},
            {"group_by": ["g"], "shared_bandwidth": True, "adjust": [1, 2], "size": 20},
            {"incremental": True, "group_by": ["g", "lone"], "size": 20},
            {"incremental": True, "time": DAILY, "filter": ["w", ">", 1], "size": 20},
            {"method": "histogram", "group_by": ["g"], "formats": ["parquet", "png"]},
            {"method": "histogram", "bounds": bounds, "size": 9, "incremental": True},
            {"method": "knn", "size": 6, "score": {} if rows == 400 else None},
            given,
            given | {"bounds": bounds, "statistics": True},
            given | {"bounds": bounds, "size": 30, "tolerance": 1e-7},
        ]
        if rows == 400 or name == "1":
            features += [{"bandwidth": "cv", "size": 20, "group_by": ["g"]}]
            features += [{"score": {"leave_one_out": True}, "grid": False}]
        yield from ((rows, space | options) for options in features)
    for transform, rows in itertools.product(
        ("log", "sqrt", "boxcox", "student_t"), (400, 600_000)
    ):
        yield rows, SPACES["1"] | {"transform": transform, "group_by": ["g"], "sample": {}}
        yield rows, SPACES["2"] | {"transform": [transform, None], "incremental": True, "size": 40}
    slanted, far = SPACES["2"] | {"covariance": "full"}, {"lon": "far_lon", "lat": "far_lat"}
    maps = ["parquet", "png", "report", "zarr", "cog", "contours", "h3"]
    for rows in (400, 40_000, 600_000):
        yield rows, SPACES["1"] | {"bandwidth": "sheather_jones", "support": [0, None]}
        yield rows, slanted | {"group_by": ["g"]}
        yield rows, slanted | {"incremental": True, "transform": ["log", None], "size": 50}
        yield rows, SPACES["2"] | {"product": True, "kernel": "quartic", "covariance": "isotropic"}
        yield rows, SPACES["sphere"] | {"bandwidth": "5000km", "size": 40}
        yield rows, far | {"group_by": ["g"], "formats": ["parquet", "png", "contours"]}
        for column, incremental in itertools.product(
            ("zeros", "piled", "tail", "z"), (False, True)
        ):
            yield rows, {"columns": [column], "incremental": incremental}
    yield 40_000, SPACES["1"] | {"support": [0, None], "score": {"leave_one_out": True}}
    for kernel, size in itertools.product(("exponential", "tophat", "epanechnikov"), (100, 500)):
        options = {"kernel": kernel, "size": size, "value": "center"}
        yield 600_000, SPACES["2"] | options | {"bandwidth": 0.6}
        yield 40_000, SPACES["2"] | options | {"bandwidth": 1.5}
    yield 600_000, SPACES["sphere"] | {"kernel": "exponential", "size": 200}
    yield 40_000, SPACES["sphere"] | {"score": {}, "grid": False}
    yield 40_000, SPACES["2"] | {"score": {}, "grid": False, "transform": ["log", None]}
    yield 400, SPACES["sphere"] | {"formats": maps, "h3_resolution": 3, "group_by": ["g"]}
    yield 400, {"columns": ["east", "north"], "crs": "EPSG:32615", "formats": maps}
    tiled = {"bounds": [[160, -170], [-40, -20]], "size": 4200, "h3_resolution": 3}
    yield 400, SPACES["sphere"] | tiled | {"bandwidth": "3km", "formats": maps}
    yield 400, SPACES["sphere"] | tiled | {"method": "histogram", "quantity": "intensity"}
    yield (
        40_000,
        SPACES["sphere"] | tiled | {"bandwidth": "1km", "incremental": True, "group_by": "g"},
    )
    yield 400, SPACES["1"] | {"group_by": ["t"], "bandwidth": 0.01, "size": 50_000}


def config_of(folder, rows, options):
    config = {"input": {"path": folder / str(rows)}, "estimate": {}, "grid": {}}
    config["output"] = {"path": tempfile.mkdtemp(dir=folder), "formats": ["parquet"]}
    for key, value in options.items():
        section = next((name for name, keys in SECTIONS.items() if key in keys.split()), "estimate")
        (config if key in ("grid", "score", "sample", "incremental") else config[section])[key] = (
            value
        )
    return config


def checksum(content):
    return hashlib.sha256(content).hexdigest()[:12]


def checksum_of_table(table):
    """Of the values, however the file is cut into row groups."""
    if "mass_in_grid" in table.column_names:  # A sum over the tiles, in an order of their own.
        rounded = np.round(table["mass_in_grid"].to_numpy(), 12)
        table = table.drop_columns("mass_in_grid").append_column("mass_in_grid", [rounded])
    if len(table) < 10_000:
        return checksum(repr(table.to_pydict()).encode())
    columns = (column.to_numpy() for column in table.columns)
    return checksum(b"".join(column.tobytes() for column in columns))


def run_job(folder, rows, options):
    try:
        result = pipeline.run(config_of(folder, rows, options), as_of="2026-01-05")
    except pipeline.PipelineError as error:
        return {"error": str(error)}
    manifest = result.manifest
    found = {key: value for key, value in manifest.items() if key not in VOLATILE}
    found["scored"] = manifest["score"] and manifest["score"].get("by_spline")
    for name in dict.fromkeys(path.split("/")[0] for path in manifest["checksums"]):
        paths = [path for path in manifest["checksums"] if path.split("/")[0] == name]
        if name.endswith(".parquet"):
            found[name] = checksum_of_table(pq.read_table(result.path / name))
        elif name == "report.html":  # Its data, up to the config, which holds the paths.
            page = (result.path / name).read_text()
            found[name] = checksum(page[page.index('{"title"') : page.index('"config":')].encode())
        else:
            found[name] = checksum("".join(manifest["checksums"][path] for path in paths).encode())
    return found


def in_memory():
    """Yield a name and an array for each way of estimating without files."""
    rows = np.random.default_rng(0).gamma(3, size=(3000, 4))
    for options in ({}, {"transform": "log"}, {"method": "histogram"}, {"adjust": [1, 2]}):
        yield (
            f"density {options}",
            pipeline.density(rows[:, :2], weights=rows[:, 3], **options).values,
        )
    yield "density_map", pipeline.density_map(*rows.T[:2]).values
    for metric, tolerance in itertools.product(("euclidean", "manhattan", "haversine"), (0, 1e-4)):
        data = rows[:, :2] / 30
        model = pipeline.KernelDensity(bandwidth="scott", metric=metric, tolerance=tolerance)
        yield f"scores {metric} {tolerance}", model.fit(data).score_samples(data)
        yield f"draws {metric} {tolerance}", model.sample(50, random_state=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--save", type=Path)
    action.add_argument("--compare", type=Path)
    parser.add_argument("--only", default="", help="run the jobs whose options have this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    found = {name: {"values": checksum(values.tobytes())} for name, values in in_memory()}
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (400, 40_000, 600_000):
            write_table(Path(scratch), rows)
        for rows, options in jobs():
            if arguments.only in (name := f"{rows} {options}"):
                found[name] = json.loads(json.dumps(run_job(Path(scratch), rows, options)))
    if arguments.save:
        arguments.save.write_text(json.dumps(found, indent=1))
        return print(f"Saved the checksums of {len(found)} jobs.")
    saved = json.loads(arguments.compare.read_text())
    moved = [name for name in found if found[name] != saved[name]]
    for name in moved:
        print(name)
        for key in (
            key for key in saved[name] | found[name] if saved[name].get(key) != found[name].get(key)
        ):
            print(f"    {key}: {saved[name].get(key)!s:.300} -> {found[name].get(key)!s:.300}")
    print(f"{len(found) - len(moved)} of {len(found)} jobs are the same.")
    return sys.exit(bool(moved))


if __name__ == "__main__":
    main()
