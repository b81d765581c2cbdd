"""Delta and Iceberg tables give the rows that their own libraries' scans give."""

import json
import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stores
from deltalake import DeltaTable, write_deltalake
from logged_tables import (
    delta_actions,
    delta_commit,
    delta_delete,
    delta_protocol,
    delta_rows,
    iceberg_catalog,
    iceberg_delete,
)
from processes import command, saved
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.types import DoubleType

import pipeline
from pipeline.cli import main

START = datetime(2026, 3, 1, tzinfo=UTC)
GRID = {"bandwidth": 0.5, "bounds": [-6, 12], "size": 90, "value": "center"}


@pytest.fixture
def day(rng):
    def day(number, rows=400):
        times = [START + timedelta(number, int(s)) for s in rng.integers(86_400, size=rows)]
        keys = rng.choice(np.array(["A/A", "B B", "é%20", None]), rows).tolist()
        return pa.table({"x": rng.normal(number, 1, rows), "k": keys, "ts": times})

    return day


class Delta:
    def __init__(self, folder):
        self.path = folder / "a table"

    def append(self, rows, **options):
        write_deltalake(self.path, rows, mode="append", **options)

    def delete(self, rows_of):
        delta_delete(self.path, rows_of)

    def rows(self):
        return delta_rows(self.path)

    def compact(self):
        DeltaTable(self.path).optimize.compact()

    @property
    def version(self):
        return DeltaTable(self.path).version()


class Iceberg:
    def __init__(self, folder):
        self.catalog, self.table = iceberg_catalog(folder), None
        self.path = folder / "warehouse/sales/orders"

    def append(self, rows):
        self.table = self.table or self.catalog.create_table("sales.orders", rows.schema)
        self.table.append(rows)

    def delete(self, rows_of):
        iceberg_delete(self.table, rows_of)

    def rows(self):
        return self.table.scan().to_arrow()

    def compact(self):
        self.table.overwrite(self.rows())

    @property
    def version(self):
        return self.table.current_snapshot().snapshot_id


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    return request.param(tmp_path)


def assert_of_rows(result, rows, column="x", key=None):
    """Compare each group's cells with plain sums over the rows."""
    keys = rows[key].to_pylist() if key else [None] * len(rows)
    found = result.summary[key].to_pylist() if key else [None]
    assert set(found) == {k for k, x in zip(keys, rows[column], strict=True) if x.is_valid}
    for group, count, values in zip(
        found, result.summary["rows"], result.grid_values(), strict=True
    ):
        x = rows[column].filter([k == group for k in keys]).drop_null().to_numpy()
        z = (result.grid.coordinates(0)[:, None] - x) / 0.5
        expected = np.exp(-(z**2) / 2).mean(axis=1) / 0.5 / np.sqrt(2 * np.pi)
        assert count.as_py() == len(x)
        assert np.abs(values - expected).max() < 1e-4 * expected.max()


@pytest.mark.parametrize("workers", [None, 1])
def test_deleted_rows_are_left_out(table, day, run, workers):
    table.append(day(0, 70_000 if workers else 400))
    table.append(day(1))
    table.delete(lambda rows: [*range(0, rows, 7), rows - 2])
    result = run(table.path, columns="x", group_by="k", workers=workers, **GRID)
    assert_of_rows(result, table.rows(), key="k")
    assert result.manifest["rows"]["dropped"]["deleted"] > 100
    assert result.manifest["table"] == {
        "format": type(table).__name__.lower(),
        "version": table.version,
    }


def test_a_deleted_row_is_neither_checked_nor_scored(table, run):
    table.append(pa.table({"x": [1.0, np.inf, 2.0, 4.0], "id": [1, 2, 3, 4]}))
    table.delete(lambda _: [1])
    result = run(table.path, columns="x", score={"keep": "id"}, statistics=True)
    assert result.scores["id"].to_pylist() == [1, 3, 4]
    assert result.summary["max"].to_pylist() == [4]


def test_a_version_can_be_repeated_and_verified(table, day, run, capsys):
    table.append(day(0))
    version, rows, first = table.version, table.rows(), run(table.path, columns="x", **GRID)
    table.append(day(1))
    table.compact()
    assert main(["verify", str(first.path)]) == 0
    assert "agree with a second run" in capsys.readouterr().out
    assert_of_rows(run(table.path, columns="x", version=version, **GRID), rows)
    assert_of_rows(run(table.path, columns="x", **GRID), table.rows())
    with pytest.raises(pipeline.DataError, match="77"):
        run(table.path, columns="x", version=77)


def test_incremental_runs_follow_the_table(table, day, run):
    def files_read():
        result = run(table.path, columns="x", group_by="k", incremental=True, force=False, **GRID)
        assert_of_rows(result, table.rows(), key="k")
        return None if result.reused else result.manifest["files_read"]

    table.append(day(0))
    table.append(day(1))
    assert (files_read(), files_read()) == (2, None)
    table.append(day(2))
    assert files_read() == 1
    table.compact()
    assert files_read() == 1
    if isinstance(table, Delta):  # The helper would bring the compacted files back.
        table = Delta(table.path.parent / "second")
        table.append(day(0))
        files_read()
    for step in (5, 1000):  # Delta's second vector replaces its first; Iceberg's add up.
        table.delete(lambda rows, step=step: range(step % 3, rows, step))
        assert files_read() == 1


