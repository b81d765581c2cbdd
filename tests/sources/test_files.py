"""Input files as writers really leave them, and bad ones."""

import datetime
import decimal
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import values_of

import pipeline
from pipeline import DataError
from pipeline.kde.estimators.kde import KernelEstimator


def rows_by_group(result, *keys):
    return {tuple(row[k] for k in keys): row["rows"] for row in result.summary.to_pylist()}


@pytest.mark.parametrize(
    "first",
    [
        pa.nulls(2),
        pa.array([1, 2], pa.int8()),
        pa.array([1, None], pa.uint64()),
        pa.array([1.5, 2], pa.float32()),
        pa.array(np.array([1.5, 2], np.float16)),
        pa.array([decimal.Decimal("1.25"), None]),
        pa.array([1.0, 2.0]).dictionary_encode(),
    ],
    ids=lambda array: str(array.type),
)
def test_each_file_keeps_its_own_precision(run, lake, first):
    folder = lake({"a.parquet": {"x": first}, "b.parquet": {"x": [4500000.123, 4500000.456]}})
    row = run(folder, columns="x").summary.to_pylist()[0]
    present = [float(value) for value in first.to_pylist() if value is not None]
    assert (row["min"], row["max"]) == (min([*present, 4500000.123]), 4500000.456)
    assert row["rows"] == 2 + len(present)


def test_files_folders_and_globs(run, lake):
    row = {"x": [1.0]}
    folder = lake(
        {
            "a[1]/p.parquet": row,
            "b/q.PARQUET": row,
            "b/c/000000_0": row,
            "b/c/r.snappy.parquet": row,
        }
    )
    for path, rows in [
        (folder, 4),
        (folder / "a[1]", 1),
        (folder / "a[1]/*.parquet", 1),
        (folder / "**/*.parquet", 2),
        (folder / "*/c", 2),
        ([folder / "b", folder / "b/q.PARQUET", folder / "b/c"], 3),
    ]:
        assert run(path, columns="x", bandwidth=1).manifest["rows"]["read"] == rows


@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_markers_and_leftovers_are_ignored(run, lake, pattern):
    junk = {"x": [99.0]}
    folder = lake(
        {
            "part.parquet": {"x": [1.0, 2.0]},
            "_SUCCESS": b"",
            ".part.parquet.crc": b"crc",
            "part.parquet.crc": b"crc",
        }
        | {"_temporary/0/part.parquet": junk, "x.parquet.tmp": junk, "_metadata": junk}
    )
    manifest = run(folder / pattern, columns="x").manifest
    assert (manifest["rows"]["read"], manifest["warnings"]) == (2, [])


def test_other_files_are_named_in_a_warning(run, lake):
    folder = lake({"part.parquet": {"x": [1.0, 2.0]}, "more.csv": b"x\n3\n"})
    assert "more.csv" in run(folder, columns="x").manifest["warnings"][0]


def test_an_output_inside_the_input_is_not_read(configure, lake):
    folder = lake({"part.parquet": {"x": [1.0, 2.0]}})
    config = configure(folder, columns="x")
    config["output"]["path"] = str(folder / "results")
    pipeline.run(config)
    manifest = pipeline.run(config).manifest
    assert (manifest["rows"]["read"], manifest["warnings"]) == (2, [])


def test_links(run, lake):
    folder = lake({"day=1/p.parquet": {"x": [1.0, 2.0]}})
    (folder / "current").symlink_to("day=1")
    (folder / "day=1/loop").symlink_to("..")
    assert run(folder, columns="x").manifest["rows"]["read"] == 2
    (folder / "day=1/q.parquet").symlink_to("p.parquet")
    (folder / "day=2").symlink_to("day=1")
    assert rows_by_group(run(folder, columns="x", group_by="day"), "day") == {("1",): 4, ("2",): 4}


