"""CSV as people save it, and point columns."""

import gzip
import json
import re
import struct
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest

from pipeline import ConfigError, DataError
from pipeline.cli import main

PUBLIC = Path(__file__).parents[2] / "shared/data"
CLEAN = "day,shop,amount\n2026-01-13,NA,1234.5\n2026-01-13,007,-2.25\n2026-02-01,NA,40\n"

SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs and capitals": CLEAN.replace(",", "\t").replace("amount", " AMOUNT "),
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"').replace("-2.25", "\u22122.25"),
    "title": "Sales report\nExported today\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2026-02", "\n\n,,\n2026-02") + "\n\n",
    "missing": CLEAN + "2026-02-01,NA,N/A\n",
    "day first": CLEAN.replace("2026-01-13", "13/01/2026").replace("2026-02-01", "01/02/2026"),
    "month first": CLEAN.replace("2026-01-13", "1/13/26").replace("2026-02-01", "2/1/26"),
    "words": CLEAN.replace("2026-01-13", "13 Jan 2026").replace("2026-02-01", '"Feb 1, 2026"'),
    "packed": gzip.compress(CLEAN.encode()),
}
OPTIONS = {"columns": "amount", "bandwidth": 1, "statistics": True, "size": 4}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_as_it_was_saved(run, lake, form):
    folder = lake({"a[1].csv.gz" if form == "packed" else "a[1]'s.CSV": SAVED[form]})
    result = run(folder, group_by="shop", time={"column": "day", "bucket": "month"}, **OPTIONS)
    rows = [(r["shop"], r["period"].month, r["mean"]) for r in result.summary.to_pylist()]
    assert rows == [("007", 1, -2.25), ("NA", 1, 1234.5), ("NA", 2, 40)]


@pytest.mark.parametrize(
    ("content", "words", "remedy", "mean"),
    [
        ('amount,b\n"1,234",1\n', "decimals or thousands", {"csv": {"decimal": ","}}, 1.234),
        ("amount\n1\n2\n$3\n", r"row 3: 'amount' = '\$3' is not", {"on_invalid": "drop"}, 1.5),
        ("k,amount\na,1\nTotal,1\n", "row of totals", {"filter": ["k", "!=", "Total"]}, 1),
        ("k,amount\na,1\nSum,1\n,\nA note\n", "row of totals", {"filter": ["k", "==", "a"]}, 1),
        ("amount\n1,5\n2,5\n", "more cells than the header", {"csv": {"delimiter": ";"}}, 2),
        ("amount,é\n1,é\n".encode("latin-1"), "csv.encoding", {"csv": {"encoding": "latin-1"}}, 1),
        ("amount,é\n1,é\n".encode("utf-16"), "csv.encoding", {"csv": {"encoding": "utf-16"}}, 1),
    ],
)
def test_what_is_unclear_is_named_with_its_remedy(run, lake, content, words, remedy, mean):
    folder = lake({"a.csv": content})
    with pytest.raises(DataError, match=words):
        run(folder, **OPTIONS)
    assert run(folder, **OPTIONS, **remedy).summary["mean"].to_pylist() == [mean]


MANY = 70_000  # Past the rows that show the dialect, and past one batch.


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("first", "last", "means"),
    [
        ("a,1", '"a",1\n"b,c","3"', {"a": 1, "b,c": 3}),
        ("a,1", '"b\nc",3', {"a": 1, "b\nc": 3}),
        ("a,1", '"b" c,3', {"a": 1, '"b" c': 3}),
        ("a,", "b,3", {"b": 3}),
        ("a,1", "b,NA\n b , 3. \nb", {"a": 1, "b": 3}),
        ("a;1", "b;2,5", {"a": 1, "b": 2.5}),
        ("a;1.000", "b;2,5", {"a": 1000, "b": 2.5}),
        ("a;1,000", "b;2.5", {"a": 1000, "b": 2.5}),
        ("7;0,5", "007;1.002,5\nTotal;1\nTotal;3", {"7": 0.5, "007": 1002.5, "Total": 2}),
    ],
)
def test_what_only_the_end_of_a_long_csv_file_shows(run, lake, first, last, means, threads):
    folder = lake({"a.csv": f"k{first[1]}amount\n" + f"{first}\n" * MANY + f"{last}\n"})
    summary = run(folder, group_by="k", threads=threads, **OPTIONS).summary.to_pydict()
    assert dict(zip(summary["k"], summary["mean"], strict=True)) == pytest.approx(means)


