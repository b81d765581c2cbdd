"""Each job as this pipeline and as its peer would do it: read Parquet, write a Parquet table.

A contender takes the input and a scratch folder. It returns the table's path, the bandwidth it
used, and the seconds to add for work that it extrapolated rather than did.
"""

import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

RADIUS_KM = 6371.0088
MAP_KM, FLAT_H, CELL = 100.0, 1.0, 0.25
CURVE_CELLS = 1 << 14
SAMPLED_CELLS = 5000

WORLD = {"bounds": [[-180, 180], [-90, 90]], "cell": CELL}
SETTINGS = {
    "curve": ({"columns": ["amount"]}, {"bandwidth": "silverman"}, {"size": CURVE_CELLS}),
    "plane": ({"columns": ["lon", "lat"]}, {"bandwidth": FLAT_H}, WORLD),
    "map": ({"lon": "lon", "lat": "lat"}, {"bandwidth": f"{MAP_KM}km"}, WORLD),
}


def config(job, source, scratch):
    columns, estimate, grid = SETTINGS[job]
    output = {"path": str(scratch), "formats": ["parquet"]}
    return {
        "input": {"path": str(source), **columns},
        "estimate": estimate,
        "grid": grid,
        "output": output,
    }


def ours(job, source, scratch):
    import pipeline

    result = pipeline.run(config(job, source, scratch), force=True)
    return result.path / "density.parquet", result.summary["bandwidth"][0].as_py(), 0.0


def _world_cells():
    lon, lat = np.arange(-180, 180, CELL) + CELL / 2, np.arange(-90, 90, CELL) + CELL / 2
    return lon.repeat(len(lat)), np.tile(lat, len(lon))


def _write(scratch, **columns):
    pq.write_table(pa.table(columns), scratch / "peer.parquet", use_dictionary=False)
    return scratch / "peer.parquet"


def kdepy_curve(source, scratch):
    from KDEpy import FFTKDE

    estimate = FFTKDE(bw="silverman").fit(pq.read_table(source, columns=["amount"])[0].to_numpy())
    amount, density = estimate.evaluate(CURVE_CELLS)
    return _write(scratch, amount=amount, density=density), float(estimate.bw), 0.0


def kdepy_plane(source, scratch):
    from KDEpy import FFTKDE

    points = np.column_stack([c.to_numpy() for c in pq.read_table(source, columns=["lon", "lat"])])
    lon, lat = _world_cells()
    density = FFTKDE(bw=FLAT_H).fit(points).evaluate(np.column_stack([lon, lat]))
    return _write(scratch, lon=lon, lat=lat, density=density), FLAT_H, 0.0


def datashader_map(source, scratch):
    import dask.dataframe as dd
    import datashader
    from scipy.ndimage import gaussian_filter

    canvas = datashader.Canvas(int(360 / CELL), int(180 / CELL), (-180, 180), (-90, 90))
    counts = canvas.points(dd.read_parquet(source, columns=["lon", "lat"]), "lon", "lat").to_numpy()
    side = np.radians(CELL) * RADIUS_KM
    blurred = gaussian_filter(counts.T.astype(float), MAP_KM / side, mode=("wrap", "constant"))
    lon, lat = _world_cells()
    density = blurred.ravel() / (counts.sum() * side**2 * np.cos(np.radians(lat)))
    return _write(scratch, lon=lon, lat=lat, density=density), MAP_KM, 0.0


def sklearn_map(source, scratch, atol_per_km2):
    """Scores a sample of cells on one core; the rest is extrapolated, with perfect scaling."""
    from sklearn.neighbors import KernelDensity

    table = pq.read_table(source)
    estimate = KernelDensity(
        bandwidth=MAP_KM / RADIUS_KM, metric="haversine", atol=atol_per_km2 * RADIUS_KM**2
    )
    estimate.fit(np.radians(np.column_stack([table["lat"], table["lon"]])))
    lon, lat = _world_cells()
    sample = np.random.default_rng(0).choice(len(lon), SAMPLED_CELLS, replace=False)
    started = time.perf_counter()
    scores = estimate.score_samples(np.radians(np.column_stack([lat[sample], lon[sample]])))
    seconds = time.perf_counter() - started
    density = np.full(len(lon), np.nan)
    density[sample] = np.exp(scores) / RADIUS_KM**2
    extra = seconds * (len(lon) / SAMPLED_CELLS / os.cpu_count() - 1)
    return _write(scratch, lon=lon, lat=lat, density=density), MAP_KM, extra
