"""Point columns, and their reference systems."""

import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest

from pipeline import ConfigError, DataError
from pipeline.cli import main


def point(x, y, order="<"):
    return struct.pack(f"{order}BIdd", order == "<", 1, x, y)


def geoparquet(folder, column, name="p.parquet", **described):
    geo = {"version": "1.1.0", "primary_column": "geom", "columns": {"geom": described}}
    pq.write_table(pa.table({"geom": column}, metadata={"geo": json.dumps(geo)}), folder / name)
    return folder / name


POINTS = [point(10, 50), None, point(float("nan"), float("nan")), point(12, 54, ">")]
UTM = pyproj.CRS("EPSG:32615").to_json_dict()


@pytest.mark.parametrize(
    "column",
    [POINTS, [{"x": 10.0, "y": 50.0}, None, None, {"x": 12.0, "y": 54.0}]],
    ids=["wkb", "native"],
)
@pytest.mark.parametrize(
    ("described", "axes", "crs"),
    [
        ({}, ["lon", "lat"], None),
        ({"crs": pyproj.CRS("EPSG:4326").to_json_dict()}, ["lon", "lat"], None),
        ({"crs": UTM}, ["x", "y"], "EPSG:32615"),
        ({"crs": None}, ["x", "y"], None),
    ],
)
def test_the_crs_decides_the_space(run, tmp_path, column, described, axes, crs):
    result = run(geoparquet(tmp_path, column, **described), geometry="geom", size=8)
    assert (result.manifest["grid"]["axes"], result.manifest["grid"]["crs"]) == (axes, crs)
    assert result.summary["median"].to_pylist() == [11, 52]
    assert result.manifest["rows"]["dropped"] == {"null": 2}
    assert main(["verify", str(result.path)]) == 0


def test_parquets_own_geometry_type(run, tmp_path):
    import duckdb

    rows = "SELECT 'POINT (10 50)'::GEOMETRY AS geom"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/p.parquet' (GEOPARQUET_VERSION 'NONE')")
    result = run(tmp_path / "p.parquet", geometry="geom", bandwidth="5km", statistics=True)
    assert result.summary["mean"].to_pylist() == [10, 50]


@pytest.mark.parametrize(
    "cells",
    [
        ["POINT(10 50)", "point z (12 54 1)", "POINT EMPTY", " POINT (1.1e1 52 7) ", None],
        [
            struct.pack("<BIIdd", 1, 0x20000001, 4326, 10, 50),
            struct.pack("<BIddd", 1, 1001, 12, 54, 1),
            point(11, 52).hex().encode(),
        ],
    ],
    ids=["wkt", "wkb"],
)
def test_points_in_their_other_spellings(run, write, cells):
    summary = run(write({"geom": cells}), geometry="geom", crs="EPSG:4326", size=4).summary
    assert summary.select(["min", "median", "max"]).to_pydict() == {
        "min": [10, 50],
        "median": [11, 52],
        "max": [12, 54],
    }


def test_geometries_that_cannot_be_used(run, lake, tmp_path):
    line = struct.pack("<BII4d", 1, 2, 2, 0, 0, 1, 1)
    mixed = geoparquet(tmp_path, [*POINTS, line, b"junk"])
    with pytest.raises(DataError, match="row 5: 'geom' is a LineString, not a point"):
        run(mixed, geometry="geom")
    assert run(mixed, geometry="geom", on_invalid="drop").manifest["rows"]["used"] == 2
    with pytest.raises(DataError, match="Reproject one"):
        run([mixed, geoparquet(tmp_path, POINTS, "q.parquet", crs=UTM)], geometry="geom")
    with pytest.raises(ConfigError, match=r"on the sphere.*no unit"):
        run(mixed, geometry="geom", bandwidth=2)
    bare = lake({"a.csv": 'geom\n"POINT (1 2)"\n'})
    with pytest.raises(DataError, match=r"set input\.crs"):
        run(bare, geometry="geom", bandwidth="5km")
    assert run(bare, geometry="geom", bandwidth="5km", crs="EPSG:4326").manifest["sphere"]


@pytest.mark.parametrize(
    ("crs", "place", "expected"),
    [
        ("EPSG:4301", (139.76, 35.68), (139.75677, 35.68324)),  # Tokyo's old datum.
        ("EPSG:4806", (0.03, 41.9), (12.48233, 41.9)),  # Rome's meridian is 12°27'8.4" east.
        ("EPSG:4807", (0, 54.3), (2.33652, 48.86993)),  # From Paris, in grads.
        (pyproj.CRS("EPSG:4326").to_wkt("WKT1_ESRI"), (10, 50), (10, 50)),  # Its unit is "Degree".
    ],
    ids=lambda value: str(value)[:9],
)
def test_other_geographic_systems_are_moved_into_wgs84(run, tmp_path, crs, place, expected):
    path = geoparquet(tmp_path, [point(*place), None], crs=pyproj.CRS(crs).to_json_dict())
    options = {"bandwidth": "1km", "statistics": True, "score": {}, "incremental": True}
    result = run(path, geometry="geom", **options)
    assert result.summary["mean"].to_pylist() == pytest.approx(expected, abs=2e-4)
    assert result.manifest["rows"]["dropped"] == {"null": 1}
    assert result.scores["log_density"][0].as_py() == pytest.approx(-1.8379, abs=1e-3)
    assert main(["verify", str(result.path)]) == 0


def test_a_system_of_another_planet_is_refused(run, tmp_path):
    path = geoparquet(tmp_path, POINTS, crs=pyproj.CRS("IAU_2015:49900").to_json_dict())
    with pytest.raises(DataError, match=r"Mars.*no known place on the Earth"):
        run(path, geometry="geom")


@pytest.mark.parametrize(
    "column",
    [
        [struct.pack("<BII", 1, 4, n) + n * point(10, 50) for n in (1, 0, 2)],
        ["MULTIPOINT (10 50)", "MULTIPOINT EMPTY", "MULTIPOINT (10 50, 1 2)"],
        [n * [{"x": 10.0, "y": 50.0}] for n in (1, 0, 2)],
    ],
    ids=["wkb", "wkt", "native"],
)
def test_a_multipoint_of_one_point_is_that_point(run, tmp_path, column):
    options = {"geometry": "geom", "bandwidth": "5km", "statistics": True}
    with pytest.raises(DataError, match=r"row 3: .* not a point"):
        run(geoparquet(tmp_path, column), **options)
    result = run(geoparquet(tmp_path, column), on_invalid="drop", **options)
    assert result.summary["mean"].to_pylist() == [10, 50]
    assert result.manifest["rows"]["dropped"] == {"invalid": 1, "null": 1}


def test_projected_points_with_a_bandwidth_in_metres_give_every_map_format(run, tmp_path):
    options = {"geometry": "geom", "bandwidth": 150, "formats": ["contours", "cog", "h3"]}
    result = run(geoparquet(tmp_path, [point(5e5, 5e6)], crs=UTM), **options)
    assert {"contours.geojson", "density.tif", "h3.parquet"} <= result.manifest["checksums"].keys()
    with pytest.raises(ConfigError, match="is for maps"):
        run(geoparquet(tmp_path, [point(5e5, 5e6)], crs=None), **options)
