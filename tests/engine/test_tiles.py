"""A tiled grid is the untiled one, and Zarr holds it."""

import importlib.util
from datetime import date

import duckdb
import numpy as np
import pytest
import xarray
from reference import error

import pipeline
from pipeline.cli import main


@pytest.fixture
def table(write, rng):
    n = 3000
    polar = np.append(np.minimum(rng.normal(86, 3, n - 2), 90), [90, -90])
    columns = {"x": rng.lognormal(size=n), "y": rng.normal(size=n), "z": rng.normal(size=n).round()}
    columns |= {"lon": rng.normal(180, 15, n), "lat": rng.normal(30, 9, n), "polar": polar}
    columns |= {"all": rng.uniform(-180, 180, n), "w": rng.random(n), "g": rng.integers(3, size=n)}
    return write(columns | {"many": rng.integers(40, size=n)}, files=4)


WORLD = {"bounds": [[-180, 180], [-90, 90]], "size": [70, 40]}
MAP = {"lon": "lon", "lat": "lat"}
JOBS = [
    {"columns": "x", "size": 300},
    {"columns": "x", "group_by": "many", "size": 50, "adjust": [1, 2], "weight": "w"},
    {"columns": "x", "group_by": "many", "size": 50, "transform": "boxcox", "bounds": [0, 9]},
    {"columns": ["x", "y"], "size": [50, 40], "group_by": "g", "quantity": "intensity"},
    {"columns": ["x", "y"], "size": 40, "transform": ["sqrt", None], "bounds": [[0, 4], [-2, 2]]},
    {
        "columns": ["x", "y"],
        "size": 40,
        "covariance": "full",
        "value": "mean",
        "bounds": [[0, 4], [0, 2]],
    },
    {
        "columns": ["x", "y"],
        "size": 40,
        "kernel": "quartic",
        "bounds": [[0, 2], [-1, 1]],
        "tolerance": 0,
    },
    {
        "columns": ["x", "y"],
        "size": 40,
        "kernel": "exponential",
        "value": "center",
        "bounds": [[0, 2], [9, 11]],
    },
    {"columns": "x", "size": 300, "kernel": "linear", "bandwidth": 2, "weight": "w"},
    {"columns": ["x", "y"], "size": 40, "kernel": "exponential", "bounds": [[0, 2], [-1, 1]]},
    {"columns": ["x", "y"], "size": 40, "kernel": "quartic", "value": "mean", "group_by": "g"},
    {**MAP, "kernel": "exponential", "bandwidth": "100km", "size": [40, 20], "value": "center"},
    {"columns": ["x", "y", "z"], "size": 18, "bounds": [[0, 3]] * 3},
    {"columns": ["z", "y"], "method": "histogram", "bounds": [[-16, 16], [-3, 3]], "size": 32},
    {**MAP, **WORLD, "bandwidth": "400km", "weight": "w"},
    {**MAP, **WORLD, "bandwidth": "30km"},
    {**MAP, **WORLD, "bandwidth": "5000km"},
    {**MAP, **WORLD, "method": "histogram"},
    {**MAP, "bounds": [[150, -140], [0, 60]], "cell": 1, "group_by": "g"},
    {**MAP, "bounds": [[-170, 175], [0, 60]], "cell": 3, "bandwidth": "600km"},
    {
        "lon": "all",
        "lat": "polar",
        "bounds": [[-180, 180], [70, 90]],
        "size": [50, 40],
        "bandwidth": "90km",
    },
    {
        "lon": "all",
        "lat": "polar",
        **WORLD,
        "bandwidth": "900km",
        "kernel": "quartic",
        "value": "center",
    },
    {**MAP, "cell": 2, "bandwidth": "400km", "incremental": True},
]


