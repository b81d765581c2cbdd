"""Polygon files as users save them, in any reference system, and what is wrong with others."""

import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest
import shapely
from reference_maps import saved

import pipeline
from pipeline import DataError
from pipeline.commands.verification import verify
from pipeline.progress import Silence

AREA = shapely.Polygon([(2, 48), (3, 48.1), (2.8, 49), (2.1, 48.8)])
TO_UTM = pyproj.Transformer.from_crs(4326, 32631, always_xy=True).transform


@pytest.fixture
def rows(rng):
    return {"lon": rng.uniform(1.8, 3.2, 400), "lat": rng.uniform(47.8, 49.2, 400)}


def in_utm(shape):
    return shapely.transform(shapely.segmentize(shape, 0.01), TO_UTM, interleaved=False)


def by_gdal(path, shape, crs, **options):
    table = pa.table({"geometry": [shape.wkb], "name": ["a"]})
    pyogrio.write_arrow(
        table, path, geometry_name="geometry", geometry_type="Polygon", crs=crs, **options
    )
    return str(path)


def as_geoparquet(path, shape, crs):
    described = {"encoding": "WKB", "crs": pyproj.CRS(crs).to_json_dict()}
    geo = json.dumps({"primary_column": "geom", "columns": {"geom": described}})
    pq.write_table(pa.table({"geom": [shape.wkb]}).replace_schema_metadata({"geo": geo}), path)
    return str(path)


def zipped(path, shape, crs):
    by_gdal(path.with_suffix(".shp"), shape, crs)
    with zipfile.ZipFile(path, "w") as archive:
        for suffix in (".shp", ".shx", ".dbf", ".prj"):
            archive.write(path.with_suffix(suffix), path.stem + suffix)
    return str(path)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "fgb", "parquet", "zip"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32631"])
def test_any_format_and_system_keeps_the_same_rows(run, tmp_path, rows, suffix, crs):
    write = {"parquet": as_geoparquet, "zip": zipped}.get(suffix, by_gdal)
    path = write(tmp_path / f"area.{suffix}", AREA if crs == "EPSG:4326" else in_utm(AREA), crs)
    inside = shapely.contains_xy(AREA, rows["lon"], rows["lat"]).sum()
    projected = dict(zip("xy", TO_UTM(rows["lon"], rows["lat"]), strict=True))
    for data, space in ((rows, {}), (projected, {"crs": "EPSG:32631"})):
        result = run(data, region=path, bandwidth="9km", size=8, **space)
        assert result.manifest["rows"]["used"] == inside


def test_a_file_in_a_store(run, tmp_path, rows, bucket):
    (bucket / "area.zip").upload(zipped(tmp_path / "area.zip", in_utm(AREA), "EPSG:32631"))
    used = run(rows, region=str(bucket / "area.zip"), size=8).manifest["rows"]["used"]
    assert used == shapely.contains_xy(AREA, rows["lon"], rows["lat"]).sum()


def test_features_are_joined_whatever_their_direction_height_or_overlap(run, tmp_path, rows):
    halves = shapely.box(2, 48, 2.6, 49), shapely.force_3d(shapely.box(2.4, 48, 3, 49, ccw=False))
    options = {"bandwidth": "9km", "size": 20}
    whole = run(
        rows, region=saved(tmp_path / "a.geojson", shapely.box(2, 48, 3, 49)), **options
    ).grid_values()
    joined = run(rows, region=saved(tmp_path / "b.geojson", halves[0], None, halves[1]), **options)
    assert joined.grid_values() == pytest.approx(whole, abs=1e-3 * whole.max())


