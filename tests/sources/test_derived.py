"""Derived columns give what the same columns would if they were stored."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import pipeline
from pipeline.cli import main


def test_a_derived_column_stands_wherever_a_stored_one_can(run, write, rng):
    distance, time = rng.uniform(100, 900, (2, 3000))
    seats = rng.integers(1, 9, 3000)
    time = pa.array(time, mask=np.arange(3000) % 50 == 0)
    speed = distance / time.to_numpy(zero_copy_only=False) * 60
    stored = {"speed": speed, "load": 2.0 * seats, "far": distance > 500, "odd": seats % 2}
    derive = {"rate": "distance / Time", "speed": "rate * 60", "load": "2.0::double * seats"}
    derive |= {"far": "distance > 500", "odd": "seats % 2"}
    job = {"columns": "speed", "weight": "load", "group_by": "far", "filter": [["odd", "==", 1]]}
    job["score"] = {"keep": ["far", "speed"]}
    expected = run(write(stored, 3), **job)
    folder = write({"distance": distance, "time": time, "seats": seats}, 3)
    result = run(folder, derive=derive, **job)
    assert result.density == expected.density and result.summary == expected.summary
    assert result.scores["log_density"] == expected.scores["log_density"]
    assert main(["verify", str(result.path)]) == 0


def test_a_name_can_take_the_place_of_a_stored_one(run, lake):
    folder = lake({"a.parquet": {"lon": [23_500_000], "lat": ["48.85"]}})
    with pytest.raises(pipeline.DataError, match=r"input\.derive.*lat::double"):
        run(folder, lon="lon", lat="lat")
    with pytest.raises(pipeline.DataError, match=r"input\.derive, as in lon / 1e7"):
        run(folder, lon="lon", lat="lat", derive={"lat": "lat::double"})
    derive = {"lon": "lon / 1e7", "lat": "lat::double"}
    result = run(folder, lon="lon", lat="lat", derive=derive, bandwidth="1km", statistics=True)
    assert result.summary["mean"].to_pylist() == pytest.approx([2.35, 48.85])


@pytest.mark.parametrize("expression", ["epoch_ms(ms)", "to_timestamp(ms / 1000)"])
def test_a_count_from_1970_is_in_utc(run, lake, expression):
    moment = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)  # In Paris, that is the next day.
    folder = lake({"a.parquet": {"x": [1.0], "ms": [int(moment.timestamp() * 1000)]}})
    time = {"column": "ms", "bucket": "day", "timezone": "Europe/Paris"}
    with pytest.raises(pipeline.DataError, match=r"input\.derive: epoch_ms\("):
        run(folder, columns="x", time=time)
    result = run(folder, columns="x", time=time, derive={"ms": expression}, bandwidth=1)
    assert result.summary["period"].to_pylist() == [moment - timedelta(minutes=30)]


def test_durations_structs_and_csv(run, lake):
    start = datetime(2026, 1, 1)
    columns = {"a": [start] * 2, "b": [start + timedelta(minutes=k) for k in (2, 4)]}
    columns |= {"took": [timedelta(seconds=k) for k in (1, 5)], "s": [{"v": 1}, {"v": 5}]}
    folder = lake({"a.parquet": columns, "b.csv": "price ($);n\n10;2\n4;4\n"})
    for name, expression in [
        ("a.parquet", "epoch(b - a) / 60"),
        ("a.parquet", "epoch(took)"),
        ("a.parquet", "s.v"),
        ("b.csv", '"price ($)" / n'),
    ]:
        result = run(folder / name, columns="x", derive={"x": expression}, statistics=True)
        assert result.summary["mean"].to_pylist() == [3], expression


@pytest.mark.parametrize("incremental", [False, True])
def test_folder_keys_alone_prune_folders(run, lake, incremental):
    files = {"year=2026/month=02/day=28/a.parquet": b"Opening this would fail."}
    folder = lake(files | {"year=2026/month=03/day=01/a.parquet": {"x": [1.0, 2.0, 4.0]}})
    job = {"derive": {"date": "make_date(year, month, day)"}, "incremental": incremental}
    job |= {"time": {"column": "date", "window": "1d", "bucket": "day"}, "as_of": "2026-03-02"}
    for _ in range(2):
        summary = run(folder, columns="x", **job).summary
        assert summary["period"].to_pylist() == [datetime(2026, 3, 1, tzinfo=UTC)]
        assert summary["rows"].to_pylist() == [3]


def test_a_changed_expression_is_not_served_from_the_cache(run, lake):
    folder = lake({"a.parquet": {"a": [1.0, 2.0, 6.0]}})
    for factor in (1, 2):
        job = {"derive": {"x": f"a * {factor}"}, "statistics": True, "incremental": True}
        assert run(folder, columns="x", **job).summary["mean"].to_pylist() == [3 * factor]


@pytest.mark.parametrize(
    "expression",
    [
        *("a +", "sum(a)", "a; select 1", "a from t", "a), (a", "(select 1)", "nope(a)", "b + 1"),
        *("random()", "now()", "current_date", "uuid()", "lag(a) over ()", "unnest([1, 2])"),
        *("read_text('notes.txt')", "(select * from 'notes.csv')", "getenv('HOME')", "columns(*)"),
        *("current_setting('threads')", "upper(a)", "ago(interval 1 day)"),
    ],
)
def test_a_mistake_is_a_config_error_that_quotes_it(run, lake, expression):
    with pytest.raises(pipeline.ConfigError, match=re.escape(expression.split("'")[0])):
        run(lake({"a.parquet": {"a": [1.0]}}), columns="x", derive={"x": expression})


def test_a_row_that_fails_stops_the_job_or_is_dropped(run, lake):
    folder = lake({"a.parquet": {"a": ["1", "n/a", "2", "4"]}})
    with pytest.raises(pipeline.DataError, match=r"a\.parquet.*a::double.*n/a"):
        run(folder, columns="x", derive={"x": "a::double"})
    result = run(folder, columns="x", derive={"x": "a::double"}, on_invalid="drop")
    assert result.manifest["rows"]["used"] == 3


def test_init_scales_e7_coordinates(lake, tmp_path, capsys):
    places = {"latitudeE7": [488_500_000, 488_600_000], "longitudeE7": [23_500_000, 23_400_000]}
    assert main(["init", str(lake({"a.parquet": places}))]) == 0
    (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
    (west, east), (south, north) = pipeline.run(tmp_path / "job.yaml").grid.bounds
    assert west < 2.35 < east < 3 and 48 < south < 48.85 < north


@pytest.mark.parametrize(("stray", "scans"), [(0.0, 1), (40.0, 2)])
def test_a_pilot_guesses_the_range_and_a_miss_costs_a_scan(run, rng, monkeypatch, stray, scans):
    monkeypatch.setattr("pipeline.sources.pilot.LEAST_ROWS", 0)
    monkeypatch.setattr("pipeline.sources.pilot._LEAST_HEADS", 0)
    a = rng.normal(size=(4, 300_000))
    a[-1, -5:] = stray, -stray, stray, -stray, 1000 * stray  # The pilot reads no row this late.
    job = {"bandwidth": "silverman", "bounds": [-50, 50], "size": 2001, "value": "center"}
    result = run({"a": a.ravel()}, files=4, columns="x", derive={"x": "a + 0"}, **job)
    assert result.manifest["method"]["scans"] == scans
    h, cells = result.summary["bandwidth"][0].as_py(), [200, 1000, 1020, 1800]
    z = (result.grid.coordinates(0)[cells, None] - a.ravel()) / h
    expected = np.exp(-(z**2) / 2).mean(axis=1) / h / np.sqrt(2 * np.pi)
    assert result.grid_values()[0, cells] == pytest.approx(expected, rel=1e-2, abs=1e-9)
