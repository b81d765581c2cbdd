"""What Delta, Iceberg, a derived column and `each` cost, beside jobs on plain files."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from timing import measure

import pipeline

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))  # For `logged_tables`.


def job(folder, path, as_of=None, **source):
    output = {"path": str(folder / "out"), "formats": ["parquet"], "keep_runs": 1}
    config = {"input": {"path": str(path), **source}, "output": output}
    return pipeline.run(config, as_of=as_of, force=True).manifest


def jobs(folder, path, names):
    for name in names:
        job(folder, path, columns=name)


def scan(path, name):
    for _ in pyarrow.dataset.dataset(path).to_batches(columns=[name]):
        pass


def report(label, measured, beside, seconds):
    print(
        f"| {label} | {measured.seconds:.2f} | {measured.megabytes:.0f} | {beside} "
        f"| {seconds:.2f} | {measured.seconds / seconds:.2f} |",
        flush=True,
    )


def compare_formats(rows, folder):
    from deltalake import convert_to_deltalake
    from logged_tables import delta_delete, iceberg_catalog, iceberg_delete

    plain, delta = datasets.events(rows), folder / "delta"
    convert_to_deltalake(shutil.copytree(plain, delta, copy_function=os.link))
    files = sorted(plain.resolve().iterdir())
    iceberg = iceberg_catalog(folder).create_table("sales.events", pq.read_schema(files[0]))
    iceberg.add_files([f"file://{file}" for file in files])

    def one_in_100(count):
        return np.random.default_rng(0).choice(count, count // 100, replace=False)

    tables = {
        "Delta": (delta, partial(delta_delete, delta)),
        "Iceberg": (iceberg.location().removeprefix("file://"), partial(iceberg_delete, iceberg)),
    }
    for name, (path, delete) in tables.items():
        for label in (name, f"{name}, 1% deleted"):
            if label != name:
                delete(one_in_100)
            before = measure(partial(job, folder, plain, columns="amount"), 5)
            measured = measure(partial(job, folder, path, columns="amount"), 5)
            report(label, measured, "the plain folder", before.seconds)


def compare_listing(_, folder):
    """Read one day of a log that lists 20,000 files. Only that day's exist, so no other opens."""
    from deltalake import write_deltalake
    from logged_tables import delta_actions, delta_commit

    path, last = folder / "long", date(2026, 3, 1)
    for number in range(20):
        rows = {"x": np.random.default_rng(number).random(10_000), "day": [last] * 10_000}
        write_deltalake(path, pa.table(rows), mode="append")
    shutil.copytree(path, folder / "day", ignore=shutil.ignore_patterns("_delta_log"))
    add, others = delta_actions(path, "add")[0], []
    for number in range(20, 20_000):
        ends = {"day": str(last - timedelta(number // 20))}
        stats = json.dumps({"numRecords": 10_000, "minValues": ends, "maxValues": ends})
        others.append({"add": add | {"path": f"{number}.parquet", "stats": stats}})
    delta_commit(path, others)
    day = {"columns": "x", "time": {"column": "day", "window": "1d"}, "as_of": "2026-03-02"}
    measured = measure(partial(job, folder, path, **day), 3)
    label = f"{measured.result['files_read']} files of a Delta table of 20,000"
    report(
        label, measured, "those alone", measure(partial(job, folder, folder / "day", **day), 3)[0]
    )


def metrics(rows):
    def make(number):
        rng = np.random.default_rng([2, number])
        return pa.table({f"m{k}": rng.lognormal(k, 0.5, rows // datasets.FILES) for k in range(10)})

    return datasets.written(f"metrics-{rows}", make, datasets.FILES)


def compare_derived(rows, folder):
    path = metrics(rows)
    stored = measure(partial(job, folder, path, columns="m0"), 5).seconds
    second = measure(partial(scan, path, "m1"), 5).seconds
    measured = measure(partial(job, folder, path, columns="ratio", derive={"ratio": "m0 / m1"}), 5)
    report("a derived ratio", measured, "one stored column, and a scan of one", stored + second)


def compare_each(rows, folder):
    path, names = metrics(rows), [f"m{k}" for k in range(10)]
    apart = measure(partial(jobs, folder, path, names), 2).seconds
    report("`each` over 10", measure(partial(job, folder, path, each=names), 2), "10 jobs", apart)


def main():
    parts = {
        "formats": compare_formats,
        "listing": compare_listing,
        "derive": compare_derived,
        "each": compare_each,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    print("| job | s | MB | beside | s | times that |\n" + "| --- " * 6 + "|")
    datasets.DATA.mkdir(exist_ok=True)
    for name in arguments.only:
        with tempfile.TemporaryDirectory(dir=datasets.DATA) as scratch:
            parts[name](arguments.rows, Path(scratch).resolve())


if __name__ == "__main__":
    main()
