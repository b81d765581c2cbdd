"""Scores, other kernels and small calls beside their peers: time, ratio, error and peak memory."""

import argparse
import importlib.util
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import logsumexp
from timing import measure, measure_compiled

CELLS = 512


@cache
def cloud(rows, columns, seed=0):
    """Five overlapping Gaussian blobs."""
    centres = np.random.default_rng(0).normal(size=(5, columns))
    rng = np.random.default_rng(seed + 1)
    return centres[rng.integers(5, size=rows)] + rng.normal(0, 0.7, (rows, columns))


def true_scores(rows, matrix, at):
    root = np.linalg.cholesky(matrix)
    rows, at = (np.linalg.solve(root, points.T) for points in (rows, at))
    sums = [logsumexp(-0.5 * ((rows - point[:, None]) ** 2).sum(axis=0)) for point in at.T]
    return sums - np.log(rows.shape[1] * np.prod(root.diagonal() * np.sqrt(2 * np.pi)))


def score(library, d):
    rows, at = cloud(20_000, d), cloud(20_000, d, seed=1)
    if library == "SciPy":
        from scipy.stats import gaussian_kde

        return np.log(gaussian_kde(rows.T)(at.T))  # Quicker than its logpdf.
    if library == "scikit-learn":
        from sklearn.neighbors import KernelDensity

        root = np.linalg.cholesky(np.cov(rows.T))
        rows, at = (np.linalg.solve(root, points.T).T for points in (rows, at))
        model = KernelDensity(bandwidth="scott").fit(rows)
        return model.score_samples(at) - np.log(root.diagonal()).sum()
    import pipeline

    return pipeline.KernelDensity(bandwidth="scott", covariance="full").fit(rows).score_samples(at)


def score_error(d, scores):
    rows = cloud(20_000, d)
    matrix = np.cov(rows.T) * len(rows) ** (-2 / (d + 4))
    return np.abs(scores[:200] - true_scores(rows, matrix, cloud(20_000, d, seed=1)[:200])).max()


def quartic(library, radius):
    """Cells are 1 wide, with centres at 0 to 511."""
    x, y = (cloud(5_000_000, 2) * 60 + CELLS / 2).T
    if library == "xarray-spatial":
        from xrspatial import kde

        ends = {"x_range": (0, CELLS - 1), "y_range": (0, CELLS - 1)}
        return kde(
            x, y, bandwidth=radius, kernel="quartic", width=CELLS, height=CELLS, **ends
        ).to_numpy().T / len(x)
    import pipeline

    return pipeline.density(
        {"x": x, "y": y},
        kernel="quartic",
        bandwidth=radius,
        bounds=[[-0.5, CELLS - 0.5]] * 2,
        size=CELLS,
    ).values


def quartic_error(radius, values):
    points, cells = cloud(5_000_000, 2) * 60 + CELLS / 2, np.argsort(values.ravel())[-1::-3000][:20]
    exact = [
        (
            np.maximum(1 - ((points - divmod(cell, CELLS)) ** 2).sum(axis=1) / radius**2, 0) ** 2
        ).mean()
        for cell in cells
    ] / (np.pi * np.square(radius) / 3)
    return np.abs(values.ravel()[cells] - exact).max() / exact.max()


def small(library):
    x = cloud(1000, 1)[:, 0]
    if library == "KDEpy":
        from KDEpy import FFTKDE

        estimate = FFTKDE(bw="silverman").fit(x)
        return (*estimate.evaluate(1024), estimate.bw)
    import pipeline

    found = pipeline.density(x, bandwidth="silverman", size=1024)
    return found.axes[0], found.values, found.bandwidth


def small_error(result):
    at, values, h = result
    exact = np.exp(true_scores(cloud(1000, 1), [[h * h]], at[:, None]))
    return np.abs(values - exact).max() / exact.max()


def job(source, names, scratch, sections):
    import pipeline

    output = {"path": scratch, "formats": ["parquet"]}
    return pipeline.run(
        {"input": {"path": source, "columns": names}, "output": output, **sections}, force=True
    )


def beside_peers(name, call, peers, error, repeats):
    mine = measure_compiled(partial(call, "kde-pipeline"), max(repeats, 3))
    for peer in peers:
        theirs = measure(partial(call, peer), repeats)
        print(
            f"| {name} | {mine.seconds:.3g} | {error(mine.result):.0e} | {mine.megabytes:.0f} | "
            f"{peer} | {theirs.seconds:.3g} | {error(theirs.result):.0e} | {theirs.megabytes:.0f} "
            f"| {theirs.seconds / mine.seconds:.1f} |",
            flush=True,
        )


def self_scoring(shape, d, scratch):
    names, times = list("xy"[:d]), []
    for rows in (2_500_000, 10_000_000):
        points = cloud(rows, d) if shape == "blobs" else np.exp(cloud(rows, d))
        source = Path(scratch, "rows.parquet")
        pq.write_table(pa.table(list(points.T), names=names), source)
        run = partial(job, source, names, Path(scratch, "out"))
        scored = measure_compiled(partial(run, {"grid": False, "score": {}}), 3)
        times.append(scored.seconds)
    grid = measure_compiled(partial(run, {}), 3)
    scores = scored.result.scores["log_density"].to_numpy()
    h = scored.result.summary["bandwidth"].to_numpy()
    checked = np.r_[0:5, np.argsort(scores)[[0, 10, 100, 1000, 10_000]]]
    error = np.abs(scores[checked] - true_scores(points, np.diag(h * h), points[checked])).max()
    print(
        f"| {shape}, {d}-D | {times[0]:.2f} | {times[1]:.2f} | {error:.0e} | "
        f"{scored.megabytes:.0f} | {grid.seconds:.3f} | {times[1] / grid.seconds:.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scores", "quartic", "small", "self"])
    parts = parser.parse_args().parts
    print("| job | s | error | MB | peer | s | error | MB | times as fast |\n" + "| --- " * 9 + "|")
    for d in (2, 15) if "scores" in parts else ():
        peers = ["SciPy", "scikit-learn"]
        beside_peers(f"exact scores, {d}-D", partial(score, d=d), peers, partial(score_error, d), 1)
    if "quartic" in parts and not importlib.util.find_spec("xrspatial"):
        print("| quartic grids: skipped, as xarray-spatial needs Python 3.12 or newer |")
    elif "quartic" in parts:
        for radius in (8, 50):
            call, error = partial(quartic, radius=radius), partial(quartic_error, radius)
            beside_peers(f"quartic, radius {radius}", call, ["xarray-spatial"], error, 1)
    if "small" in parts:
        beside_peers("1,000 points", small, ["KDEpy"], small_error, 300)
    if "self" in parts:
        print(
            "\n| rows scored against themselves | 2.5M, s | 10M, s | error | MB | grid job, s | "
            "times its cost |"
        )
        print("| --- " * 7 + "|")
        for shape in ("blobs", "long tails"):
            for d in (1, 2):
                with tempfile.TemporaryDirectory() as scratch:
                    self_scoring(shape, d, scratch)


if __name__ == "__main__":
    main()
