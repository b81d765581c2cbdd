"""The survey's slowest features beside their nearest peers, on a million rows in memory."""

import timeit

import numpy as np
from KDEpy import FFTKDE
from scipy.spatial import cKDTree
from sklearn.neighbors import KernelDensity

import pipeline

ROWS, BANDWIDTH, SIZE = 1_000_000, 0.2, {1: 1024, 2: 256}
# KDEpy's name, and its bandwidth for ours of 1: it takes the one-column kernel's deviation.
KDEPY = {
    "exponential": ("exponential", 2**0.5),
    "tophat": ("box", 3**-0.5),
    "linear": ("tri", 6**-0.5),
}


def best(call):
    result = call()
    return min(timeit.repeat(call, number=1, repeat=2)), result


def error(values, truth, cells):
    return f"{np.abs(values.ravel()[cells] - truth).max() / truth.max():.0e}"


def compare(rows, name, options):
    axes, rng = rows.shape[1], np.random.default_rng(0)
    grid = {"bounds": [[-7, 7]] * axes, "size": SIZE[axes]}
    seconds, ours = best(lambda: pipeline.density(rows, **grid, **options))
    places = np.stack(np.meshgrid(*ours.axes, indexing="ij"), -1).reshape(-1, axes)
    errors = "exact", "exact"
    if name == "histogram":
        peer, call = "NumPy", lambda: np.histogramdd(rows, SIZE[axes], grid["bounds"], density=True)
    elif name == "knn":
        peer, call = "SciPy", lambda: cKDTree(rows).query(places, [10], workers=-1)
    else:
        kernel, scale = KDEPY[name]
        peer, call = "KDEpy", lambda: FFTKDE(kernel, BANDWIDTH * scale).fit(rows).evaluate(places)
    theirs, values = best(call)
    if peer == "KDEpy":
        cells = rng.choice(np.flatnonzero(np.abs(places).max(axis=1) < 1.5), 30)
        exact = KernelDensity(kernel=name, bandwidth=BANDWIDTH, leaf_size=ROWS).fit(rows)
        truth = np.exp(exact.score_samples(places[cells]))
        errors = error(ours.values, truth, cells), error(values, truth, cells)
    print(
        f"| {axes}-D `{name}` | {seconds:.3f} | {errors[0]} | {peer} | {theirs:.3f} | {errors[1]} "
        f"| {theirs / seconds:.2g} |"
    )


def main():
    print("| job | s | error | peer | s | error | times as fast |\n" + "| --- " * 7 + "|")
    for axes in SIZE:
        rows = np.random.default_rng(1).normal(size=(ROWS, axes))
        for name in KDEPY:
            compare(rows, name, {"kernel": name, "bandwidth": BANDWIDTH, "value": "center"})
        for name in ("histogram", "knn"):
            compare(rows, name, {"method": name})


if __name__ == "__main__":
    main()
