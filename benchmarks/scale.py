"""A billion rows, billions of cells, and what a second worker gains."""

import argparse
import contextlib
import tempfile
import timeit
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from timing import measure

WORLD = [[-180, 180], [-90, 90]]


def world_map(source, scratch, bandwidth, cell, formats=("parquet",), bounds=WORLD, **sections):
    import pipeline

    config = {
        "input": {"path": source, "lon": "lon", "lat": "lat"},
        "estimate": {"bandwidth": bandwidth},
        "grid": {"bounds": bounds, "cell": cell},
        "output": {"path": scratch, "formats": formats, "keep_runs": 1},
    }
    result = pipeline.run(config | sections, force=True)
    size = sum(entry.size for entry in result.place.files().values())
    return result.manifest, result.summary["mass_in_grid"][0].as_py(), size


def linked(copies):
    return datasets.linked(datasets.events(50_000_000), copies)


def rows(scratch):
    print("| rows to a 0.1° world map, 100 km | s | ns a row | MB |\n" + "| --- " * 4 + "|")
    measure(partial(world_map, linked(2), scratch, "100km", 0.1), 1)
    for copies in (2, 20):
        seconds, megabytes, _ = measure(
            partial(world_map, linked(copies), scratch, "100km", 0.1), 2
        )
        print(
            f"| {copies * 50:,} million | {seconds:.2f} | {seconds / copies * 20:.1f} | "
            f"{megabytes:.0f} |"
        )


def anywhere(number):
    rng = np.random.default_rng(number)
    return pa.table(
        {"lon": rng.uniform(-180, 180, 2_500_000), "lat": rng.uniform(-50, 50, 2_500_000)}
    )


def cells(scratch):
    print(
        "\n| map | cells | tiles reached | s | ms a tile | MB | mass | output, MB |\n"
        + "| --- " * 8
        + "|"
    )
    cities, jobs = pq.read_table(datasets.cities()), {}
    for count in (2000, 20_000):
        path = Path(scratch, f"{count}.parquet")
        pq.write_table(
            cities.take(np.random.default_rng(0).choice(len(cities), count, False)), path
        )
        jobs[f"{count:,} cities, 1 km, 0.005°"] = partial(world_map, path, scratch, "1km", 0.005)
    jobs["The same, as Zarr"] = partial(world_map, path, scratch, "1km", 0.005, ["zarr"])
    dense = partial(world_map, datasets.written("anywhere", anywhere, 20), scratch, "5km", 0.0134)
    jobs["50 million rows everywhere, 5 km"] = partial(dense, bounds=[[-180, 180], [-50, 50]])
    for name, job in jobs.items():
        seconds, megabytes, (manifest, mass, size) = measure(job, 1)
        tiles = sum(part["tiles"] for part in manifest["method"]["parts"])
        print(
            f"| {name} | {np.prod(manifest['grid']['size']) / 1e6:,.0f} million | {tiles:,} | "
            f"{seconds:.1f} | {seconds / tiles * 1e3:.1f} | {megabytes:.0f} | {mass:.6f} | "
            f"{size / 1e6:,.0f} |",
            flush=True,
        )


@contextlib.contextmanager
def cluster(workers):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as own,
        Client(own) as client,
    ):
        yield client


def bytes_sent():
    """Everything on loopback: between the workers, and to the scheduler and the client."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def workers(scratch):
    print("\n| workers | rows | s | MB moved |\n" + "| --- " * 4 + "|")
    for count, copies in ((1, 20), (2, 20), (2, 40)):
        with cluster(count) as client:
            sections = {"cluster": {"address": client.scheduler.address}}
            job = partial(world_map, scratch=scratch, bandwidth="100km", cell=0.25, **sections)
            job(linked(2))
            source, before = linked(copies), bytes_sent()
            seconds = min(timeit.repeat(partial(job, source), number=1, repeat=2))
            moved = (bytes_sent() - before) / 2e6
        print(f"| {count} | {copies / 20:g} billion | {seconds:.1f} | {moved:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rows", "cells", "workers"])
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory(dir=datasets.DATA) as scratch:
            {"rows": rows, "cells": cells, "workers": workers}[part](scratch)


if __name__ == "__main__":
    main()
