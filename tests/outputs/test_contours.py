"""contours.geojson, against the Gaussian's known regions and against drawn points."""

import json

import numpy as np
import pyproj
import pytest
import shapely

import pipeline

RADIUS = 6371.0088
SPHERE = pyproj.Geod(a=RADIUS * 1000, f=0)


def regions(result):
    """Checked to be as RFC 7946 asks."""
    found = []
    for feature in json.loads((result.path / "contours.geojson").read_text())["features"]:
        shape = feature["geometry"] and shapely.geometry.shape(feature["geometry"])
        if shape:
            assert shape.is_valid and shapely.box(-180, -90, 180, 90).covers(shape)
            assert all(
                p.exterior.is_ccw and not any(h.is_ccw for h in p.interiors) for p in shape.geoms
            )
        found.append((feature["properties"], shape))
    return found


def drawn_round(lon, lat, km, rng, count=200_000):
    """From the Gaussians at these places."""
    own = rng.integers(len(lon), size=count)
    bearing, metres = rng.uniform(0, 360, count), rng.rayleigh(km * 1000, count)
    return SPHERE.fwd(np.array(lon, float)[own], np.array(lat, float)[own], bearing, metres)[:2]


def check_mass(found, points):
    for properties, shape in found:
        assert properties["status"] == "ok"
        assert shapely.contains_xy(shape, *points).mean() == pytest.approx(
            properties["level"], abs=0.01
        )


WORLD = {"bounds": [[-180, 180], [-90, 90]], "cell": 0.25}


@pytest.mark.parametrize(
    ("lon", "lat", "grid", "parts"),
    [
        (10, 50, {}, 1),
        (180, -20, {}, 2),
        (179.9, 0, WORLD, 2),
        (0.1, 0, {"bounds": [[0, 360], [-20, 20]], "cell": 0.25}, 1),
        (0, 90, {}, 1),
        (40, -89.5, WORLD, 1),
        (179.9, 0, WORLD | {"cell": 0.04}, 2),
        (0, 90, WORLD | {"cell": 0.06}, 1),
    ],
)
def test_one_gaussian(run, rng, lon, lat, grid, parts):
    found = regions(
        run({"lon": [lon], "lat": [lat]}, bandwidth="100km", formats=["contours"], **grid)
    )
    assert [properties["level"] for properties, _ in found] == [0.95, 0.5]
    check_mass(found, drawn_round([lon], [lat], 100, rng))
    for properties, shape in found:
        outside = 1 - properties["level"]
        assert len(shape.geoms) == parts and not any(p.interiors for p in shape.geoms)
        assert properties["area_km2"] == pytest.approx(-2e4 * np.pi * np.log(outside), rel=0.03)
        assert properties["threshold"] == pytest.approx(outside / (2e4 * np.pi), rel=0.05)


@pytest.mark.parametrize(
    "options", [{}, {"cell": 0.9}, {"cell": 0.2, "value": "mean"}, {"cell": 0.005}]
)
def test_a_ring_has_a_hole(run, rng, options):
    turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    lon, lat = 30 + 8 * np.cos(turn), 8 * np.sin(turn)
    options = options | {"bounds": [[17, 43], [-13, 13]], "quantity": "intensity"}
    found = regions(
        run({"lon": lon, "lat": lat}, bandwidth="100km", formats=["contours"], **options)
    )
    check_mass(found, drawn_round(lon, lat, 100, rng))
    assert [len(part.interiors) for part in found[0][1].geoms] == [1]


@pytest.mark.parametrize(("cell", "at"), [(0.89, 0.2), (0.89, 0.455), (0.6, 0)])
def test_cells_about_as_wide_as_the_kernel(run, rng, cell, at):
    options = {"bandwidth": "100km", "cell": cell, "bounds": [[-8, 8], [-8, 8]], "value": "center"}
    result = run(
        {"lon": [at], "lat": [at]}, formats=["contours"], levels=[0.25, 0.5, 0.75, 0.9], **options
    )
    check_mass(regions(result), drawn_round([at], [at], 100, rng))


def test_a_plateau_is_divided(run):
    options = {"kernel": "tophat", "bandwidth": "100km", "cell": 0.02, "value": "center"}
    for properties, _ in regions(run({"lon": [0], "lat": [0]}, formats=["contours"], **options)):
        assert properties["area_km2"] / (1e4 * np.pi) == pytest.approx(
            properties["level"], abs=0.01
        )


@pytest.mark.parametrize(
    ("crs", "lon", "lat"),
    [("EPSG:32615", -93, 45), ("EPSG:32660", 180, 10), ("EPSG:3031", 20, -89.9)],
)
def test_projected_columns(run, rng, crs, lon, lat):
    projection = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    x, y = projection.transform(lon, lat)
    result = run({"x": [x], "y": [y]}, crs=crs, bandwidth=20_000, formats=["contours"])
    points = rng.normal([[x], [y]], 20_000, (2, 100_000))
    check_mass(regions(result), projection.transform(*points, direction="INVERSE"))


def test_levels_that_the_grid_cannot_hold(run):
    data = {"lon": [0.5, 50, 0.5], "lat": [0.5] * 3, "g": ['"</a>', '"</a>', None]}
    options = {"bounds": [[-5, 5], [-5, 5]], "cell": 1, "levels": [0.3, 0.9], "bandwidth": "1km"}
    result = run(data, formats=["contours"], **options)
    assert {
        (own["g"], own["level"], own["status"], shape is None) for own, shape in regions(result)
    } == {
        ('"</a>', 0.9, "beyond_grid", True),
        ('"</a>', 0.3, "coarse_grid", False),
        (None, 0.9, "coarse_grid", False),
        (None, 0.3, "coarse_grid", False),
    }
    assert sum("contour level(s)" in text for text in result.manifest["warnings"]) == 2


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"x": [1]}, {}, "or for two columns"),
        ({"lon": [1], "lat": [1]}, {"levels": [95]}, "output.levels"),
        ({"lon": [1], "lat": [1]}, {"method": "knn"}, "does not integrate"),
        ({"lon": [1], "lat": [1], "level": [1]}, {"group_by": "level"}, "would collide"),
    ],
)
def test_refusals(run, data, options, words):
    with pytest.raises(pipeline.ConfigError, match=words):
        run(data, formats=["contours"], **options)
