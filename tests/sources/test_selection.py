"""Filters, time buckets and windows."""

import decimal
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import ConfigError, DataError
from pipeline.sources.time.clock import bucket_starts, instants

COUNTING = {"columns": "x", "bandwidth": 1, "size": 4}


def used(result):
    return result.manifest["rows"]["used"]


def periods(result):
    return [(row["period"].isoformat(), row["rows"]) for row in result.summary.to_pylist()]


@pytest.mark.parametrize(
    "conditions",
    [
        [("n", "==", 7)],
        [("n", ">=", 3.5), ("s", "!=", "b")],
        [("s", "in", ["a", "c"]), ("f", "<", 0.25)],
        [("s", "not in", ["a"])],
        [("f", "!=", 0.5)],
        [("b", "=", True)],
        [("d", ">", date(2026, 1, 20))],
        [[("n", "<", 2)], [("n", ">", 17), ("s", "==", "a")]],
    ],
    ids=str,
)
def test_filters_keep_what_pyarrow_keeps(run, write, rng, conditions):
    n = np.arange(400) // 20
    table = pa.table(
        {
            "x": rng.normal(size=400),
            "n": n,
            "s": rng.choice(np.array(["a", "b", "c", None]), 400),
            "f": np.where(n == 5, rng.choice([0.5, np.nan], 400), rng.random(400)),
            "b": pa.array(n % 3 == 0, mask=n == 9),
            "d": pa.array(np.datetime64("2026-01-10") + n),
        }
    )
    result = run(write(table, files=2, row_group_size=20), columns="x", filter=conditions)
    expected = table.filter(pq.filters_to_expression(conditions))["x"].to_numpy()
    assert (used(result), result.summary["mean"][0].as_py()) == (
        len(expected),
        pytest.approx(expected.mean()),
    )
    assert pipeline.run(result.manifest["config"]).reused


def test_folders_and_row_groups_are_pruned(run, lake):
    data = {"x": np.arange(100.0), "n": np.arange(100)}
    files = {"k=007/p.parquet": data, "k=10/p.parquet": b"never opened", "k=7/p.parquet": data}
    folder = lake(files | {"k=8/p.parquet": {"x": [np.inf], "n": [0]}}, row_group_size=10)
    manifest = run(folder, filter=[["k", "<", 9], ["n", ">=", 75]], **COUNTING).manifest
    assert manifest["rows"] == {"read": 60, "used": 50, "dropped": {"filtered": 10}}
    assert manifest["files_read"] == 2
    assert used(run(folder, filter=["k", "==", "7"], **COUNTING)) == 100


def test_folder_dates_nulls_decimals_and_large_ids(run, lake):
    row = {"x": [1.0, 2.0], "id": [2**62, 2**62 + 1], "rate": [decimal.Decimal("0.07"), None]}
    days = ["2026-1-9", "2026-01-10", "__HIVE_DEFAULT_PARTITION__"]
    folder = lake({f"day={day}/p.parquet": row for day in days})
    for condition, rows in [
        (["day", "<", date(2026, 1, 10)], 2),
        (["day", "==", None], 2),
        (["id", "==", 2**62], 3),
        (["rate", "==", 0.07], 3),
        (["rate", "in", [None, 0.07]], 6),
    ]:
        assert used(run(folder, filter=[condition], **COUNTING)) == rows


@pytest.mark.parametrize(
    ("condition", "error", "words"),
    [
        (["s", "==", 1], DataError, "'s' with 1, which is a number, but the column holds text"),
        (["x", "==", "1"], DataError, "which is text, but the column holds a number"),
        (["x", "==", True], DataError, "true or false"),
        (["k", ">", 3], DataError, "does not compare"),
        (["nope", "==", 1], DataError, "'nope' is not in"),
        (["x", ">", 99], DataError, "none pass input.filter"),
        (["s", "!=", "1"], DataError, "2 filtered"),
        (["x", "like", 1], ConfigError, "Choose from"),
        (["x", "in", 1], ConfigError, "takes a list"),
        (["x", 1], ConfigError, "not a condition"),
    ],
)
def test_bad_filters_are_named(run, lake, condition, error, words):
    with pytest.raises(error, match=words):
        run(
            lake({"k=a/p.parquet": {"x": [1.0, 2.0], "s": ["1", "1"]}}),
            filter=[condition],
            **COUNTING,
        )


def test_filtered_rows_are_neither_judged_nor_scored_nor_grouped(run):
    data = {"x": [np.inf, 1, None, 2, 5], "g": list("abbbc"), "ok": [0, 1, 1, 1, 0], "id": range(5)}
    result = run(data, filter=["ok", "==", 1], score={"keep": "id"}, **COUNTING)
    assert result.summary["g"].to_pylist() == ["b"]
    assert result.scores["id"].to_pylist() == [1, 2, 3]
    assert result.scores["log_density"].is_null().to_pylist() == [False, True, False]