def test_letter_case_and_struct_fields(run, lake):
    folder = lake(
        {
            "a.parquet": {"Trip": [{"Fare": 1.0}, None]},
            "b.parquet": {"trip": [{"fare": 3.0, "tip": "x"}]},
        }
    )
    result = run(folder, columns="trip.fare")
    assert result.summary["median"].to_pylist() == [2]
    assert result.manifest["rows"]["dropped"] == {"null": 1}


def test_folder_keys_are_text(run, lake):
    names = ["k=007", "k=7", "k=__HIVE_DEFAULT_PARTITION__", "k=a%2Fb"]
    folder = lake({f"{name}/p.parquet": {"x": [1.0] * (n + 1)} for n, name in enumerate(names)})
    result = run(folder, columns="x", group_by="k", bandwidth=1)
    assert rows_by_group(result, "k") == {("007",): 1, ("7",): 2, (None,): 3, ("a/b",): 4}


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["b", None, "a", "b"]),
        pa.array(["b", None, "a", "b"], pa.large_string()),
        pa.DictionaryArray.from_arrays(pa.array([2, None, 0, 2], pa.int8()), ["a", "unused", "b"]),
        pa.array([2**62 + 1, None, 2**62, 2**62 + 1]),
        pa.array([True, None, False, True]),
        pa.array([0.0, float("nan"), -1.5, -0.0]),
        pa.array([datetime.date(2026, 1, d) if d else None for d in (2, 0, 1, 2)]),
        pa.array([2, None, 1, 2], pa.timestamp("us", "UTC")),
        pa.array([decimal.Decimal(d) if d else None for d in (2, 0, 1, 2)]),
    ],
    ids=lambda array: str(array.type),
)
def test_keys_of_any_plain_type_and_null(run, keys):
    result = run({"x": [1.0, 2.0, 3.0, 5.0], "g": keys}, files=2, bandwidth=1, statistics=True)
    assert result.summary["g"].to_pylist() == [keys[2].as_py(), keys[0].as_py(), None]
    assert result.summary["mean"].to_pylist() == [3, 3, 2]
    assert result.to_xarray().sum("x").to_numpy() * result.manifest["grid"]["cell"][
        0
    ] == pytest.approx([1] * 3, abs=1e-3)


def test_several_keys_whose_types_drift(run, lake):
    folder = lake(
        {
            "a.parquet": {"x": [1.0, 2, 3], "k": pa.array([1, 1, 2], pa.int8()), "s": pa.nulls(3)},
            "b.parquet": {
                "x": [1.0, 2, None],
                "k": [1, 500, 9],
                "s": ["u", "v", "only dropped rows"],
            },
        }
    )
    result = run(folder, columns="x", group_by=["s", "k"], bandwidth=1)
    assert rows_by_group(result, "s", "k") == {
        ("u", 1): 1,
        ("v", 500): 1,
        (None, 1): 2,
        (None, 2): 1,
    }


def test_a_column_missing_from_one_file(run, lake):
    folder = lake({"a.parquet": {"x": [1.0, 2.0]}, "b.parquet": {"y": [1.0], "z": [2.0]}})
    with pytest.raises(DataError, match=r"'x' is not in .*b\.parquet. Its columns are: y, z"):
        run(folder, columns="x")
    manifest = run(folder, columns="x", on_invalid="drop").manifest
    assert manifest["rows"] == {"read": 3, "used": 2, "dropped": {"missing_column": 1}}
    assert manifest["files_read"] == 1


