"""The history holds every period once, on one set of cells, whatever happens to the runs."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from checkout import ROOT
from crashes import killed_at_every_step
from processes import saved

import pipeline
from pipeline.cli import main
from pipeline.commands.backfill import as_ofs
from pipeline.config import load_config
from pipeline.outputs.history import periods

START = datetime(2026, 3, 1, tzinfo=UTC)


def day(number):
    return START + timedelta(number)


@pytest.fixture
def arrive(lake, rng):
    """Write a day's rows, which lie further out and spread wider with each day."""

    def arrive(number, name="a", rows=200, **columns):
        x, y = rng.normal(3 * number + 20, 1 + number, (2, rows))
        data = {"x": x, "y": y, "t": [day(number + 0.5)] * rows, "k": ["a", "b"] * (rows // 2)}
        return lake({f"{number}{name}.parquet": data | columns})

    return arrive


@pytest.fixture
def job(configure, tmp_path):
    def job(output=None, window="2d", **options):
        time = {"column": "t", "bucket": "day", "window": window}
        options = {"columns": "x", "time": time, "history": True} | options
        config = configure(tmp_path / "lake", **options)
        config["output"]["path"] = str(output or tmp_path / "out")
        return config

    return job


def stored(output, table="summary"):
    folder = output / "history" / table
    names = [name for name in folder.names() if name.endswith(".parquet")]
    return pa.concat_tables(pq.read_table(io.BytesIO((folder / name).read())) for name in names)


def rows_by_day(output):
    summary = stored(output).to_pylist()
    return [((row["period"] - START).days, row["rows"]) for row in summary]


def query(tmp_path, sql):
    return duckdb.sql(
        sql.replace("DENSITY", f"'{tmp_path}/out/history/density/*.parquet'")
    ).fetchall()


def test_each_period_stands_once_and_late_data_replaces_it(job, arrive, output):
    config = job(output, keep_runs=1)
    for number in range(4):
        arrive(number)
        nightly = pipeline.run(config, as_of=day(number + 1))
    assert rows_by_day(output) == [(0, 200), (1, 200), (2, 200), (3, 200)]
    arrive(0, "late", 50)
    late = pipeline.run(config, as_of=day(1))
    assert rows_by_day(output) == [(0, 250), (1, 200), (2, 200), (3, 200)]
    density = stored(output, "density")
    assert density.column_names == ["period", "x", "density", "run_id"]
    for run in (nightly, late):
        own = density.filter(np.array(density["run_id"]) == run.manifest["run_id"])
        assert own["density"] == run.density["density"]
        np.testing.assert_allclose(own["x"], run.density["x"], atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"group_by": "k", "incremental": True},
        {"support": [0.3, None], "kernel": "quartic", "adjust": [1, 2]},
        {"transform": "sqrt"},
        {"bounds": [0, 70]},
        {"method": "histogram", "cell": 0.7},
        {"adaptive": True},
        {"columns": None, "each": ["x", "y"]},
        {"columns": None, "lon": "x", "lat": "y", "bandwidth": "100km", "cell": "70km"},
        {"columns": ["x", "y"], "cell": 0.3, "tiled": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_all_periods_share_their_cells(job, arrive, tmp_path, tiny_tiles, options):
    options = dict(options)
    if options.pop("tiled", False):
        tiny_tiles()
    for number in range(3):
        arrive(number)
        result = pipeline.run(job(window="1d", **options), as_of=day(number + 1))
        assert result.summary["mass_in_grid"].to_numpy() == pytest.approx(1, abs=2e-3)
    assert main(["verify", str(result.path)]) == 0
    history = polars.read_parquet(tmp_path / "out/history/density/*.parquet")
    assert history["period"].n_unique() == 3
    for name, part in (result.each or {None: result}).items():
        rows = history.filter(polars.col("column") == name) if name else history
        for axis, cell in zip(part.manifest["grid"]["axes"], part.grid.cell, strict=True):
            steps = np.diff(rows[axis].unique().sort()) / cell  # So equal centres are equal floats.
            assert steps.min() > 0.99 and steps == pytest.approx(np.rint(steps), abs=1e-4)


def test_only_whole_periods_count(job, arrive, tmp_path):
    for number in range(3):
        arrive(number)
    pipeline.run(job(window="42h"), as_of=day(2))  # It starts at 06:00 on the first day.
    assert query(tmp_path, "SELECT count(DISTINCT period) FROM DENSITY") == [(1,)]
    today = (datetime.now(UTC) - START).days
    arrive(3, t=[day(today - 1), day(today)] * 100)
    pipeline.run(job(window="9d"), as_of=day(today + 2))  # Today is not over.
    assert query(tmp_path, "SELECT count(DISTINCT period) FROM DENSITY") == [(2,)]


def test_a_period_is_emptied_only_by_a_window_that_covers_it(job, arrive, output):
    for number in range(3):
        lake = arrive(number)
    pipeline.run(job(output, window=None))
    (lake / "0a.parquet").unlink()
    pipeline.run(job(output, window=None))
    assert [number for number, _ in rows_by_day(output)] == [0, 1, 2]
    (lake / "1a.parquet").unlink()
    pipeline.run(job(output), as_of=day(3))
    assert [number for number, _ in rows_by_day(output)] == [0, 2]


def test_the_next_run_mends_what_a_dead_one_left(job, arrive, output, monkeypatch):
    config, replace_period, calls = job(output, keep_runs=1), periods.replace_period, []

    def dying(*arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(replace_period(*arguments))

    for number in range(4):
        arrive(number)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(periods, "replace_period", dying)
        pipeline.run(config, as_of=day(2))
    pipeline.run(config, as_of=day(4))
    assert len(rows_by_day(output)) == len(stored(output, "density")["period"].unique()) == 4
    (output / "history/summary/2026-03-04T000000Z.parquet").write(b"damaged")
    assert pipeline.run(config, as_of=day(4)).reused and len(rows_by_day(output)) == 4


@pytest.mark.parametrize(
    "output", ["disk", pytest.param("s3", marks=pytest.mark.thorough)], indirect=True
)
def test_kill_9_at_every_step(job, arrive, output, tmp_path):
    config = job(output, window=None, keep_runs=1)
    arrive(0)
    arrive(1)
    pipeline.run(config)
    for _ in killed_at_every_step(config, tmp_path):
        assert rows_by_day(output) == [(0, 200), (1, 200)]
        newest = pipeline.run(config).manifest["run_id"]
        for table in ("summary", "density"):
            (run_id,) = stored(output, table)["run_id"].unique().to_pylist()
            assert run_id >= newest


def test_a_pending_run_that_cannot_be_read_is_tried_again(job, arrive, tmp_path, monkeypatch):
    def dying(*_):
        raise KeyboardInterrupt

    config, sql = job(window="1d"), "SELECT count(DISTINCT period) FROM DENSITY"
    arrive(0)
    arrive(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(periods, "replace_period", dying)
        pipeline.run(config, as_of=day(1))
    summary = pipeline.load(tmp_path / "out").path / "summary.parquet"
    summary.rename(tmp_path / "aside")
    pipeline.run(config, as_of=day(2))
    assert query(tmp_path, sql) == [(1,)]
    (tmp_path / "aside").rename(summary)
    pipeline.run(config, as_of=day(2))
    assert query(tmp_path, sql) == [(2,)]


def test_runs_at_once_leave_the_newest_of_each_period(job, arrive, output):
    for number in range(4):
        arrive(number)
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda k: pipeline.run(job(output), as_of=day(k)), (2, 3, 4)))
    assert len({round(run.grid.cell[0], 9) for run in runs}) == 1
    for row in stored(output).to_pylist():
        holders = (run for run in runs if row["period"] in run.summary["period"].to_pylist())
        assert row["run_id"] == max(run.manifest["run_id"] for run in holders)
    assert len(rows_by_day(output)) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group_by": []}, "group keys"),
        ({"columns": "y"}, "coordinates"),
        ({"quantity": "intensity"}, "quantity"),
        ({"cell": 0.5}, r"grid\.cell"),
        ({"transform": "sqrt"}, "no column 'transform'"),
        ({"derive": {"k": "'0' || k"}}, "'k' is of type int64"),
        ({"size": 100}, r"needs grid\.bounds"),
        ({"time": None}, r"needs input\.time\.bucket"),
    ],
)
def test_what_would_not_fit_is_refused_and_not_published(job, arrive, tmp_path, change, message):
    arrive(0, k=[1, 2] * 100)
    first = pipeline.run(job(group_by="k"), as_of=day(1))
    with pytest.raises(pipeline.ConfigError, match=message):
        pipeline.run(job(**{"group_by": "k"} | change), as_of=day(1))
    assert [path.name for path in (tmp_path / "out/runs").iterdir()] == [first.path.name]
    pipeline.run(job(group_by="k", bandwidth=2), as_of=day(1))  # Its summary has fewer columns.


def test_a_history_is_no_input_and_a_folder_of_the_users_is_no_history(job, arrive, lake):
    folder = arrive(0)
    for _ in range(2):
        result = pipeline.run(job(folder / "out"), as_of=day(1), force=True)
    assert len(result.manifest["inputs"]) == 1
    shutil.rmtree(folder / "out/history")
    assert not pipeline.run(job(folder / "out"), as_of=day(1)).reused
    lake({"mine/history/notes.txt": "mine"})
    with pytest.raises(pipeline.ConfigError, match="in the way"):
        pipeline.run(job(folder / "mine"), as_of=day(1))


@pytest.mark.parametrize("options", [{"keep_runs": 1}, {"history": False}])
def test_backfill_does_only_what_is_missing(job, arrive, tmp_path, capsys, options):
    def backfill(*more):
        status = main(["backfill", path, "--from=2026-03-02", "--to=2026-03-05", *more])
        return status, "".join(capsys.readouterr())

    for number in (0, 1, 3):
        arrive(number)
    path = str(saved(job(window="1d", **options), tmp_path))
    status, text = backfill()
    assert status == 3 and "As of 2026-03-04T00:00:00+00:00: No rows" in text
    assert "2 unchanged, 1 empty, 1 published" in backfill("--set=input.on_empty=skip")[1]
    assert "3 unchanged, 1 empty" in backfill("--set=input.on_empty=skip")[1]
    assert pipeline.load(tmp_path / "out").as_of == "2026-03-05T00:00:00+00:00"


@pytest.mark.parametrize(
    ("bucket", "last", "count"),
    [("hour", "2026-03-30", 48), ("day", "2026-11-01", 219), ("month", "2027-03-01", 13)],
)
def test_a_backfill_follows_the_clock(job, bucket, last, count):
    time = {"column": "t", "bucket": bucket, "window": "1d", "timezone": "Europe/Paris"}
    times = as_ofs(load_config(job(time=time)), "2026-03-28", last)
    assert len(set(times)) == len(times) == count


def test_a_stored_history_of_format_1_goes_on(job, arrive, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1-history", tmp_path / "out")
    arrive(1)
    pipeline.run(job(window="1d"), as_of=day(2))
    (cells,) = (tmp_path / "out/history/.cells").iterdir()
    width = json.loads(cells.read_text())["cell"][0]
    masses = query(tmp_path, f"SELECT sum(density) * {width} FROM DENSITY GROUP BY period")
    assert masses == [(pytest.approx(1, abs=1e-3),)] * 2
