"""Every format of a run with a region, and the mass in zones."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely
import xarray
from reference import RADIUS
from reference_maps import MapTruth, nodes_over, saved, scattered_in, star
from scipy import special

import pipeline
from pipeline.commands.verification import verify
from pipeline.kde.summation import coreset
from pipeline.progress import Silence


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("edge", ["diggle", "uniform"])
def test_all_formats_agree_on_what_is_outside(run, rng, tmp_path, tiny_tiles, tiled, edge):
    shape = star(rng, np.array([180, -20]), 4)
    lon, lat = scattered_in(rng, shape.intersection(shapely.box(170, -30, 181, -21)), 60).T
    options = {
        "region": saved(tmp_path / "a.geojson", shape),
        "edge": edge,
        "bandwidth": "25km",
        "size": 90,
    }
    expected = run({"lon": lon, "lat": lat}, **options).grid_values()[0]
    if tiled:
        tiny_tiles()
    formats = ["parquet", "cog", "zarr", "contours", "h3", "png", "report"]
    result = run({"lon": lon, "lat": lat}, formats=formats, h3_resolution=4, **options)
    with rasterio.open(result.path / "density.tif") as raster:
        assert np.isnan(raster.nodata)
        in_raster = raster.read(1)[::-1].T
    in_zarr = xarray.open_zarr(result.path / "density.zarr")["density"].to_numpy().T
    assert (expected == 0).any()
    for values in (result.grid_values()[0], in_raster, in_zarr):
        assert values == pytest.approx(expected, abs=1e-3 * np.nanmax(expected), nan_ok=True)
    mass = result.summary["mass_in_grid"][0].as_py()
    assert pq.read_table(result.path / "h3.parquet")["mass"].to_numpy().sum() == pytest.approx(
        mass, abs=1e-3
    )
    for feature in json.loads((result.path / "contours.geojson").read_text())["features"]:
        contour = shapely.transform(
            shapely.geometry.shape(feature["geometry"]),
            lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]]),
        )
        assert shapely.make_valid(contour).difference(shape).area < 1e-6
        assert feature["properties"]["mass"] == pytest.approx(
            feature["properties"]["level"], abs=0.01
        )
    assert "agree" in verify(str(result.path), Silence())


@pytest.mark.parametrize("bandwidth", [0.5, "silverman"])
def test_an_incremental_run_keeps_the_correction(configure, rng, tmp_path, monkeypatch, bandwidth):
    monkeypatch.setattr(coreset, "_MIN_ENTRIES", (1000,) * 3)
    shape = star(rng, np.zeros(2), 3)
    data = dict(zip("xy", scattered_in(rng, shape, 30_000).T, strict=True))
    config = configure(
        data, files=3, region=saved(tmp_path / "a.geojson", shape), bandwidth=bandwidth, size=40
    )
    pipeline.run(config | {"incremental": True})
    pq.write_table(pa.table(data)[:3000], tmp_path / "input0/later.parquet")
    kept, fresh = pipeline.run(config | {"incremental": True}), pipeline.run(config)
    assert kept.manifest["files_read"] == (1 if bandwidth == 0.5 else 4)
    peak = np.nanmax(fresh.grid_values())
    assert kept.grid_values() == pytest.approx(fresh.grid_values(), abs=1e-3 * peak, nan_ok=True)


def test_on_worker_processes(run, rng, tmp_path):
    shape = star(rng, np.zeros(2), 3)
    data = dict(zip("xy", scattered_in(rng, shape, 3000).T, strict=True))
    options = {
        "region": saved(tmp_path / "a.geojson", shape),
        "crs": "EPSG:4326",
        "adaptive": True,
        "size": 30,
    }
    on_threads, on_workers = (
        run(data, files=2, **options, **more) for more in ({}, {"workers": 1})
    )
    np.testing.assert_array_equal(on_workers.grid_values(), on_threads.grid_values())


def test_the_picture_shows_the_outline_and_nothing_outside(rng):
    rows = rng.uniform(0, 1, (500, 2))
    figure = pipeline.density(rows, region=shapely.Polygon([(0, 0), (1, 0), (0, 1)])).plot()
    figure.canvas.draw()
    pixels, axes = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3], figure.axes[0]
    inside, edge, outside = axes.transData.transform([(0.2, 0.2), (0.5, 0.5), (0.8, 0.8)]).astype(
        int
    )
    assert (pixels[outside[1], outside[0]] == 255).all()
    assert (pixels[inside[1], inside[0]] < 255).any()
    assert pixels[edge[1], edge[0] - 2 : edge[0] + 3].sum(axis=1).min() < 250


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("value", ["center", "mean"])
def test_zones_against_the_normal_distribution(run, rng, tmp_path, tiny_tiles, tiled, value):
    rows, groups = rng.normal(0, 1.5, (40, 2)), np.arange(40) % 2
    boxes = np.array([[-1, -1, 0.3, 2], [0.3, -1, 1.7, 2], [-20, -20, 20, 20], [50, 50, 51, 51]])
    path = saved(tmp_path / "z.geojson", *shapely.box(*boxes.T), name=["a", "b", "all", "far"])
    if tiled:
        tiny_tiles()
    data = {"x": rows[:, 0], "y": rows[:, 1], "g": groups}
    result = run(
        data,
        bandwidth=0.4,
        value=value,
        cell=0.2 if value == "center" else 0.1,
        zones={"path": path, "key": "name"},
    )
    assert result.zones.column_names == ["g", "name", "mass", "area_km2"]
    assert result.zones["area_km2"].null_count == 8
    shares = special.ndtr((boxes[:, None, 2:] - rows) / 0.4) - special.ndtr(
        (boxes[:, None, :2] - rows) / 0.4
    )
    expected = [shares.prod(axis=2)[:, groups == group].mean(axis=1) for group in (0, 1)]
    assert result.zones["mass"].to_numpy() == pytest.approx(np.ravel(expected), abs=3e-4)
    assert tiled or "as do the zones" in verify(str(result.path), Silence())


def test_zones_on_the_sphere_across_180_and_cut_to_a_region(run, rng, tmp_path):
    shape = star(rng, np.array([180, 60]), 4)
    rows = scattered_in(rng, shape, 15)
    west, east, north = (
        shapely.box(170, 50, 180, 61),
        shapely.box(-180, 50, -170, 61),
        shapely.box(170, 61, 190, 70),
    )
    result = run(
        {"lon": rows[:, 0], "lat": rows[:, 1]},
        bandwidth="60km",
        region=saved(tmp_path / "a.geojson", shape),
        zones={
            "path": saved(tmp_path / "z.geojson", west, north, east, code=[7, 3, 7]),
            "key": "code",
        },
    )
    truth = MapTruth(rows, 1.0, "gaussian", 60, True, nodes_over(shape, 0.3, True))
    places, areas = nodes_over(shape.intersection(north), 0.3, True)
    in_north = truth.at(places) @ areas
    assert result.zones["code"].to_pylist() == [7, 3]
    assert result.zones["mass"].to_numpy() == pytest.approx([1 - in_north, in_north], abs=1e-3)
    bands = RADIUS**2 * np.radians(20) * np.diff(np.sin(np.radians([50, 61, 70])))
    assert result.zones["area_km2"].to_numpy() == pytest.approx(bands, rel=1e-9)


def test_a_zones_area_is_on_the_earth_and_not_on_the_projection(rng):
    density = pipeline.density(rng.normal([0, 8.4e6], 100, (300, 2)), crs="EPSG:3857")
    table = density.zones([shapely.box(-1000, 8.399e6, 1000, 8.401e6)]).to_pylist()
    assert table == [
        {"zone": 0, "mass": pytest.approx(1, abs=1e-3), "area_km2": pytest.approx(1, rel=0.01)}
    ]


def test_mistakes_in_zones(run, tmp_path):
    data = {"x": [0, 1, 3], "y": [0, 2, 1], "g": [0, 0, 0]}
    path = saved(tmp_path / "z.geojson", shapely.box(70, 70, 71, 71), name=["a"], mass=[1], g=[5])
    with pytest.raises(pipeline.DataError, match=r"no column 'Name'\. Did you mean 'name'"):
        run(data, zones={"path": path, "key": "Name"})
    with pytest.raises(pipeline.ConfigError, match="would collide"):
        run(data, zones={"path": path, "key": "mass"})
    result = run(data, zones={"path": path, "key": "g"})
    assert result.zones.column_names[:2] == ["g", "zone_g"]
    assert "No zone holds any" in result.manifest["warnings"][0]