@pytest.mark.parametrize(
    "shape",
    [
        shapely.MultiPolygon([shapely.box(170, -20, 180, -10), shapely.box(-180, -20, -170, -10)]),
        shapely.Polygon([(170, -20), (-170, -20), (-170, -10), (170, -10)]),
        shapely.Polygon(
            [
                (170, -10),
                (179, -10),
                (-178, -10),
                (-170, -10),
                (-170, -20),
                (-179, -20),
                (179, -20),
                (170, -20),
            ]
        ),
        shapely.box(-190, -20, -170, -10),
    ],
)
def test_each_way_of_crossing_180(run, rng, tmp_path, shape):
    data = {"lon": np.append(rng.uniform(160, 200, 200), [180, -180]), "lat": np.full(202, -11.0)}
    plain = run(
        data,
        region=saved(tmp_path / "a.geojson", shapely.box(170, -20, 190, -10)),
        bandwidth="150km",
    )
    result = run(data, region=saved(tmp_path / "b.geojson", shape), bandwidth="150km")
    assert result.grid.bounds[0][0] == 170
    assert result.grid_values() == pytest.approx(plain.grid_values(), abs=1e-9, nan_ok=True)


BOW_TIE = shapely.Polygon([(2, 48), (3, 49), (3, 48), (2, 49)])


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([AREA, BOW_TIE], r"feature 2 is not a valid polygon: Self-intersection\[2.5 48.5\]"),
        ([], "is empty"),
        ([shapely.Polygon(), None], "is empty"),
        ([AREA.exterior], "is a LineString, and not a polygon"),
        ([shapely.box(48, 2, 49, 3)], "The region holds no row"),
        ([in_utm(AREA)], "taken to be in degrees"),
        ([shapely.box(-100, 0, 100, 60)], "either way round the Earth"),
    ],
)
def test_a_bad_region_names_its_cause(run, tmp_path, rows, shapes, cause):
    shapes = [shapely.LineString(s) if isinstance(s, shapely.LinearRing) else s for s in shapes]
    with pytest.raises(DataError, match=cause):
        run(rows, region=saved(tmp_path / "area.geojson", *shapes))
    assert not (tmp_path / "out" / "latest.json").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.geojson", None, "input.region"),
        ("a.geojson", b'{"type": "Polygon", "coordinates": [[[0, 0], [1', "Cannot read polygons"),
        ("a.geojson", b"", "Cannot read polygons"),
        (
            "a.geojson",
            b'{"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}',
            "Cannot read polygons",
        ),
        ("a.csv", b"a,b\n1,2\n", "no geometry"),
        ("a.parquet", b"PAR1 cut short", "Cannot read polygons"),
    ],
)
def test_a_bad_file_names_its_cause(run, tmp_path, rows, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        run(rows, region=str(tmp_path / name))


def test_a_file_of_several_layers_is_not_guessed_at(run, tmp_path, rows):
    for layer in "ab":
        path = by_gdal(tmp_path / "area.gpkg", AREA, "EPSG:4326", layer=layer)
    with pytest.raises(DataError, match="several layers"):
        run(rows, region=path)


@pytest.mark.parametrize("incremental", [False, True])
def test_an_edit_makes_a_new_run(configure, tmp_path, rows, incremental):
    path = saved(tmp_path / "area.geojson", AREA)
    config = configure(rows, files=2, region=path, incremental=incremental)
    first = pipeline.run(config)
    assert pipeline.run(config).reused
    saved(tmp_path / "area.geojson", shapely.box(0, 40, 2.5, 50))
    assert pipeline.run(config).manifest["rows"]["used"] == (rows["lon"] <= 2.5).sum()
    with pytest.raises(DataError, match="file of the region has changed"):
        verify(str(first.path), Silence())


def test_python_takes_shapes_paths_and_geojson(tmp_path, rows):
    regions = AREA, [AREA], AREA.__geo_interface__, saved(tmp_path / "a.geojson", AREA)
    first, *others = (
        pipeline.density_map(*rows.values(), region=r, size=9).values for r in regions
    )
    assert np.isnan(first).any()
    for values in others:
        np.testing.assert_array_equal(values, first)
    with pytest.raises(pipeline.ConfigError, match="Shapely polygons"):
        pipeline.density_map(*rows.values(), region=[[0, 1], [2, 3]])