@pytest.mark.parametrize("options", JOBS, ids=str)
def test_tiled_equals_untiled(run, table, tiny_tiles, options):
    whole = run(table, **options)
    tiny_tiles()
    tiled = run(table, formats=["parquet", "zarr"], sparse=False, **options)
    assert (tiled.path / "density.parquet").is_dir()
    assert tiled.manifest["grid"] == whole.manifest["grid"]
    allowed = (1e-3 if whole.manifest["grid"]["value"] == "mean" else 1e-4) * options.get(
        "tolerance", 1
    )
    for ours, theirs in zip(tiled.grid_values(), whole.grid_values(), strict=True):
        assert error(ours, theirs) <= allowed + 1e-10
    assert tiled.summary["mass_in_grid"].to_numpy() == pytest.approx(
        whole.summary["mass_in_grid"].to_numpy(), rel=1e-3
    )
    if options.get("group_by") == "many":
        assert tiled.summary["modes"] == whole.summary["modes"]
    stored = xarray.open_zarr(tiled.path / "density.zarr")[options.get("quantity", "density")]
    values = stored.transpose(..., *whole.manifest["grid"]["axes"]).values.reshape(
        tiled.grid_values().shape
    )
    assert error(values, tiled.grid_values()) <= 1e-14
    assert main(["verify", str(tiled.path)]) == 0


def test_a_huge_sparse_map(configure, tmp_path):
    data = {"lon": [179.999, 10, 0], "lat": [0, 50, -89.9]}
    options = {"bandwidth": "1km", "bounds": WORLD["bounds"], "cell": 0.005}
    result = pipeline.run(configure(data, formats=["parquet", "zarr", "png"], **options))
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=1e-3)
    assert sum(file.stat().st_size for file in result.path.rglob("*")) < 3e7
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"latest", "latest.json", "runs"}
    peak, parts = 1 / 3 / (2 * np.pi), f"'{tmp_path}/out/latest/density.parquet/*.parquet'"
    query = f"SELECT max(density) FROM {parts} WHERE lon < -179 AND abs(lat) < 1"
    assert duckdb.sql(query).fetchall()[0][0] == pytest.approx(peak, rel=0.15)
    lazy = result.to_xarray()
    assert lazy.shape == (36_000, 72_000)
    assert lazy.sel(lon=10, lat=50, method="nearest").compute() == pytest.approx(peak, rel=0.1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cell": 1e-6}, "in all"),
        ({"cell": 1e-4, "bandwidth": "900km"}, "1,024 tiles"),
        ({"cell": 1e-4, "bandwidth": "20km"}, "The rows reach"),
        ({"cell": 0.01, "method": "knn"}, "134,217,728 in all"),
    ],
)
def test_work_past_the_limits_is_refused(run, table, options, words):
    with pytest.raises(pipeline.ConfigError, match=rf"{words}.*grid\.cell"):
        run(table, lon="all", lat="lat", bounds=WORLD["bounds"], **options)


def test_a_grid_that_no_row_reaches(run, tiny_tiles):
    tiny_tiles()
    result = run(
        {"x": [1.0], "y": [1.0]},
        bandwidth=1,
        bounds=[[90, 99]] * 2,
        size=40,
        formats=["parquet", "png"],
    )
    assert len(result.density) == 0 and result.summary["mass_in_grid"].to_pylist() == [0, 0]


def test_zarr_has_coordinates_units_and_a_crs(run, table):
    result = run(table, **MAP, **WORLD, group_by="g", formats=["parquet", "zarr"])
    stored = xarray.open_zarr(result.path / "density.zarr")
    assert stored.density.dims == ("g", "lat", "lon") and stored.density.units == "km-2"
    assert (
        stored.lon.units == "degrees_east"
        and "WGS 84" in stored[stored.density.grid_mapping].crs_wkt
    )
    xarray.testing.assert_equal(
        stored.density.drop_vars("spatial_ref").transpose("g", "lon", "lat"), result.to_xarray()
    )
    data = {"a/b": [1.0, 2], "y": [1.0, 3], "k": ["../u", None], "d": [date(2026, 1, 2)] * 2}
    options = {"columns": ["a/b", "y"], "group_by": ["k", "d"], "crs": "EPSG:32615", "bandwidth": 1}
    stored = xarray.open_zarr(run(data, formats="zarr", **options).path / "density.zarr").density
    assert stored.dims == ("group", "y", "a_b") and stored.units == "m-2"
    assert stored.k.values.tolist() == ["../u", "(null)"] and stored.d[0] == np.datetime64(
        "2026-01-02"
    )


def test_a_missing_extra_is_named_before_the_work(run, monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pipeline.ConfigError, match=r"\.\[zarr\]"):
        run(tmp_path / "not even there", columns="x", formats="zarr")
