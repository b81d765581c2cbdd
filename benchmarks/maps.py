"""What a map's default bandwidth, a region and adaptive bandwidths cost, beside the plain job."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from timing import measure

import pipeline


def city(rows):
    """Rows round 300 centres of very different sizes, some 40 km across."""
    layout = np.random.default_rng(0)
    centres, sizes = layout.normal(0, 0.05, (300, 2)), layout.lognormal(-5, 0.8, 300)

    def make(number):
        rng = np.random.default_rng([1, number])
        picks = rng.integers(300, size=rows // datasets.FILES)
        x, y = (centres[picks] + sizes[picks, None] * rng.normal(size=(len(picks), 2))).T
        return pa.table(
            {"lon": 2.35 + 1.5 * x, "lat": 48.85 + y, "x": 45e4 + 111e3 * x, "y": 541e4 + 111e3 * y}
        )

    return datasets.written(f"districts-{rows}", make, datasets.FILES)


def outline(path, centre, radii, vertices):
    """Write a ragged ring as GeoJSON. Its detail falls off with frequency, as a coast's does."""
    rng, frequencies = np.random.default_rng(0), np.arange(1, vertices // 2 + 1)
    spectrum = np.exp(2j * np.pi * rng.random(len(frequencies))) / frequencies**1.3
    radius = 0.85 + 0.04 * vertices * np.fft.irfft(np.append(0, spectrum), vertices)
    angle = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    ring = (
        (centre + radius[:, None] * radii * np.column_stack([np.cos(angle), np.sin(angle)]))
        .round(7)
        .tolist()
    )
    path.write_text(json.dumps({"type": "Polygon", "coordinates": [[*ring, ring[0]]]}))
    return str(path)


def job(source, folder, **estimate):
    output = {"path": str(folder / "out"), "formats": ["parquet"], "keep_runs": 1}
    grid = estimate.pop("grid", {})
    result = pipeline.run(
        {"input": source, "estimate": estimate, "grid": grid, "output": output}, force=True
    )
    return result.summary["bandwidth"][0].as_py(), result.manifest["grid"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 50_000_000])
    parser.add_argument("--maps", nargs="+", default=["world", "city", "projected"])
    parser.add_argument("--jobs", nargs="+", default=["auto", "region", "adaptive"])
    arguments = parser.parse_args()
    print(
        "| map | rows | job | cells | s | MB | plain job, s | times that |\n" + "| --- " * 8 + "|"
    )
    for rows in arguments.rows:
        for name in arguments.maps:
            with tempfile.TemporaryDirectory() as scratch:
                compare(name, rows, arguments.jobs, Path(scratch))


def compare(name, rows, jobs, folder):
    axes = (
        {"columns": ["x", "y"], "crs": "EPSG:32631"}
        if name == "projected"
        else {"lon": "lon", "lat": "lat"}
    )
    source = {"path": str(datasets.events(rows) if name == "world" else city(rows)), **axes}
    ring = ([0, 10], [170, 75]) if name == "world" else ([2.35, 48.85], [0.22, 0.15])

    def timed(more=None, **estimate):
        return measure(
            partial(job, source | (more or {}), folder, **estimate), 3 if rows < 10**7 else 2
        )

    def report(label, measured, plain):
        grid = measured.result[1]
        print(
            f"| {name} | {rows:,} | {label} | {np.prod(grid['size']):,} {grid['value']}s | "
            f"{measured.seconds:.2f} | {measured.megabytes:.0f} | {plain.seconds:.2f} | "
            f"{measured.seconds / plain.seconds:.1f} |",
            flush=True,
        )

    timed()  # It compiles the loops, which takes memory once for each installation.
    default = timed()
    h, unit = default.result[0], "m" if name == "projected" else "km"
    plain = timed(bandwidth=f"{h}{unit}")
    if "auto" in jobs:
        report(f"the default, {h:.3g} {unit}", default, plain)
    for vertices in (1000, 100_000) if "region" in jobs else ():
        region = {"region": outline(folder / "area.geojson", *ring, vertices)}
        report(f"a region of {vertices:,} vertices", timed(region, bandwidth=f"{h}{unit}"), plain)
    for kernel, width in (("gaussian", h), ("quartic", h * 8**0.5)) if "adaptive" in jobs else ():
        fixed = {"kernel": kernel, "bandwidth": f"{width}{unit}"}
        report(f"adaptive, {kernel}", timed(adaptive=True, **fixed), timed(**fixed))


if __name__ == "__main__":
    main()