def test_null_rows_are_dropped_and_invalid_ones_only_on_request(run):
    data = {"x": [1, 2, None, np.nan, 3, np.inf, 4], "w": [1, 1, 1, 1, None, 1, -1]}
    with pytest.raises(DataError, match=r"part-000.parquet, row 6: 'x' = inf .*on_invalid"):
        run(data)
    result = run(data, on_invalid="drop")
    assert result.manifest["rows"] == {"read": 7, "used": 2, "dropped": {"invalid": 2, "null": 3}}
    assert values_of(result) == pytest.approx(values_of(run({"x": [1, 2]})))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"lon": [-33.9], "lat": [151.2]}, "151.2 .* swapped"),
        ({"lon": [500_000.0], "lat": [4e6]}, "degrees"),
        ({"x": [1.0, 2.0], "w": [1, -2]}, "negative weight"),
        ({"x": ["1", "2"]}, "string, not a number"),
        ({"x": pa.array([], pa.float64())}, "no rows"),
        ({"x": pa.nulls(3, pa.float64())}, "all 3 were dropped"),
        ({"x": [1.0, 2.0], "w": [0, 0]}, "all 2 were dropped"),
        ({"x": [1.0, 2.0], "w": [1e200, 1e200]}, "Rescale"),
        ({"x": [1e200, -1e200]}, "Rescale"),
        ({"x": [1.0, 2.0], "g": [[1], [2]]}, "plain values"),
    ],
)
def test_bad_data_is_named(run, data, message):
    with pytest.raises(DataError, match=message):
        run(data)


@pytest.mark.parametrize("keep", [0, 3, 200, -1])
def test_a_truncated_file_is_named(run, write, keep):
    folder = write({"x": np.arange(100.0)}, files=2)
    broken = folder / "part-001.parquet"
    broken.write_bytes(broken.read_bytes()[:keep])
    with pytest.raises(DataError, match=r"part-001\.parquet: it is truncated"):
        run(folder, columns="x")


def test_a_damaged_page_is_caught_by_its_checksum(run, write, rng):
    folder = write({"x": rng.random(1000)}, write_page_checksum=True, use_dictionary=False)
    content = bytearray((folder / "part-000.parquet").read_bytes())
    content[2000] ^= 1
    (folder / "part-000.parquet").write_bytes(content)
    with pytest.raises(DataError, match="damaged"):
        run(folder, columns="x")


@pytest.mark.parametrize(
    ("marker", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_table_formats_are_refused_by_name(run, lake, marker, kind):
    with pytest.raises(DataError, match=kind):
        run(lake({"data/p.parquet": {"x": [1.0, 2.0]}, marker: b"{}"}) / "data", columns="x")


def test_a_path_that_matches_nothing(run, write, tmp_path):
    with pytest.raises(DataError, match=r"No Parquet or CSV file found at .*typo"):
        run([write({"x": [1.0, 2.0]}), tmp_path / "typo"], columns="x")


def test_a_file_replaced_between_scans_is_noticed(run, write, monkeypatch):
    folder, fit = write({"x": [1.0, 2.0]}), KernelEstimator.fit

    def replace_then_fit(*given):
        pq.write_table(pa.table({"x": [8.0, 9.0]}), folder / "part-000.parquet")
        os.utime(folder / "part-000.parquet", ns=(1, 1))
        return fit(*given)

    monkeypatch.setattr(KernelEstimator, "fit", replace_then_fit)
    with pytest.raises(DataError, match="changed during the run"):
        run(folder, columns="x")


@pytest.mark.parametrize("name", ["a.parquet.snappy", "a.parquet.gzip", "a.snappy.PARQUET"])
def test_the_codec_may_stand_on_either_side_of_the_suffix(run, lake, name):
    manifest = run(lake({name: {"x": [1, 2]}, "b.parquet": {"x": [4]}}), columns="x").manifest
    assert (manifest["rows"]["used"], manifest["warnings"]) == (3, [])


@pytest.mark.parametrize("other", [pa.uint64(), pa.float64()], ids=str)
def test_keys_that_no_common_type_holds_are_refused(run, lake, other):
    files = {
        "a.parquet": {"x": [1.0], "k": pa.array([2**53 + 1])},
        "b.parquet": {"x": [1.0], "k": pa.array([2**63], pa.uint64()).cast(other, safe=False)},
    }
    with pytest.raises(pipeline.DataError, match=r"\.parquet: the group key 'k' .* one type"):
        run(lake(files), columns="x", group_by="k", bandwidth=1)