def test_threads_that_share_a_csv_file_give_the_same_bytes(run, lake, rng):
    rows = "".join(f"{x},{'n' * 100}\n" for x in rng.normal(size=3 * MANY))
    folder = lake({"a.csv": f"amount,note\n{rows}"})
    alone, shared = (run(folder, columns="amount", threads=threads) for threads in (1, 3))
    assert alone.density.equals(shared.density) and alone.summary.equals(shared.summary)


def test_a_csv_file_too_large_to_hold_is_read_again(run, lake, monkeypatch):
    folder = lake({"a.csv": "k;amount\n" + "".join(f"{n % 3};{n},5\n" for n in range(MANY))})
    held = run(folder, group_by="k", **OPTIONS).summary
    monkeypatch.setattr("pipeline.engine.opening.REMEMBERED_BYTES", 1000)
    assert run(folder, group_by="k", **OPTIONS).summary.equals(held)
    assert held["min"].to_pylist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d.%m.%Y, %H:%M:%S.%f", "%b %d, %Y %I:%M:%S%p"],
)
def test_times_of_day_as_they_are_written(run, lake, spelling):
    moments = [datetime(2026, 3, 28, 0, 7) + timedelta(minutes=37 * k) for k in range(90)]

    def summary(form):
        rows = "".join(f"{own:{form}};{k}\n" for k, own in enumerate(moments))
        time = {"column": "t", "bucket": "hour", "timezone": "CET"}
        return run(lake({"a.csv": f"t;amount\n{rows}"}), time=time, **OPTIONS).summary

    assert summary(spelling).equals(summary("%Y-%m-%dT%H:%M:%S"))


def test_csv_keys_filters_and_kept_columns_get_their_types(run, lake):
    folder = lake(
        {
            "k=1/a.csv": "id,amount,n,code\n1,1,5,7\n2,2,10,7\n",
            "k=2/b.csv": "id,amount,n,code\n3,4,10,x\n",
        }
    )
    result = run(
        folder, group_by=["n", "code"], filter=["n", ">", 9], score={"keep": "id"}, **OPTIONS
    )
    assert result.summary.select(["n", "code"]).to_pylist() == [{"n": 10, "code": c} for c in "7x"]
    assert result.scores["id"].to_pylist() == [2, 3]


@pytest.mark.parametrize(
    ("content", "words"), [("", "empty"), ("amount\n", "no rows"), ("a,b\n1,2\n", "are: a, b")]
)
def test_csv_files_with_nothing_to_use(run, lake, content, words):
    with pytest.raises(DataError, match=words):
        run(lake({"a.csv": content}), **OPTIONS)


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


@pytest.mark.skipif(not PUBLIC.exists(), reason="The public sample files are not here")
def test_every_public_file_is_read_as_pyarrow_reads_it_or_refused(tmp_path, capsys):
    import pyarrow.csv

    import pipeline

    files = sorted([*PUBLIC.rglob("*.parquet"), *PUBLIC.rglob("*.csv")])
    compared = 0
    for file in files:
        if main(["init", str(file)]):
            assert "no column of numbers" in capsys.readouterr().err
            continue
        (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
        settings = [f"output.path={tmp_path}/out", "output.formats=parquet", "grid.size=4"]
        if main(["run", str(tmp_path / "job.yaml"), *(f"--set={each}" for each in settings)]):
            assert re.search(
                "Give one yourself|not a point|were dropped|infinite", capsys.readouterr().err
            )
            continue
        capsys.readouterr()
        result = pipeline.load(tmp_path / "out")
        name = (result.manifest["config"]["input"]["columns"] or [""])[0]
        table = (pyarrow.csv.read_csv if file.suffix == ".csv" else pq.read_table)(file)
        if name in table.column_names:
            values = table[name].cast(pa.float64(), safe=False).to_pandas().dropna()
            assert result.summary["mean"][0].as_py() == pytest.approx(values.mean())
            compared += 1
    assert compared > 15
