"""h3.parquet, against points drawn from the estimate and counted by h3 itself."""

from collections import Counter

import h3
import numpy as np
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from checkout import ROOT
from processes import saved
from test_contours import WORLD, drawn_round

import pipeline
from pipeline.cli import main


def hexagons(result):
    return pq.read_table(result.path / "h3.parquet").to_pandas()


def check_shares(table, lon, lat, resolution):
    counts = Counter(h3.latlng_to_cell(b, a, resolution) for a, b in zip(lon, lat, strict=True))
    assert table.h3.is_unique and table.mass.sum() == pytest.approx(1, abs=1e-3)
    drawn = np.array([counts[cell] for cell in table.h3]) / len(lon)
    assert (
        abs(drawn - table.mass) < 0.02 * table.mass + 5 * np.sqrt(table.mass / len(lon)) + 3e-5
    ).all()


@pytest.mark.parametrize(
    ("lon", "lat", "resolution", "grid"),
    [
        (10, 50, 0, {}),
        (10.5, 64.7, 3, {}),  # A pentagon.
        (180, -20, 4, {}),
        (179.9, 0, 2, WORLD | {"cell": 0.1}),
        (0, 90, 1, {}),
        (0, 90, 3, {}),
        (40, -89.5, 3, {}),
        (179.9, 0, 3, WORLD | {"cell": 0.04}),
    ],
)
def test_shares(run, rng, lon, lat, resolution, grid):
    options = {"bandwidth": "100km", "formats": ["h3"], "h3_resolution": resolution}
    table = hexagons(run({"lon": [lon], "lat": [lat]}, **options, **grid))
    check_shares(table, *drawn_round([lon], [lat], 100, rng, 100_000), resolution)
    areas = [h3.cell_area(cell) for cell in table.h3]
    assert (table.mass / table.density).tolist() == pytest.approx(areas, rel=2e-3)


def test_hexagons_far_smaller_than_cells_by_group(run):
    data = {"lon": [0.5, 2.5, 0.5], "lat": [0.5] * 3, "g": ["a", "a", "b"], "w": [1, 3, 5]}
    options = {
        "method": "histogram",
        "bounds": [[0, 3], [0, 1]],
        "cell": 1,
        "quantity": "intensity",
    }
    table = hexagons(run(data, formats=["h3"], h3_resolution=7, **options))
    assert table.groupby("g").mass.sum().tolist() == pytest.approx([1, 1], abs=2e-4)
    middle = table[table.h3 == h3.latlng_to_cell(0.5, 0.5, 7)]
    assert middle.intensity.tolist() == pytest.approx([1 / 111.195**2, 5 / 111.195**2], rel=1e-3)


def test_projected_columns(run, rng):
    result = run({"x": [5e5], "y": [5e6]}, crs="EPSG:32615", bandwidth=5000, formats=["h3"])
    back = pyproj.Transformer.from_crs("EPSG:32615", "EPSG:4326", always_xy=True)
    check_shares(
        hexagons(result), *back.transform(*rng.normal([[5e5], [5e6]], 5000, (2, 100_000))), 6
    )


def test_too_many_hexagons(run):
    with pytest.raises(pipeline.ConfigError, match=r"h3_resolution to \d+ or less"):
        run({"lon": [0], "lat": [0]}, bandwidth="100km", formats=["h3"], h3_resolution=15)


@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:6933", "ESRI:54009", "EPSG:3413", "EPSG:3035"])
def test_a_world_in_any_projection_keeps_its_mass_and_its_contours(run, crs):
    cities = pq.read_table(ROOT / "configs/data/cities")
    lon, lat = (cities[name].to_numpy() for name in ("longitude", "latitude"))
    x, y = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(lon, lat)
    near = np.hypot(x, y) < 4e7
    options = {"formats": ["h3", "contours"], "h3_resolution": 2, "levels": [0.999]}
    result = run({"x": x[near], "y": y[near]}, crs=crs, bandwidth=4e5, **options)
    table = hexagons(result)
    assert table.mass.sum() == pytest.approx(1, abs=3e-3 if crs == "EPSG:3035" else 3e-4)
    assert abs(h3.cell_to_latlng(table.h3[table.mass.idxmax()])[1]) < 150
    region = shapely.from_geojson((result.path / "contours.geojson").read_text()).geoms[0]
    assert region.is_valid and shapely.contains_xy(region, lon[near], lat[near]).mean() > 0.998


def test_mass_that_a_projection_puts_off_the_earth_is_reported(run):
    options = {"bandwidth": 3e5, "formats": ["h3"], "h3_resolution": 1}
    result = run({"x": [0], "y": [7.3e6]}, crs="EPSG:6933", **options)
    assert "off the projection's map" in result.manifest["warnings"][0]


@pytest.mark.parametrize("grid", [{}, {"bounds": [[-40, 40]] * 2, "size": 5000}], ids=str)
def test_plan_refuses_what_run_refuses(configure, tmp_path, capsys, grid):
    for resolution, status in ((8, 0), (12, 2)):
        options = {"bandwidth": "100km", "formats": ["h3"], "h3_resolution": resolution, **grid}
        job = saved(configure({"lon": [0], "lat": [0]}, **options), tmp_path)
        assert main(["plan", job]) == status
    assert "Set output.h3_resolution to 9 or less" in capsys.readouterr().err
