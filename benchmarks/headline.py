"""The headline jobs beside their fastest peers: time, ratio, error and peak memory.

Each side runs in a process of its own, once to warm up and then for the best of several.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import contenders
import datasets
import pyarrow.parquet as pq
from timing import measure, measure_compiled
from truth import worst_error


def compare(name, job, source, peer_name, peer, scratch, repeats):
    mine = measure_compiled(partial(contenders.ours, job, source, scratch), repeats)
    table, bandwidth, _ = mine.result
    error = worst_error(job, source, table, bandwidth)
    if peer is contenders.sklearn_map:
        peer = partial(peer, atol_per_km2=1e-4 * pq.read_table(table)["density"].to_numpy().max())
    theirs = measure(partial(peer, source, scratch), repeats)
    table, bandwidth, extrapolated = theirs.result
    seconds, their_error = theirs.seconds + extrapolated, worst_error(job, source, table, bandwidth)
    larger = "-"
    if source.is_dir():
        fourfold = partial(contenders.ours, job, datasets.linked(source, 4), scratch)
        larger = f"{measure(fourfold, repeats).megabytes:.0f}"
    print(
        f"| {name} | {mine.seconds:.3f} | {error:.0e} | {mine.megabytes:.0f} | {larger} "
        f"| {peer_name} | {seconds:.2f} | {their_error:.0e} | {theirs.megabytes:.0f} "
        f"| {seconds / mine.seconds:.1f} |",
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
