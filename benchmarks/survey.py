"""Every feature and every shape of input, through each interface, ranked by its distance from a
bare scan of its columns."""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow.dataset
import shapes

import pipeline
from pipeline.commands.forecast import forecast
from pipeline.config import load_config
from pipeline.config.estimate import KERNEL_NAMES

SIZES = (1000, 1_000_000, 50_000_000)
SPACES = {
    "1-D": {"columns": ["x"]},
    "2-D": {"columns": ["x", "y"]},
    "map": {"lon": "lon", "lat": "lat"},
}
SHAPES = ("sorted", "tied", "one city", "whole globe", "heavy-tailed", "float32", "zstd")
SHAPES += ("nullable", "one row group")
ANYWHERE = {
    "defaults": {},
    **{kernel: {"estimate": {"kernel": kernel}} for kernel in KERNEL_NAMES if kernel != "gaussian"},
    **{method: {"estimate": {"method": method}} for method in ("histogram", "knn")},
    **{rule: {"estimate": {"bandwidth": rule}} for rule in ("scott", "cv")},
    "weights": {"input": {"weight": "positive"}},
    "groups": {"input": {"group_by": ["shop"]}},
    "filter": {"input": {"filter": [["shop", "!=", "shop 3"]]}},
    "time buckets": {"input": {"time": {"column": "time", "bucket": "day", "timezone": "CET"}}},
    "scores": {"score": {}, "grid": False},
    "samples": {"sample": {"rows": 1000}, "grid": False},
}


def jobs():
    """Each one's name, the shape of its input, and its sections."""
    for space, source in SPACES.items():
        for name, sections in ANYWHERE.items():
            if (name, space) != ("boxcar", "map"):
                yield (
                    f"{space}, {name}",
                    "plain",
                    sections | {"input": source | sections.get("input", {})},
                )
    positive = {"columns": ["positive"]}
    for name in ("log", "sqrt", "square", "boxcox", "student_t"):
        yield f"1-D, {name}", "plain", {"input": positive, "estimate": {"transform": name}}
    yield "1-D, support", "plain", {"input": positive, "estimate": {"support": [0, None]}}
    yield (
        "1-D, sheather_jones",
        "plain",
        {"input": positive, "estimate": {"bandwidth": "sheather_jones"}},
    )
    yield "2-D, full", "plain", {"input": SPACES["2-D"], "estimate": {"covariance": "full"}}
    yield "3-D, defaults", "plain", {"input": {"columns": ["x", "y", "z"]}}
    for name in ("png", "report", "zarr", "cog", "contours", "h3"):
        output = {"formats": [name], "h3_resolution": 3}
        yield f"map, {name}", "plain", {"input": SPACES["map"], "output": output}
    yield "1-D, CSV", "csv", {"input": SPACES["1-D"]}
    yield "map, WKB", "points", {"input": {"geometry": "geometry", "crs": "EPSG:4326"}}
    for shape in SHAPES:
        for space in ["map"] if shape in ("one city", "whole globe") else SPACES:
            yield f"{space}, {shape}", shape, {"input": SPACES[space]}


def pairs(count):
    """Yield so many seeded jobs that each join two features, and that the product accepts."""
    rng, singles, seen = random.Random(0), [job for job in jobs() if job[1] == "plain"], set()
    while len(seen) < count:
        (first, _, sections), (second, _, others) = rng.sample(singles, 2)
        space, feature = second.split(", ")
        merged = {
            key: sections.get(key, {}) | others.get(key, {})
            for key in {*sections, *others} - {"grid"}
        }
        clash = any(
            sections.get(key, {}).keys() & others.get(key, {}).keys()
            for key in ("estimate", "output")
        )
        if clash or not first.startswith(space) or frozenset((first, second)) in seen:
            continue
        merged["input"] |= next(
            (s["input"] for s in (sections, others) if s["input"].get("columns") == ["positive"]),
            {},
        )
        merged |= (
            {"grid": False} if "grid" in {*sections, *others} and "output" not in merged else {}
        )
        try:
            load_config(
                merged | {"input": merged["input"] | {"path": "in"}, "output": {"path": "out"}}
            )
        except pipeline.ConfigError:
            continue
        seen.add(frozenset((first, second)))
        yield f"{first} with {feature}", "plain", merged