def every_half_hour(start, days):
    times = [start + timedelta(minutes=30 * k) for k in range(48 * days)]
    return {"x": np.arange(len(times), dtype=float), "t": times}


@pytest.mark.parametrize(
    ("zone", "start", "expected"),
    [
        ("America/New_York", (2026, 3, 7, 5), [("03-07", 48), ("03-08", 46), ("03-09", 48)]),
        ("Europe/Paris", (2026, 10, 23, 22), [("10-24", 48), ("10-25", 50), ("10-26", 46)]),
        ("America/Havana", (2026, 3, 7, 5), [("03-07", 48), ("03-08", 46), ("03-09", 48)]),
    ],
)
def test_days_across_clock_changes(run, zone, start, expected):
    data = every_half_hour(datetime(*start, tzinfo=UTC), 3)
    found = periods(run(data, time={"column": "t", "bucket": "day", "timezone": zone}, **COUNTING))
    assert [(day[5:10], rows) for day, rows in found[:3]] == expected
    time = {"column": "t", "bucket": "day", "window": "1d", "timezone": zone}
    assert periods(run(data, as_of=found[2][0][:10] + "T15:00", time=time, **COUNTING)) == [
        found[1]
    ]
    assert periods(run(data, as_of=found[1][0][:10] + "T15:00", time=time, **COUNTING)) == [
        found[0]
    ]


def test_a_repeated_hour_is_two_buckets_and_zones_may_be_half_hours(run):
    data, time = (
        every_half_hour(datetime(2026, 11, 1, 5, tzinfo=UTC), 1),
        {"column": "t", "bucket": "hour"},
    )
    found = periods(run(data, time=time | {"timezone": "America/New_York"}, **COUNTING))
    assert found[:2] == [("2026-11-01T01:00:00-04:00", 2), ("2026-11-01T01:00:00-05:00", 2)]
    found = periods(run(data, time=time | {"timezone": "Asia/Kolkata"}, **COUNTING))
    assert found[:2] == [("2026-11-01T10:00:00+05:30", 1), ("2026-11-01T11:00:00+05:30", 2)]


@pytest.mark.parametrize(
    ("bucket", "starts"),
    [("week", ["1969-12-29", "2026-01-26", "2026-02-02"]), ("month", ["1969-12-01", "2026-02-01"])],
)
@pytest.mark.parametrize("kind", ["date", "naive", "aware", "text", "int96", "folder"])
def test_every_way_to_hold_a_time(run, lake, bucket, starts, kind):
    days, zone = [date(1969, 12, 31), date(2026, 2, 1), date(2026, 2, 2)], "Asia/Tokyo"
    naive = [datetime(d.year, d.month, d.day, 3) for d in days]
    times = {
        "date": days,
        "aware": pa.array(
            [t.replace(tzinfo=ZoneInfo(zone)) for t in naive], pa.timestamp("ns", "UTC")
        ),
        "text": ["31 Dec 1969", "2026-01-31T18:00:00Z", "2026-02-02 03:00"],
    }.get(kind, naive)
    files = {"p.parquet": {"x": [1.0] * 3, "t": times}}
    if kind == "folder":
        files = {f"t={day}/p.parquet": {"x": [1.0]} for day in days}
    folder = lake(files, use_deprecated_int96_timestamps=kind == "int96")
    result = run(folder, time={"column": "t", "bucket": bucket, "timezone": zone}, **COUNTING)
    assert [start for start, _ in periods(result)] == [f"{day}T00:00:00+09:00" for day in starts]


