"""density.tif, read back through GDAL."""

import importlib.util
import json

import numpy as np
import pytest
import rasterio

import pipeline


@pytest.mark.parametrize(
    ("data", "options", "epsg", "units"),
    [
        (
            {"lon": [10, 12], "lat": [50, 53]},
            {"bandwidth": "80km", "size": [1100, 600]},
            4326,
            "km-2",
        ),
        ({"lon": [178, -179], "lat": [-5, 0]}, {"bandwidth": "80km"}, 4326, "km-2"),
        (
            {"x": [5e5, 5.1e5], "y": [5e6, 5.02e6]},
            {"bandwidth": 4000, "crs": "EPSG:32615"},
            32615,
            "m-2",
        ),
        (
            {"lon": [178, -179, 150], "lat": [-5, 0, 19.9]},
            {"bandwidth": "8km", "bounds": [[140, -160], [-20, 20]], "cell": 0.011},
            4326,
            "km-2",
        ),
    ],
)
def test_each_cell_is_where_the_table_has_it(run, data, options, epsg, units):
    result = run(data, formats=["parquet", "cog"], **options)
    x, y, density = (column.to_numpy() for column in result.density.columns)
    with rasterio.open(result.path / "density.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.crs.to_epsg(), raster.units) == (epsg, (units,)) and raster.transform.e < 0
        assert bool(raster.overviews(1)) == (max(raster.shape) > 512)
        columns, rows = ~raster.transform @ (x + 360 * (x < raster.bounds.left), y)
        assert columns % 1 == pytest.approx(np.full(len(x), 0.5), abs=1e-6)
        values = raster.read(1)
    assert (values[rows.astype(int), columns.astype(int)] == density).all()
    assert values.sum() == pytest.approx(density.sum(), rel=1e-4)
    assert {path.name for path in result.path.iterdir()} == {
        *("density.tif", "density.parquet", "summary.parquet", "manifest.json")
    }


def test_groups_get_a_file_each_whatever_they_are_called(run):
    names = ["../x", "..\\x", "<x"]
    result = run({"lon": [0, 5, 9], "lat": [0] * 3, "g": names}, bandwidth="50km", formats=["cog"])
    peaks = {}
    for path in (result.path / "rasters").iterdir():
        with rasterio.open(path) as raster:
            lon, _ = raster.xy(*np.unravel_index(raster.read(1).argmax(), raster.shape))
            peaks[json.loads(raster.tags()["group"])["g"]] = round(lon)
    assert peaks == dict(zip(names, [0, 5, 9], strict=True))


@pytest.mark.parametrize("name", ["cog", "h3", "zarr"])
def test_a_missing_extra_is_named_before_the_input_is_looked_at(run, monkeypatch, name):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(pipeline.ConfigError, match=f"Install the {name} extra"):
        run("nowhere", lon="lon", lat="lat", formats=[name])


def test_a_raster_past_the_limit(run):
    options = {"bandwidth": "1km", "bounds": [[-180, 180], [-90, 90]], "cell": 0.001}
    with pytest.raises(pipeline.ConfigError, match="zarr in place of cog"):
        run({"lon": [0], "lat": [0]}, formats=["cog"], **options)
