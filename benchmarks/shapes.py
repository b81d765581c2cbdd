"""Tables of shapes that the product was not tuned to, for the survey."""

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

WRITING = {"zstd": {"compression": "zstd"}, "one row group": {"row_group_size": 1 << 26}}


def _columns(shape, rng, count):
    x, y = rng.normal(size=(2, count))
    if shape == "heavy-tailed":
        x, y = rng.standard_cauchy((2, count))
    lon, lat = (10 + 12 * x + 180) % 360 - 180, (45 + 6 * y).clip(-90, 90)
    if shape == "one city":
        lon, lat = 2.35 + 0.08 * x, 48.85 + 0.05 * y
    if shape == "whole globe":
        lon, lat = rng.uniform(-180, 180, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    columns = {"x": x, "y": y, "lon": lon, "lat": lat}
    if shape == "sorted":
        order = np.argsort(x)
        return {name: own[order] for name, own in columns.items()}
    if shape == "tied":
        return {name: own.round() for name, own in columns.items()}
    if shape == "float32":
        return {name: own.astype(np.float32) for name, own in columns.items()}
    if shape == "nullable":
        return {name: pa.array(own, mask=rng.random(count) < 0.1) for name, own in columns.items()}
    if shape == "points":
        head = np.zeros(count, [("order", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
        head["order"], head["kind"], head["x"], head["y"] = 1, 1, lon, lat
        wkb = pa.FixedSizeBinaryArray.from_buffers(pa.binary(21), count, [None, pa.py_buffer(head)])
        return {"geometry": wkb.cast(pa.binary())}
    if shape == "export":
        start, seconds = np.datetime64("2026-01-01", "s"), rng.integers(30 * 86400, size=count)
        times = pc.strftime(pa.array(start + seconds), "%d/%m/%Y %H:%M")
        return {"time": times, "x": pa.array((100 * x).round(2), mask=y > 2), "y": y}
    if shape == "plain":
        times = np.datetime64("2026-01-01", "us") + rng.integers(30 * 86400 * 10**6, size=count)
        names = pa.array([f"shop {k}" for k in range(20)]).take(rng.integers(20, size=count))
        return columns | {"z": x * y, "positive": np.exp(x), "shop": names, "time": times}
    return columns


def table(shape, rows):
    """A folder."""
    folder = datasets.DATA / f"shape-{shape}-{rows}"
    if not folder.exists():
        unfinished, rng = folder.with_suffix(".tmp"), np.random.default_rng(1)
        unfinished.mkdir(parents=True, exist_ok=True)
        files = 1 if shape in ("sorted", "one row group") else max(rows // 5_000_000, 1)
        for number in range(files):
            own = pa.table(_columns(shape, rng, rows // files))
            if shape in ("csv", "export"):
                own = own.select(["x"]) if shape == "csv" else own
                pyarrow.csv.write_csv(own, unfinished / f"{number}.csv")
            else:
                # A dictionary of random numbers only slows the writing.
                options = {"use_dictionary": shape == "tied" or ["shop"], **WRITING.get(shape, {})}
                pq.write_table(own, unfinished / f"{number}.parquet", **options)
        unfinished.rename(folder)
    return folder