def test_sparks_old_timestamps_are_in_utc_and_reach_the_year_9999(run, lake):
    table = pa.table({"x": [1.0, 2.0], "t": [datetime(2026, 1, 1, 20), datetime(9999, 6, 1)]})
    folder = lake({"_SUCCESS": b""})
    with pq.ParquetWriter(
        folder / "p.parquet", table.schema, use_deprecated_int96_timestamps=True, store_schema=False
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    result = run(
        folder, time={"column": "t", "bucket": "day", "timezone": "Asia/Tokyo"}, **COUNTING
    )
    assert [day[:10] for day, _ in periods(result)] == ["2026-01-02", "9999-06-01"]


def test_a_window_holds_its_start_and_not_its_end(run, write):
    data = every_half_hour(datetime(2026, 1, 1, tzinfo=UTC), 10)
    data["t"][250] = None
    folder, time = write(data, files=10), {"column": "t", "window": "36h"}
    result = run(folder, as_of="2026-01-07T01:00:00+01:00", time=time, statistics=True, **COUNTING)
    assert result.manifest["files_read"] == 2
    assert result.manifest["rows"]["dropped"] == {"null": 1, "outside_window": 24}
    assert (result.summary["min"][0].as_py(), result.summary["max"][0].as_py()) == (216, 287)
    with pytest.raises(DataError, match="none lie in the window from 2019-12-30T12:00"):
        run(folder, as_of="2020-01-01", time=time, **COUNTING)
    with pytest.raises(ConfigError, match="as-of"):
        run(folder, as_of="yesterday", time=time, **COUNTING)


def test_without_as_of_the_window_ends_now(run):
    data = every_half_hour(datetime.now(UTC) - timedelta(days=1, minutes=15), 2)
    assert used(run(data, time={"column": "t", "window": "2h"}, **COUNTING)) == 4


@pytest.mark.parametrize(
    ("time", "values", "error", "words"),
    [
        ({"bucket": "day"}, [1, 2], DataError, "not a time"),
        ({"bucket": "day"}, ["01/02/2026", "soon"], DataError, "day_first"),
        ({"bucket": "day", "day_first": True}, ["01/02/2026", "soon"], DataError, "'soon' is not"),
        ({"window": 7}, [1, 2], ConfigError, "a unit"),
        ({"window": "7m"}, [1, 2], ConfigError, "a unit"),
        ({"bucket": "day", "timezone": "Mars/Olympus"}, [1, 2], ConfigError, "IANA"),
        ({}, [1, 2], ConfigError, "bucket"),
    ],
)
def test_bad_times_are_named(run, time, values, error, words):
    with pytest.raises(error, match=words):
        run({"x": [1, 2], "t": values}, time={"column": "t", **time}, **COUNTING)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"])
def test_many_times_round_a_clock_change_convert_as_single_ones_do(zone):
    days = np.array(["2010-03-14", "2010-03-28", "2010-04-04", "2010-10-03"], "datetime64[us]")
    for day in days:
        times = (day + np.arange(-30 * 60, 30 * 60, 7) * np.timedelta64(1, "m")).tolist()
        *together, null = instants(pa.array([*times, None]), zone).to_pylist()
        naive = pa.array(times)
        wanted = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")
        assert together == wanted.cast(pa.int64()).to_pylist() and null is None
        starts, codes = bucket_starts(np.array(together), "hour", zone)
        local = pc.local_timestamp(wanted).cast(pa.int64()).to_numpy()
        assert (starts[codes] == together - local % 3_600_000_000).all()


@pytest.mark.parametrize("kind", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("operator", "value", "rows"),
    [(">=", 2.3, 2), ("<=", 2.3, 2), ("==", 2.3, 1), ("in", [2.2], 1)],
)
def test_narrow_floats_are_compared_in_their_own_type(run, write, kind, operator, value, rows):
    folder = write({"x": np.array([2.2, 2.3, 2.4], kind)}, row_group_size=1)
    assert used(run(folder, filter=["x", operator, value], **COUNTING)) == rows


def test_a_float32_on_a_limit_is_inside_it(run):
    result = run({"x": np.float32([2.3, 2.4])}, support=[2.3, 2.4], statistics=True, **COUNTING)
    assert (result.summary["min"][0].as_py(), result.summary["max"][0].as_py()) == (2.3, 2.4)


@pytest.mark.parametrize("column", ["ts", "TS"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_files_own_column_wins_over_its_folder(run, lake, column, suffix):
    def content(day):
        times = [datetime(2026, 1, day) + timedelta(minutes=6 * k) for k in range(240)]
        text = f"x,{column}\n" + "".join(f"1,{moment}\n" for moment in times)
        return text if suffix == "csv" else {"x": [1.0] * 240, column: times}

    folder = lake({f"ts=2026-01-0{day}/p.{suffix}": content(day) for day in (1, 2, 3, 4)})
    options = {"as_of": "2026-01-04", "time": {"column": "ts", "window": "36h"}, **COUNTING}
    assert used(run(folder, **options)) == 360
    assert used(run(folder / "ts=2026-01-02", **options)) == 120
    assert used(run(folder, filter=["ts", ">=", datetime(2026, 1, 4, 12)], **COUNTING)) == 120


def test_a_folder_that_its_files_only_repeat_still_prunes(run, lake):
    folder = lake({f"k={k}/p.parquet": {"x": [1.0], "k": [k]} for k in range(6)})
    assert len(run(folder, filter=["k", "==", 3], **COUNTING).manifest["inputs"]) == 1


def test_rows_to_score_that_all_lack_an_estimate_are_refused(run, write):
    def day(number, rows):
        return {"x": np.arange(rows, dtype=float), "t": [date(2026, 1, number)] * rows}

    options = {"time": {"column": "t", "bucket": "day"}, **COUNTING}
    today, tomorrow = write(day(1, 9)), write(day(2, 776))
    with pytest.raises(DataError, match=r"all 776 .*\(period\).*input\.time\.bucket"):
        run(today, score={"path": str(tomorrow)}, **options)
    result = run(today, score={"path": [str(today), str(tomorrow)]}, **options)
    assert "776 row(s) have no score" in result.manifest["warnings"][0]
