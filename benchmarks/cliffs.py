"""Kernels other than the Gaussian, where they are the hardest to sum quickly."""

import argparse
import tempfile
import time

import datasets
import numpy as np
import pyarrow as pa
import shapes

import pipeline
from pipeline.config.estimate import KERNEL_NAMES
from pipeline.kde.kernels.kernel import Kernel

COMPACT = [name for name in KERNEL_NAMES if Kernel.named(name, 1).profile.compact]
SPHERE = {"lon": "lon", "lat": "lat"}


def seconds(folder, source, estimate, **sections):
    """Return the best time of up to three runs, and what the last one's manifest says."""
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        output = {"path": scratch, "formats": ["parquet"], "keep_runs": 1}
        config = {"input": source | {"path": str(folder)}, "estimate": estimate, "output": output}
        while len(times) < 3 and sum(times[1:]) < 3 and sum(times) < 30:
            started = time.perf_counter()
            result = pipeline.run(config | sections, force=True)
            times.append(time.perf_counter() - started)
    return min(times), result.manifest


def beside_the_gaussian(title, folder, source, kernels, estimate_for, **sections):
    gaussian = None
    for kernel in ("gaussian", *kernels):
        took, manifest = seconds(folder, source, estimate_for(kernel), **sections)
        gaussian, grid = gaussian or took, manifest["grid"]
        methods = ", ".join(method["name"] for method in manifest["method"]["parts"])
        cells = f"{' x '.join(map(str, grid['size']))}, {grid['value']}"
        row = title, kernel, cells, methods, f"{took:.2f}", f"{took / gaussian:.1f}"
        print(f"| {' | '.join(row)} |", flush=True)


def maps(kernels, rows):
    kernels = [kernel for kernel in kernels if kernel in COMPACT and kernel != "boxcar"]
    world = {"bounds": [[-180, 180], [-90, 90]], "cell": 0.25, "value": "center"}
    for title, folder, km, grid in [
        ("world, 100 km", datasets.events(rows), 100, world),
        ("city, 200 m", shapes.table("one city", rows), 0.2, {}),
    ]:

        def estimate_for(kernel, km=km):
            radius = km / Kernel.named(kernel, 2).deviation
            return {"kernel": kernel, "bandwidth": f"{radius:.4g}km"}

        beside_the_gaussian(title, folder, SPHERE, kernels, estimate_for, grid=grid)


def lognormal(rows):
    def make(_):
        return pa.table(
            dict(zip("xy", np.random.default_rng(0).lognormal(size=(2, rows)), strict=True))
        )

    return datasets.written(f"lognormal-{rows}", make, 1)


def transforms(kernels, _):
    kernels = [kernel for kernel in kernels if kernel in COMPACT]
    for title, option in {
        "`log`": {"transform": "log"},
        "`support`": {"support": [0, None]},
    }.items():
        for columns in (["x"], ["x", "y"]):

            def estimate_for(kernel, option=option):
                return option | {"kernel": kernel}

            name = f"{title}, {len(columns)}-D"
            beside_the_gaussian(
                name, lognormal(100_000), {"columns": columns}, kernels, estimate_for
            )


def scores(kernels, _):
    for columns in (["x"], ["x", "y"]):
        for kernel in kernels:
            job = {"columns": columns}, {"kernel": kernel}
            few, many = (
                seconds(shapes.table("normal", rows), *job, score={}, grid=False)[0]
                for rows in (100_000, 1_000_000)
            )
            row = f"self-scores, {len(columns)}-D", kernel, f"{few:.2f}", f"{many:.2f}"
            print(f"| {' | '.join(row)} | {many / few:.1f} |", flush=True)


def main():
    sections = {section.__name__: section for section in (maps, transforms, scores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--kernels", nargs="+", choices=KERNEL_NAMES, default=KERNEL_NAMES)
    parser.add_argument("--rows", type=int, default=50_000_000, help="of the maps")
    options = parser.parse_args()
    for name in options.sections:
        sections[name](options.kernels, options.rows)


if __name__ == "__main__":
    main()
