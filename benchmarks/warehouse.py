"""A day added to a year, many groups, and many small files."""

import argparse
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import measure, measure_compiled

DAYS, DAY_ROWS = 365, 200_000
DAILY = {
    "one column": ({"columns": ["amount"]}, {}),
    "a city map": ({"lon": "lon", "lat": "lat"}, {}),
    "a city map, 200 m": ({"lon": "lon", "lat": "lat"}, {"bandwidth": "200m"}),
}


def day(number):
    """Pick-ups round twenty places in one city. Amounts swing by a tenth over the year."""
    places, rng = np.random.default_rng(0), np.random.default_rng(number + 1)
    centres, spreads = places.normal(0, 0.04, (20, 2)), places.uniform(0.005, 0.03, (20, 1))
    picks = rng.integers(20, size=DAY_ROWS)
    lon, lat = (centres[picks] + spreads[picks] * rng.normal(size=(DAY_ROWS, 2)) + [-74, 40.7]).T
    amount = rng.lognormal(3 + 0.1 * np.sin(number / 58), 0.7, DAY_ROWS)
    return pa.table({"amount": amount, "lon": lon, "lat": lat})


def grouped(files):
    rng, rows = np.random.default_rng(files), 10_000_000 // 20
    return pa.table({"amount": rng.lognormal(size=rows), "shop": rng.integers(10_000, size=rows)})


def small(number):
    return pa.table({"amount": np.random.default_rng(number).lognormal(size=5000)})


def run(source, scratch, columns, **sections):
    import pipeline

    output = {"path": scratch, "formats": ["parquet"], "keep_runs": 1}
    config = {"input": {"path": source, **columns}, "output": output, **sections}
    return pipeline.run(config, force=True).manifest


def add_days(source, scratch, columns, estimate):
    """The first run's seconds, and for each added day its seconds and files read."""
    lake = Path(scratch, "lake")
    shutil.rmtree(scratch)
    lake.mkdir(parents=True)
    files, found = sorted(source.iterdir()), []
    for new in (files[:DAYS], *([file] for file in files[DAYS:])):
        for file in new:
            (lake / file.name).symlink_to(file)
        started = time.perf_counter()
        manifest = run(lake, Path(scratch, "out"), columns, estimate=estimate, incremental=True)
        found.append((time.perf_counter() - started, manifest["files_read"]))
    return found, sum(f.stat().st_size for f in Path(scratch, "out/.cache").iterdir())


def incremental(scratch):
    source = datasets.written("days", day, DAYS + 5)
    print(
        "| job | fresh, s | first run, s | a day added, s | files read | cache, MB | times as "
        "fast |"
    )
    print("| --- " * 7 + "|")
    for name, (columns, estimate) in DAILY.items():
        fresh = measure_compiled(partial(run, source, scratch, columns, estimate=estimate), 3)
        (first, *added), size = measure(
            partial(add_days, source, scratch, columns, estimate), 1
        ).result
        seconds, read = sorted(added)[len(added) // 2]
        print(
            f"| {name} | {fresh.seconds:.2f} | {first[0]:.1f} | {seconds:.3f} | {read} | "
            f"{size / 1e6:.0f} | {fresh.seconds / seconds:.1f} |",
            flush=True,
        )


def rows_read(source):
    return len(pq.read_table(source))


def shapes(scratch):
    print(
        "\n| 10 million rows | s | MB | scans | beside | s | scans | times its cost |\n"
        + "| --- " * 8
        + "|"
    )
    source, column = datasets.written("groups", grouped, 20), {"columns": ["amount"]}
    job = partial(run, source, scratch, grid={"size": 256})
    many, one = (
        measure_compiled(partial(job, own), 3) for own in (column | {"group_by": "shop"}, column)
    )
    source = datasets.written("small-files", small, 2000)
    ours = measure_compiled(partial(run, source, scratch, column), 3)
    theirs = measure(partial(rows_read, source), 3)
    for name, mine, beside, other in (
        ("10,000 groups of 256 cells", many, "one group", one),
        ("in 2,000 files", ours, "pyarrow's `read_table`", theirs),
    ):
        scans = [
            own.result["method"]["scans"] if isinstance(own.result, dict) else 1
            for own in (mine, other)
        ]
        print(
            f"| {name} | {mine.seconds:.2f} | {mine.megabytes:.0f} | {scans[0]} | {beside} | "
            f"{other.seconds:.3f} | {scans[1]} | {mine.seconds / other.seconds:.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["incremental", "shapes"])
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            {"incremental": incremental, "shapes": shapes}[part](scratch)


if __name__ == "__main__":
    main()
