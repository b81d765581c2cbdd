"""The headline jobs beside their fastest peers: time, ratio, error and peak memory.

Each side runs in a process of its own, once to warm up and then for the best of several.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import contenders
import datasets
import pyarrow.parquet as pq
from truth import worst_error


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    table: Path
    bandwidth: float


def _best_of(contender, source, scratch, repeats):
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        table, bandwidth, extrapolated = contender(source, scratch)
        times.append(time.perf_counter() - started + extrapolated)
    # Not getrusage: its peak is inherited from the parent process.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Measured(min(times[1:]), int(peak[1]) * 1024 / 1e6, table, bandwidth)


def measure(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_best_of, *arguments).result()


def compare(name, job, source, peer_name, peer, scratch, repeats):
    ours = partial(contenders.ours, job)
    measure(ours, source, scratch, 1)  # Compiling takes memory too, but only once per install.
    mine = measure(ours, source, scratch, repeats)
    error = worst_error(job, source, mine.table, mine.bandwidth)
    if peer is contenders.sklearn_map:
        peak = pq.read_table(mine.table)["density"].to_numpy().max()
        peer = partial(peer, atol_per_km2=1e-4 * peak)
    theirs = measure(peer, source, scratch, repeats)
    their_error = worst_error(job, source, theirs.table, theirs.bandwidth)
    larger = (
        f"{measure(ours, datasets.fourfold(source), scratch, repeats).megabytes:.0f}"
        if source.is_dir()
        else "-"
    )
    print(
        f"| {name} | {mine.seconds:.3f} | {error:.0e} | {mine.megabytes:.0f} | {larger} "
        f"| {peer_name} | {theirs.seconds:.2f} | {their_error:.0e} | {theirs.megabytes:.0f} "
        f"| {theirs.seconds / mine.seconds:.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="run the jobs whose name has this text")
    arguments = parser.parse_args()
    events = datasets.events(arguments.rows)
    cases = [
        ("one column", "curve", events, "KDEpy", contenders.kdepy_curve),
        ("two columns", "plane", events, "KDEpy", contenders.kdepy_plane),
        ("map of cities", "map", datasets.cities(), "scikit-learn*", contenders.sklearn_map),
        ("map of all rows", "map", events, "Datashader, blur", contenders.datashader_map),
    ]
    print(f"{arguments.rows:,} rows in {datasets.FILES} files, {os.cpu_count()} cores\n")
    print("| job | s | error | MB | MB at 4x rows | peer | s | error | MB | times as fast |")
    print("| --- " * 10 + "|")
    for case in cases:
        if arguments.only in case[0]:
            with tempfile.TemporaryDirectory() as scratch:
                compare(*case, Path(scratch), arguments.repeats)
    print(
        f"\n* Extrapolated from {contenders.SAMPLED_CELLS:,} cells on one core, assuming perfect "
        "scaling to all cores; atol is 1e-4 of the peak."
    )


if __name__ == "__main__":
    main()
