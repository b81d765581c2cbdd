"""Jobs on S3 beside one `pyarrow.dataset` read of their columns: requests, bytes and time.

The store is on loopback, and adds 30 ms to each request. It shares the cores with both sides.
"""

import argparse
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from slow_store import slow_store
from timing import measure

ONE, TWO = {"columns": ["x"]}, {"lon": "lon", "lat": "lat"}
JOBS = {
    "one column": {"input": ONE},
    "`group_by`": {"input": ONE | {"group_by": ["shop"]}},
    "`cv`": {"input": ONE, "estimate": {"bandwidth": "cv"}},
    "`boxcox`": {"input": ONE, "estimate": {"transform": "boxcox"}},
    "scores": {"input": ONE, "score": {"keep": ["shop"]}, "grid": False},
    "first incremental run": {"input": ONE, "incremental": True},
    "`each`": {"input": {"each": ["x", "lon", "lat"]}},
    "a 100 km map": {"input": TWO, "estimate": {"bandwidth": "100km"}},
}


def table(rows, others, number):
    rng = np.random.default_rng(number)
    columns = {"x": rng.lognormal(size=rows), "shop": rng.integers(20, size=rows)}
    columns |= {"lon": rng.normal(10, 12, rows), "lat": rng.normal(45, 6, rows)}
    return pa.table(columns | {f"other{k}": rng.random(rows) for k in range(others)})


def columns_of(job):
    source = job["input"]
    names = source.get("columns") or source.get("each") or [source["lon"], source["lat"]]
    return [*names, *source.get("group_by", ()), *job.get("score", {}).get("keep", ())]


def ours(job, url, workers, output=None):
    import pipeline

    with tempfile.TemporaryDirectory() as scratch:
        config = job | {"input": job["input"] | {"path": url}, "cluster": {"workers": workers}}
        output = {"path": output or scratch, "formats": ["parquet"]}
        pipeline.run(config | {"output": output}, force=True)


def theirs(job, url):
    import pyarrow.dataset
    import pyarrow.fs

    store = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])
    dataset = pyarrow.dataset.dataset(url.removeprefix("s3://"), filesystem=store)
    dataset.to_table(columns=columns_of(job))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words that the rows to run must all have")
    only, repeats = parser.parse_args().only, 1
    inputs = {
        "200 small files": datasets.written("lake-small", partial(table, 10_000, 6), 200),
        "5 large files": datasets.written("lake-large", partial(table, 10_000_000, 0), 5),
    }
    header = "| input | job | on | requests | MB fetched | s | MB held | pyarrow's s "
    print(f"{header}| times its: requests, bytes, time |")
    print("| --- " * 9 + "|")
    with tempfile.TemporaryDirectory() as root, slow_store(Path(root)) as served:
        for name, folder in inputs.items():
            shutil.copytree(folder, Path(root, "lake", folder.name), copy_function=os.symlink)
            url = f"s3://lake/{folder.name}"
            for title, job in JOBS.items():
                peer = None
                for where, workers in (("threads", None), ("workers", 2)):
                    if not all(word in f"{name} {title} {where}" for word in only):
                        continue
                    if peer is None:
                        peer, read = measure(partial(theirs, job, url), repeats), served()
                    mine, fetched = measure(partial(ours, job, url, workers), repeats), served()
                    ratios = [fetched[what] / read[what] for what in ("requests", "bytes")]
                    ratios = ", ".join(f"{r:.2f}" for r in (*ratios, mine.seconds / peer.seconds))
                    print(
                        f"| {name} | {title} | {where} | {fetched['requests'] / (repeats + 1):.0f} "
                        f"| {fetched['bytes'] / (repeats + 1) / 1e6:.0f} | {mine.seconds:.2f} "
                        f"| {mine.megabytes:.0f} | {peer.seconds:.2f} | {ratios} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
