"""The error of a density table, from direct sums over every row at some of its cells."""

import numpy as np
import pyarrow.parquet as pq
from contenders import RADIUS_KM
from scipy.integrate import quad

CELLS = 60


def worst_error(job, source, table_path, h):
    """As a share of the peak, over the highest cells and as many drawn by their density."""
    table = pq.read_table(table_path)
    *names, _ = table.column_names
    density = np.nan_to_num(table["density"].to_numpy()).clip(0)
    drawn = np.random.default_rng(0).choice(
        len(density), CELLS // 2, replace=False, p=density / density.sum()
    )
    cells = np.r_[np.argsort(density)[-CELLS // 2 :], drawn]
    places = np.column_stack([table[name].to_numpy()[cells] for name in names])

    sums, rows = np.zeros(len(cells)), 0
    reach = 9 * (np.degrees(h / RADIUS_KM) if job == "map" else h)
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        points = np.array([column.to_numpy() for column in pq.read_table(path, columns=names)])
        points = points[:, np.argsort(points[-1])]
        rows += points.shape[1]
        for k, place in enumerate(places):
            near = points[:, slice(*np.searchsorted(points[-1], place[-1] + [-reach, reach]))]
            sums[k] += np.exp(-0.5 * _squared_distance(job, near, place) / h**2).sum()
    exact = sums / rows / _mass(job, h, len(names))
    return float(np.abs(density[cells] - exact).max() / exact.max())


def _squared_distance(job, points, place):
    if job != "map":
        return ((points - place[:, None]) ** 2).sum(axis=0)
    (lon, lat), (lon0, lat0) = np.radians(points), np.radians(place)
    haversine = (
        np.sin((lat - lat0) / 2) ** 2 + np.cos(lat) * np.cos(lat0) * np.sin((lon - lon0) / 2) ** 2
    )
    return (2 * RADIUS_KM * np.arcsin(np.sqrt(haversine.clip(0, 1)))) ** 2


def _mass(job, h, axes):
    if job != "map":
        return (2 * np.pi * h**2) ** (axes / 2)
    return quad(
        lambda d: np.exp(-0.5 * (d / h) ** 2) * 2 * np.pi * RADIUS_KM * np.sin(d / RADIUS_KM),
        0,
        12 * h,
    )[0]
