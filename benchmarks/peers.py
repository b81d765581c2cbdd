"""Each kernel, method and kind of input beside its fastest peer."""

import argparse
import tempfile
import timeit
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import shapely
import shapes
from KDEpy import FFTKDE
from scipy.spatial import cKDTree
from sklearn.neighbors import KernelDensity

import pipeline

# KDEpy's name, and its bandwidth for ours of 1: it takes the one-column kernel's deviation.
KDEPY = {
    "gaussian": ("gaussian", 1.0),
    "exponential": ("exponential", 2**0.5),
    "tophat": ("box", 3**-0.5),
    "boxcar": ("box", 12**-0.5),
    "linear": ("tri", 6**-0.5),
    "epanechnikov": ("epa", 5**-0.5),
    "cosine": ("cosine", (1 - 8 / np.pi**2) ** 0.5),
    "quartic": ("biweight", 7**-0.5),
    "triweight": ("triweight", 1 / 3),
}
# Columns, cells along each, and the kernel's deviation. The first two are about what a rule gives
# a million rows; the last makes `epanechnikov` 50 cells in radius.
GRIDS = {"1-D": (1, 1024, 0.1), "2-D": (2, 512, 0.1), "2-D, wide": (2, 512, 0.61)}


def best(call):
    """Warming up is a negligible part of a call that takes half a minute, so that is run once."""
    started, result = timeit.default_timer(), call()
    first = timeit.default_timer() - started
    repeats = 5 if first < 0.3 else 2 if first < 30 else 0
    return min([first, *timeit.repeat(call, number=1, repeat=repeats)]), result


def rounded(number):
    return f"{float(f'{number:.2g}'):g}"


def kernel_cell(rows, kernel, size, deviation):
    """Times as fast as KDEpy, and the two errors against exact sums at 30 cells."""
    name, scale = KDEPY[kernel]
    options = {"kernel": kernel, "bandwidth": deviation / scale}
    grid = {"bounds": [[-7, 7]] * rows.shape[1], "size": size, "value": "center"}
    seconds, ours = best(lambda: pipeline.density(rows, **grid, **options))
    places = np.stack(np.meshgrid(*ours.axes, indexing="ij"), -1).reshape(-1, rows.shape[1])
    peer = FFTKDE(name, deviation, norm=np.inf if kernel == "boxcar" else 2)
    theirs, values = best(lambda: peer.fit(rows).evaluate(places))
    cells = np.random.default_rng(0).choice(np.flatnonzero(np.abs(places).max(axis=1) < 1.5), 30)
    truth = np.exp(pipeline.KernelDensity(**options).fit(rows).score_samples(places[cells]))
    own, other = (
        np.abs(v.ravel()[cells] - truth).max() / truth.max() for v in (ours.values, values)
    )
    return f"{rounded(theirs / seconds)} ({own:.0e}, {other:.0e})"


def kernels(count):
    print(f"\n| kernel, {count:,} rows | {' | '.join(GRIDS)} |\n" + "| --- " * 4 + "|")
    rows = np.random.default_rng(1).normal(size=(count, 2))
    for kernel in KDEPY:
        cells = (
            kernel_cell(np.ascontiguousarray(rows[:, :axes]), kernel, size, deviation)
            for axes, size, deviation in GRIDS.values()
        )
        print(f"| `{kernel}` | {' | '.join(cells)} |", flush=True)


