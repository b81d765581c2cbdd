"""Each format's writer on a map of a million cells, beside its library alone."""

import itertools
import json
import tempfile
import timeit
from functools import partial
from pathlib import Path

import contourpy
import datasets
import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
import shapely
import xarray

import pipeline
from pipeline.outputs.formats.cog import COG
from pipeline.outputs.formats.writers import writer_of
from pipeline.outputs.runs import publishing


def parquet_alone(result, _):
    table = result.density
    return lambda folder: pq.write_table(table, folder / "table", use_dictionary=False)


def zarr_alone(result, _):
    dataset = xarray.open_zarr(result.path / "density.zarr").load()
    return lambda folder: dataset.to_zarr(folder / "store", mode="w", consolidated=False)


def cog_alone(result, _):
    with rasterio.open(result.path / "density.tif") as raster:
        values, profile = raster.read(), raster.meta | COG | {"driver": "COG"}

    def write(folder):
        with rasterio.open(folder / "raster.tif", "w", num_threads="all_cpus", **profile) as raster:
            raster.write(values)

    return write


def contours_alone(result, field):
    """Thresholds from the sorted cells, contourpy's polygons, and shapely's checks and GeoJSON."""
    grid, (values,) = field.grid, field.values

    def write(folder):
        order = np.argsort(values, axis=None)[::-1]
        mass = (values * grid.cell_volumes()).ravel()[order].cumsum()
        lines = contourpy.contour_generator(grid.centres(0), grid.centres(1), values.T)
        features = []
        for threshold in values.ravel()[order[mass.searchsorted([0.5, 0.95])]]:
            pairs = zip(*lines.filled(threshold, np.inf), strict=True)
            rings = [np.split(points, starts[1:-1]) for points, starts in pairs]
            shape = shapely.MultiPolygon([(own[0], own[1:]) for own in rings])
            features.append(shapely.to_geojson(shapely.make_valid(shape)))
        (folder / "shapes").write_text(json.dumps(features))

    return write


def h3_alone(result, field):
    """Given the cells: their names, areas and centres, and the grid's value at each centre."""
    cells = list(map(h3.str_to_int, pq.read_table(result.path / "h3.parquet")["h3"].to_pylist()))
    grid, (values,) = field.grid, field.values

    def write(folder):
        centres = np.fromiter(itertools.chain(*map(h3.cell_to_latlng, cells)), float)
        density = values[
            tuple(((centres.reshape(-1, 2)[:, ::-1] - grid.low) // grid.cell).astype(int).T)
        ]
        mass = density * np.fromiter(map(h3.cell_area, cells), float)
        table = pa.table({"h3": list(map(h3.int_to_str, cells)), "mass": mass, "density": density})
        pq.write_table(table, folder / "table")

    return write


ALONE = {"parquet": parquet_alone, "zarr": zarr_alone, "cog": cog_alone}
ALONE |= {"contours": contours_alone, "h3": h3_alone}


def main():
    given = []

    def spying(name):
        def write(run, field, folder):
            given[:] = run, field
            writer_of(name)(run, field, folder)

        return write

    def best(write):
        with tempfile.TemporaryDirectory() as scratch:
            return min(timeit.repeat(partial(write, Path(scratch)), number=1, repeat=3))

    publishing.writer_of = spying
    with tempfile.TemporaryDirectory() as scratch:
        result = pipeline.run(
            {
                "input": {"path": datasets.cities(), "lon": "lon", "lat": "lat"},
                "estimate": {"bandwidth": "100km"},
                "grid": {"bounds": [[-180, 180], [-90, 90]], "cell": 0.25},
                "output": {"path": scratch, "formats": list(ALONE), "h3_resolution": 5},
            }
        )
        print("| format | s | beside | s | times its cost |\n" + "| --- " * 5 + "|")
        for name in (*ALONE, "report"):
            seconds, alone = best(partial(writer_of(name), *given)), ALONE.get(name)
            peer = best(alone(result, given[1]) if alone else partial(writer_of("png"), *given))
            beside = "its library" if alone else "`png`"
            print(f"| `{name}` | {seconds:.3f} | {beside} | {peer:.3f} | {seconds / peer:.2f} |")


if __name__ == "__main__":
    main()
