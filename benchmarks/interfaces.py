"""One small and one large job through each interface, as whole processes: what start-up costs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contenders
import datasets
import shapes

RUN = ["-m", "pipeline", "run", "--force"]
INTERFACES = {
    "`pipeline.run`": ["-c", "import sys, pipeline; pipeline.run(sys.argv[1], force=True)"],
    "the command": [*RUN, "--no-prefect"],
    "with the picture": [*RUN, "--no-prefect", "--set", "output.formats=[parquet, png]"],
    "on two worker processes": [*RUN, "--no-prefect", "--set", "cluster.workers=2"],
    "as a flow, with `--prefect`": [*RUN, "--prefect"],
}


SCRIPT = """
import sys, numpy as np, pandas as pd
from sklearn.neighbors import KernelDensity
x = pd.read_parquet(sys.argv[1], columns=["x"]).x
h = 0.9 * min(x.std(), (x.quantile(0.75) - x.quantile(0.25)) / 1.34) * len(x) ** -0.2
grid = np.linspace(x.min() - 4 * h, x.max() + 4 * h, 512)
model = KernelDensity(bandwidth=h, rtol=1e-4).fit(x.to_numpy()[:, None])
scores = model.score_samples(grid[:, None])
pd.DataFrame({"x": grid, "density": np.exp(scores)}).to_parquet(sys.argv[2])
"""


def small_job(scratch):
    source, job = shapes.table("plain", 1000), scratch / "column.yaml"
    config = {"input": {"path": str(source), "columns": ["x"]}, "grid": {"size": 512}}
    job.write_text(json.dumps(config | {"output": {"path": "column", "formats": ["parquet"]}}))
    print("\n| process | s |\n| --- | --- |")
    for name, arguments in {
        "`--help`": ["-m", "pipeline", "--help"],
        "1,000 rows of one column": [*RUN, job],
        "the same with pandas and scikit-learn": ["-c", SCRIPT, source, scratch / "peer.parquet"],
    }.items():
        print(f"| {name} | {min(seconds(arguments) for _ in range(3)):.2f} |", flush=True)


KDEPY = """
import sys, pyarrow as pa, pyarrow.parquet as pq
from KDEpy import FFTKDE
amounts = pq.read_table(sys.argv[1], columns=["amount"])[0].to_numpy()
amount, density = FFTKDE(bw="silverman").fit(amounts).evaluate(16384)
pq.write_table(pa.table({"amount": amount, "density": density}), sys.argv[2])
"""


def large_job(scratch):
    """Time the one-column job beside a KDEpy script, and with each state of the compiled cache."""
    source, job = datasets.events(50_000_000), scratch / "curve.yaml"
    job.write_text(json.dumps(contenders.config("curve", source, scratch / "curve")))
    peer = min(seconds(["-c", KDEPY, source, scratch / "peer.parquet"]) for _ in range(2))
    print(f"\n| one column of 50 million rows | s | times as fast as KDEpy's {peer:.2f} s |")
    print("| --- | --- | --- |")

    def report(name, arguments, cache, runs=2, repeats=3):
        env = os.environ | {"NUMBA_CACHE_DIR": str(scratch / cache)}
        took = min(seconds([*arguments, job], runs, env) for _ in range(repeats))
        print(f"| {name} | {took:.2f} | {peer / took:.1f} |", flush=True)

    report("the command, on an empty cache", [*RUN, "--no-prefect"], "own", runs=1, repeats=1)
    report("the command", [*RUN, "--no-prefect"], "own")
    report("`pipeline.run`", INTERFACES["`pipeline.run`"], "own")
    report("`warm`", ["-m", "pipeline", "warm"], "portable", runs=1, repeats=1)
    report("the command's first run after that", [*RUN, "--no-prefect"], "portable", 1, 1)


def seconds(arguments, runs=2, env=None):
    """Return the time of the last of so many runs."""
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=env)
    return time.perf_counter() - started


def main():
    print("| interface | map of cities, s | map of all rows, s |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [Path(scratch, "small.yaml"), Path(scratch, "large.yaml")]
        for job, source in zip(jobs, (datasets.cities(), datasets.events(50_000_000)), strict=True):
            job.write_text(json.dumps(contenders.config("map", source, Path(scratch, "out"))))
        for name, arguments in INTERFACES.items():
            times = " | ".join(f"{seconds([*arguments, job]):.1f}" for job in jobs)
            print(f"| {name} | {times} |", flush=True)
        small_job(Path(scratch))
        large_job(Path(scratch))


if __name__ == "__main__":
    main()
