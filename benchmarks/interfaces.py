"""One small and one large job through each interface, as whole processes: what start-up costs."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contenders
import datasets

RUN = ["-m", "pipeline", "run", "--force"]
INTERFACES = {
    "`pipeline.run`": ["-c", "import sys, pipeline; pipeline.run(sys.argv[1], force=True)"],
    "the command": [*RUN, "--no-prefect"],
    "with the picture": [*RUN, "--no-prefect", "--set", "output.formats=[parquet, png]"],
    "on two worker processes": [*RUN, "--no-prefect", "--set", "cluster.workers=2"],
    "as a flow, with `--prefect`": [*RUN, "--prefect"],
}


def seconds(arguments):
    """The second of two runs."""
    for _ in range(2):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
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


if __name__ == "__main__":
    main()