def in_memory(count):
    """Each job's name, our call, the peer's name, and its call."""
    rng = np.random.default_rng(1)
    rows, weights = rng.normal(size=(count, 2)), rng.random(count)
    grid, x = {"bounds": [[-7, 7]] * 2, "size": 256}, rows[:, 0].copy()
    places = np.stack(np.meshgrid(*[np.linspace(-7, 7, 256)] * 2, indexing="ij"), -1).reshape(-1, 2)
    ours = partial(pipeline.density, rows, **grid)
    yield (
        "2-D `histogram`",
        partial(ours, method="histogram"),
        "NumPy",
        partial(np.histogramdd, rows, 256, grid["bounds"], density=True),
    )
    yield (
        "2-D `knn`",
        partial(ours, method="knn"),
        "SciPy's k-d tree",
        lambda: cKDTree(rows).query(places, [10], workers=-1),
    )
    yield (
        "2-D `epanechnikov`, cell means",
        partial(ours, kernel="epanechnikov", bandwidth=0.2, value="mean"),
        "KDEpy",
        lambda: FFTKDE("epa", 0.09).fit(rows).evaluate(places),
    )
    yield (
        "1-D, weights",
        partial(pipeline.density, x, weights=weights, bandwidth=0.06, size=1024),
        "KDEpy",
        lambda: FFTKDE(bw=0.06).fit(x, weights).evaluate(1024),
    )
    yield (
        "1-D, `sheather_jones`",
        partial(pipeline.density, x, bandwidth="sheather_jones", size=1024),
        "KDEpy's ISJ",
        lambda: FFTKDE(bw="ISJ").fit(x).evaluate(1024),
    )
    yield (
        "1-D, `log`",
        partial(pipeline.density, weights, transform="log", bandwidth="silverman", size=1024),
        "KDEpy",
        lambda: FFTKDE(bw="silverman").fit(np.log(weights)).evaluate(1024),
    )
    on_sphere = np.radians(rows * [6, 12] + [45, 10])
    for name, points, options in (
        ("2-D `epanechnikov`", rows, {"kernel": "epanechnikov", "bandwidth": 0.2}),
        (
            "`tophat` on the sphere",
            on_sphere,
            {"kernel": "tophat", "bandwidth": 0.02, "metric": "haversine"},
        ),
    ):
        own, peer = (
            partial(fit_and, kind(**options), points)
            for kind in (pipeline.KernelDensity, KernelDensity)
        )
        yield (
            f"{name}, 1,000 scores",
            partial(own, "score_samples", points[:1000]),
            "scikit-learn",
            partial(peer, "score_samples", points[:1000]),
        )
    own, peer = (partial(fit_and, kind(), rows) for kind in (pipeline.KernelDensity, KernelDensity))
    yield (
        "2-D, 100,000 draws",
        partial(own, "sample", 100_000),
        "scikit-learn",
        partial(peer, "sample", 100_000),
    )


def fit_and(estimator, rows, method, argument):
    return getattr(estimator.fit(rows), method)(argument)


def from_files(count, scratch):
    def ours(shape, **source):
        config = {"input": {"path": shapes.table(shape, count), **source}}
        config["output"] = {"path": scratch, "formats": ["parquet"]}
        return partial(pipeline.run, config, force=True)

    def curve(x):
        return FFTKDE(bw="silverman").fit(x.to_numpy()).evaluate(1024)

    def csv(shape, **options):
        return pd.concat(
            pd.read_csv(own, **options) for own in shapes.table(shape, count).iterdir()
        )

    def csv_by_day():
        table = csv("export", usecols=["time", "x"], parse_dates=["time"], dayfirst=True).dropna()
        return [curve(own) for _, own in table.groupby(table.time.dt.normalize()).x]

    def by(key):
        table = pd.read_parquet(shapes.table("plain", count), columns=["x", key])
        keys = table.time.dt.tz_localize("CET").dt.normalize() if key == "time" else key
        return [curve(own) for _, own in table.groupby(keys).x]

    def wkb():
        points = shapely.from_wkb(pq.read_table(shapes.table("points", count))[0].to_numpy())
        return FFTKDE(bw=0.5).fit(shapely.get_coordinates(points)).evaluate(256)

    days = {"column": "time", "bucket": "day", "timezone": "CET"}
    yield (
        "1-D, 20 groups",
        ours("plain", columns="x", group_by="shop"),
        "pandas, KDEpy",
        partial(by, "shop"),
    )
    yield (
        "1-D, 30 days",
        ours("plain", columns="x", time=days),
        "pandas, KDEpy",
        partial(by, "time"),
    )
    yield "1-D, CSV", ours("csv", columns="x"), "pandas, KDEpy", lambda: curve(csv("csv").x)
    yield (
        "1-D, CSV of three columns, with gaps",
        ours("export", columns="x"),
        "pandas, KDEpy",
        lambda: curve(csv("export", usecols=["x"]).x.dropna()),
    )
    yield (
        "The same by day, written day first",
        ours("export", columns="x", time=days),
        "pandas, KDEpy",
        csv_by_day,
    )
    yield (
        "A map of WKB points",
        ours("points", geometry="geometry", crs="EPSG:4326"),
        "shapely, KDEpy",
        wkb,
    )


def others(count):
    print(f"\n| job, {count:,} rows | s | peer | s | times as fast |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, ours, peer, theirs in (*in_memory(count), *from_files(count, scratch)):
            own, other = best(ours)[0], best(theirs)[0]
            own, other, ratio = map(rounded, (own, other, other / own))
            print(f"| {name} | {own} | {peer} | {other} | {ratio} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["kernels", "others"])
    options = parser.parse_args()
    for table in (kernels, others):
        if options.only in (None, table.__name__):
            table(options.rows)


if __name__ == "__main__":
    main()