@pytest.mark.parametrize(
    "selection",
    [
        {"time": {"column": "ts", "window": "1d"}, "as_of": "2026-03-03"},
        {"filter": [["ts", ">=", "2026-03-02"], ["ts", "<", "2026-03-03"]]},
    ],
)
def test_the_log_prunes_files_unopened(table, day, run, selection):
    table.append(day(0))
    table.append(day(2))
    for file in table.path.rglob("*.parquet"):
        file.write_bytes(b"Opening this would fail.")
    table.append(rows := day(1))
    assert_of_rows(run(table.path, columns="x", **selection, **GRID), rows)


def test_mistakes_are_named(table, day, run):
    table.append(day(0))
    with pytest.raises(pipeline.DataError, match=r"'y' is not in the table.*x, k, ts"):
        run(table.path, columns="y")
    with pytest.raises(pipeline.ConfigError, match="must stand alone"):
        run([table.path, table.path.parent], columns="x")
    next(table.path.rglob("*.parquet")).unlink()
    with pytest.raises(pipeline.DataError, match=r"\.parquet"):
        run(table.path, columns="x")


def test_an_empty_table_can_be_skipped(table, day, run):
    table.append(day(0)[:0])
    assert run(table.path, columns="x", on_empty="skip") is None


def test_init_gives_a_config_that_runs(table, day, tmp_path, capsys):
    table.append(day(0))
    assert main(["init", str(table.path)]) == 0
    (tmp_path / "job.yaml").write_text(text := capsys.readouterr().out)
    assert f"# {type(table).__name__}, with 1 file" in text and '{column: "ts",' in text
    assert pipeline.run(tmp_path / "job.yaml").manifest["rows"]["used"] == 400


def test_delta_partitions_and_added_columns(tmp_path, day, run):
    table = Delta(tmp_path)
    table.append(day(0), partition_by=["k"])
    table.append(day(1).append_column("y", day(3)["x"]), schema_mode="merge")
    DeltaTable(table.path).create_checkpoint()
    DeltaTable(table.path).delete("x > 2")
    assert_of_rows(run(table.path, columns="x", group_by="k", **GRID), table.rows(), key="k")
    assert_of_rows(run(table.path, columns="y", **GRID), table.rows(), "y")


def test_delta_vectors_in_the_log_and_damaged_ones(tmp_path, day, run):
    table = Delta(tmp_path)
    table.append(day(0))
    delta_delete(table.path, lambda _: [3, 4, 7, 11], inline=True)
    assert_of_rows(run(table.path, columns="x", **GRID), table.rows())
    table.delete(lambda _: [1, 2])
    (vector,) = table.path.glob("*.bin")
    vector.write_bytes(vector.read_bytes()[:-6] + bytes(6))
    with pytest.raises(pipeline.DataError, match=r"deletion vector .* is damaged"):
        run(table.path, columns="x")


def test_delta_columns_that_swap_names(tmp_path, run):
    table = Delta(tmp_path)
    table.append(pa.table({"x": [1.0, 2.0], "y": [5.0, 7.0]}))
    (metadata,) = delta_actions(table.path, "metaData")
    schema = json.loads(metadata["schemaString"])
    for number, (field, name) in enumerate(zip(schema["fields"], "yx", strict=True), start=1):
        mapping = {"id": number, "physicalName": field["name"]}
        field.update(name=name, metadata={f"delta.columnMapping.{k}": mapping[k] for k in mapping})
    mode = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"}
    metadata.update(schemaString=json.dumps(schema), configuration=mode)
    delta_commit(table.path, [delta_protocol("columnMapping"), {"metaData": metadata}])
    result = run(table.path, columns="x", filter=[["y", "<", 3]], **GRID)
    assert_of_rows(result, pa.table({"x": [5.0, 7.0]}))


def test_an_unknown_delta_feature_is_refused_by_name(tmp_path, day, run):
    table = Delta(tmp_path)
    table.append(day(0))
    delta_commit(table.path, [delta_protocol("hiddenRows")])
    with pytest.raises(pipeline.DataError, match="hiddenRows"):
        run(table.path, columns="x")


def test_iceberg_schemas_and_partitions_evolve(tmp_path, day, run):
    table = Iceberg(tmp_path)
    table.append(day(0))
    with table.table.update_spec() as spec:
        spec.add_field("ts", DayTransform()).add_identity("k")
    table.append(day(1))
    with table.table.update_spec() as spec:
        spec.remove_field("k").add_field("k", BucketTransform(2))
    table.table.update_schema().rename_column("x", "old").commit()
    table.table.update_schema().add_column("x", DoubleType()).commit()
    table.append(day(2).rename_columns(["old", "k", "ts"]).append_column("x", day(5)["x"]))
    rows = table.rows()
    for column in ("old", "x"):
        assert_of_rows(run(table.path, columns=column, group_by="k", **GRID), rows, column, "k")
    result = run(table.path, columns="old", filter=[["k", "==", "B B"]], **GRID)
    assert_of_rows(result, table.table.scan("k == 'B B'").to_arrow(), "old")
    assert len(result.manifest["inputs"]) == 3


