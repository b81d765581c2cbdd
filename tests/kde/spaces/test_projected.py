"""Two columns with a projected reference system are a map."""

import json

import numpy as np
import pytest
import shapely

import pipeline
from pipeline.outputs.text.closing import closing_summary


@pytest.fixture
def strip(rng):
    """Rows along a road, five times as long as it is wide, in metres."""
    return {"x": rng.normal(5e5, 2500, 1500), "y": rng.normal(5e6, 500, 1500)}


@pytest.mark.parametrize(("crs", "units"), [("EPSG:32615", 150), ("EPSG:2263", 492.125)])
def test_lengths_are_converted_to_the_systems_unit(run, strip, crs, units):
    by_length = run(strip, crs=crs, bandwidth="150m", cell="0.15 km")
    assert by_length.summary["bandwidth"].to_pylist() == pytest.approx([units] * 2)
    assert by_length.grid.cell == pytest.approx([units] * 2)
    by_number = run(strip, bandwidth=units, bounds=by_length.grid.bounds, size=by_length.grid.size)
    assert by_length.grid_values() == pytest.approx(by_number.grid_values(), abs=1e-11)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": "cv"},
        {"bandwidth": "scott"},
        {"kernel": "quartic"},
        {"method": "histogram"},
    ],
)
def test_kernels_are_round_and_cells_square(run, strip, options):
    result = run(strip, crs="EPSG:32615", **options)
    first, second = result.summary["bandwidth"].to_pylist()
    assert first == pytest.approx(second)
    assert result.grid.cell[0] == pytest.approx(result.grid.cell[1])


def test_unless_told_otherwise(run, strip):
    told = run(strip, crs="EPSG:32615", bandwidth="silverman", covariance="diagonal")
    assert told.summary["bandwidth"] == run(strip, bandwidth="silverman").summary["bandwidth"]


def test_the_unit_is_named(run, strip):
    assert "150 m (given)" in closing_summary(run(strip, crs="EPSG:32615", bandwidth="150m"))
    axes, legend = pipeline.density(strip, crs="EPSG:32615").plot().axes
    assert (axes.get_xlabel(), axes.get_aspect()) == ("x (m)", 1)
    assert "share per m²" in legend.get_ylabel()


@pytest.mark.parametrize(
    "options", [{}, {"crs": "EPSG:4326"}, {"crs": "EPSG:32615", "transform": "log"}]
)
def test_a_length_needs_a_projection(run, strip, options):
    with pytest.raises(pipeline.ConfigError, match="is a length, which needs"):
        run(strip, bandwidth="150m", **options)


def test_contours_of_two_plain_columns(run):
    result = run(
        {"age": [400.0], "pay": [-3e4]}, bandwidth=[2, 100], formats=["contours"], levels=0.5
    )
    (feature,) = json.loads((result.path / "contours.geojson").read_text())["features"]
    ellipse = shapely.geometry.shape(feature["geometry"])
    assert ellipse.centroid.coords[0] == pytest.approx((400, -3e4))
    assert ellipse.area == pytest.approx(2 * np.log(2) * np.pi * 200, rel=0.01)
    assert feature["properties"]["area_km2"] is None