def scan(folder, shape, source):
    names = [*source.get("columns", ()), *source.get("group_by", ())]
    names += [source[key] for key in ("lon", "lat", "weight", "geometry") if key in source]
    names += ["shop"] * ("filter" in source) + ["time"] * ("time" in source)
    dataset = pyarrow.dataset.dataset(folder, format="csv" if shape == "csv" else "parquet")
    for _ in dataset.to_batches(columns=names):
        pass


def seconds(call, repeats=1, patience=2.0):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
        if times[-1] > patience:
            break
    return min(times)


def in_python(job):
    pipeline.run(job, force=True)


def by_command(job):
    arguments = "-m", "pipeline", "run", job, "--force", "--no-prefect"
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def in_flow(job):
    os.environ["PREFECT_LOGGING_LEVEL"] = "ERROR"
    from pipeline.flows import density_flow

    density_flow(job, force=True)


def timed(sections, folder, interfaces, first):
    """Seconds from Python, and then through each other interface."""
    with tempfile.TemporaryDirectory() as scratch:
        output = {"path": "out", "formats": ["parquet"], "keep_runs": 1} | sections.get(
            "output", {}
        )
        config = sections | {"input": sections["input"] | {"path": str(folder)}, "output": output}
        (job := Path(scratch, "job.yaml")).write_text(json.dumps(config))
        times = [seconds(partial(in_python, job), 2, 60 if first else 3)]
        planned = forecast(load_config(job)).seconds
        return times + [seconds(partial(interface, str(job))) for interface in interfaces], planned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words in the names of the jobs to run")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--pairs", type=int, help="run so many random pairs of features instead")
    parser.add_argument("--python-only", action="store_true")
    options, ranked, misjudged, large = parser.parse_args(), [], [], None
    # Flows run in one process that stays up, with its server, as a worker's would.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        others = [by_command, lambda job: worker.submit(in_flow, job).result()]
        for name, shape, sections in pairs(options.pairs) if options.pairs else jobs():
            if options.only and not any(word in name for word in options.only):
                continue
            cells = []
            for rows in options.sizes:
                folder = shapes.table(shape, rows)
                if (
                    rows == SIZES[-1] and large != folder
                ):  # The disk holds one large table at a time.
                    large = (large and shutil.rmtree(large)) or folder
                times, planned = timed(
                    sections, folder, [] if options.python_only else others, not cells
                )
                cells.append(" / ".join(f"{took:.2f}" for took in times))
                misjudged.append((planned / times[0], name, rows))
            ratio = times[0] / seconds(partial(scan, folder, shape, sections["input"]), 3)
            ranked.append((ratio, f"| {name} | {' | '.join(cells)} | {ratio:.1f} |"))
            print(ranked[-1][1], flush=True)
    print("\nSeconds: from Python / by the command / as a flow.\n")
    print(f"| job | {' | '.join(f'{rows:,} rows' for rows in options.sizes)} | times a scan |")
    print("| --- " * (len(options.sizes) + 2) + "|")
    print(*(row for _, row in sorted(ranked)[::-1]), sep="\n")
    off = sorted(entry for entry in misjudged if not 1 / 3 <= entry[0] <= 3)
    print(
        f"\n`plan` is within 3 times the truth for {len(misjudged) - len(off)} of {len(misjudged)}."
    )
    print(*(f"{ratio:.2f} times: {name}, {rows:,} rows" for ratio, name, rows in off), sep="\n")


if __name__ == "__main__":
    main()