def test_iceberg_files_that_were_added_without_ids(tmp_path, day, run):
    table = Iceberg(tmp_path)
    table.append(day(0))
    pq.write_table(day(1), tmp_path / "added.parquet")
    table.table.add_files([f"file://{tmp_path}/added.parquet"])
    table.table.update_schema().rename_column("x", "y").commit()
    metadata = table.table.metadata_location.removeprefix("file://")
    assert_of_rows(run(Path(metadata), columns="y", **GRID), table.rows(), "y")


def test_iceberg_deletion_vectors(tmp_path, day, run):
    table = Iceberg(tmp_path)
    table.append(day(0))
    iceberg_delete(table.table, lambda rows: range(0, rows, 4), vectors=True)
    assert len(table.rows()) == 300
    assert_of_rows(run(table.path, columns="x", **GRID), table.rows())


def test_keys_keep_their_types_and_structs_are_reached(table, run):
    keys = {"flag": [True, None], "n": pa.array([7, -1], pa.int32()), "day": [START.date(), None]}
    keys |= {"at": [START + timedelta(0, 5, 250), START], "rate": [0.1, None]}
    others = {"s": [{"v": Decimal("1.50")}, {"v": Decimal("2.25")}], "tags": [["a"], []]}
    rows = pa.table(keys | others)
    if isinstance(table, Delta):
        table.append(rows, partition_by=list(keys))
    else:
        table.append(rows[:0])
        with table.table.update_spec() as spec:
            for key in ("flag", "n", "day", "at"):
                spec.add_identity(key)
        table.append(rows)
    derive = {"x": "s.v * n + len(tags)"}
    job = {"columns": "x", "group_by": list(keys), "bandwidth": 1, "statistics": True}
    summary = run(table.path, derive=derive, **job).summary
    assert summary.select(list(keys)).to_pylist() == rows.select(list(keys)).to_pylist()
    assert summary["mean"].to_pylist() == [11.5, -2.25]
    for name in ("day", "at"):
        time = {"column": name, "window": "1d"}
        chosen = run(table.path, derive=derive, time=time, as_of="2026-03-02", **job)
        assert chosen.manifest["rows"]["used"] == 1 + (name == "at")


def test_iceberg_equality_deletes_are_refused_by_name(tmp_path, day, run):
    table = Iceberg(tmp_path)
    table.append(day(0))
    iceberg_delete(table.table, lambda _: [1], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(pipeline.DataError, match="equality deletes"):
        run(table.path, columns="x")


def test_a_table_in_a_catalog(tmp_path, day):
    table = Iceberg(tmp_path)
    table.append(day(0))
    source = {"table": {"catalog": "prod", "name": "sales.orders"}, "columns": "x"}
    config = {"input": source, "output": {"path": str(tmp_path / "out"), "formats": "parquet"}}
    env = os.environ | {"PYICEBERG_CATALOG__PROD__URI": f"sqlite:///{tmp_path}/catalog.db"}
    done = command(saved(config, tmp_path), env=env)
    assert f"Iceberg, snapshot {table.version}" in done.stdout and "400 used" in done.stdout
    done = command(saved(config, tmp_path), "--set=input.table.name=sales.none", env=env)
    assert done.returncode == 3 and "sales.none" in done.stderr and "Traceback" not in done.stderr


def test_delta_on_s3(bucket, tmp_path, day, run):
    table = Delta(tmp_path)
    table.append(day(0), partition_by=["k"])
    table.delete(lambda rows: range(0, rows, 3))
    for file in filter(Path.is_file, table.path.rglob("*")):
        (bucket / "t" / str(file.relative_to(table.path))).write(file.read_bytes())
    result = run(f"{bucket.url}/t", columns="x", group_by="k", **GRID)
    assert_of_rows(result, table.rows(), key="k")


def test_iceberg_on_s3(bucket, s3_endpoint, tmp_path, day, run):
    access = {"endpoint": s3_endpoint, "access-key-id": stores.KEY, "region": "us-east-1"}
    access |= {"secret-access-key": stores.SECRET}
    properties = {f"s3.{key}": value for key, value in access.items()}
    properties["py-io-impl"] = "pyiceberg.io.fsspec.FsspecFileIO"
    catalog = iceberg_catalog(tmp_path, bucket.url, **properties)
    table = catalog.create_table("sales.orders", day(0).schema)
    table.append(day(0))
    iceberg_delete(table, lambda rows: range(0, rows, 3))
    assert_of_rows(run(table.location(), columns="x", **GRID), table.scan().to_arrow())
