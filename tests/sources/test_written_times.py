"""Times that are written as text, and times at the edges of the calendar."""

import os
import subprocess
import sys
import warnings
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from processes import saved

import pipeline
from pipeline import ConfigError, DataError
from pipeline.outputs.text.closing import closing_summary
from pipeline.sources.time.clock import UNREADABLE, instants
from pipeline.sources.time.written_times import Spelling

COUNTING = {"columns": "x", "bandwidth": 1, "size": 4}
DAILY = {"column": "t", "bucket": "day"}


def read(text, zone="UTC", **spelling):
    """In UTC. It stands beside a date in words, so that no shortcut for ISO 8601 is taken."""
    ticks = instants(pa.array([text, "1 May 2026"]), zone, Spelling(**spelling))[0].as_py()
    if ticks in (None, UNREADABLE):
        return ticks
    return (datetime(1970, 1, 1) + timedelta(microseconds=ticks)).isoformat(" ")


def days(result):
    return [(row["period"].date().isoformat(), row["rows"]) for row in result.summary.to_pylist()]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-03 12:00:00 GMT+0200",
        "2026-03-03 12:00 UTC+2",
        "2026-03-03T15:30:00+05:30",
        "2026-03-03T05:00:00.000000000-05",
        "2026-03-03 10:00:00 UTC",
        "2026-03-03 10:00:00 +0000 UTC",
        "2026/3/3 10:00Z",
        "20260303T100000Z",
        "20260303110000",
        " 2026-03-03 11 ",
        "03.03.2026, 11:00",
        "3/3/2026 11:00:00 AM",
        "3 March 2026 11:00",
        "03-MAR-2026 11:00:00,0",
        "March 3rd, 2026 11am",
        "Tue, 03 Mar 2026 10:00:00 GMT",
        "Tue, 3 Mar 2026 02:00:00 -0800",
        "Tue Mar 03 2026 12:00:00 GMT+0200 (Eastern European Standard Time)",
        "Tue Mar  3 11:00:00 2026",
        "Tue Mar 03 10:00:00 +0000 2026",
        "03/Mar/2026:10:00:00 +0000",
    ],
)
def test_spellings_of_one_instant(text):
    assert read(text, "Europe/Paris") == "2026-03-03 10:00:00"


@pytest.mark.parametrize("text", ["11/28/64", "26-03-01", "201112", "1767225600", "3 Mar 26 10:00"])
def test_a_time_that_would_be_a_guess_is_refused_even_if_bad_rows_may_go(run, text):
    with pytest.raises(DataError, match=r"part-000.*input\.time\.format"):
        run({"x": [1, 2], "t": ["2026-01-01", text]}, time=DAILY, on_invalid="drop", **COUNTING)


@pytest.mark.parametrize(
    ("text", "time_format", "expected"),
    [
        ("11/28/71", "%m/%d/%y", "1971-11-28 00:00:00"),
        ("26-03-01", "%y-%m-%d", "2026-03-01 00:00:00"),
        ("201112", "%Y%m", "2011-12-01 00:00:00"),
        ("1.3.26 5:07 PM +0100", "%d.%m.%y %I:%M %p %z", "2026-03-01 16:07:00"),
        ("it's 2026", "it's %Y", "2026-01-01 00:00:00"),
        ("02/30/26", "%m/%d/%y", UNREADABLE),
        ("02/03/26", "%m/%d/%Y", UNREADABLE),
        ("infinity", "%m/%d/%Y", UNREADABLE),
        ("NA", "%m/%d/%y", None),
    ],
)
def test_a_format_reads_it(text, time_format, expected):
    assert read(text, format=time_format) == expected


def test_a_format_serves_cells_folders_and_whole_numbers(run, lake):
    folder = lake({"a.csv": "x,t\n1,201112\n", "t=201201/b.csv": "x\n1\n", "t=201001/c.csv": ""})
    time = DAILY | {"format": "%Y%m", "window": "6mo"}
    result = run(folder, as_of="2012-02-01", time=time, **COUNTING)
    assert days(result) == [("2011-12-01", 1), ("2012-01-01", 1)]
    assert days(run({"x": [1], "t": [20260301]}, time=DAILY, **COUNTING)) == [("2026-03-01", 1)]
    for wrong in ("%m/%d", "%Y %Q", "%Y %I", "%Y%"):
        with pytest.raises(ConfigError, match=r"input\.time\.format"):
            run(folder, time=DAILY | {"format": wrong}, **COUNTING)


@pytest.mark.parametrize(
    "text",
    ["2019-05-01/2019-05-09", "2026-02-30", "2026-03-03 25:00", "45/45/2026", "soon", "12:30", "0"],
)
@pytest.mark.parametrize(
    "use", [{"time": DAILY}, {"filter": ["t", ">", date(2000, 1, 1)]}], ids=str
)
def test_a_bad_date_is_an_invalid_row(run, lake, text, use):
    folder = lake({"a.csv": f"x,t\n1,2026-01-01\n2,{text}\n3,2026-01-01\n"})
    with pytest.raises(DataError, match=r"a\.csv: row 2: .* is not a time.*on_invalid: drop"):
        run(folder, **use, **COUNTING)
    result = run(folder, on_invalid="drop", score={}, **use, **COUNTING)
    assert result.manifest["rows"] == {"read": 3, "used": 2, "dropped": {"invalid": 1}}
    assert result.scores["log_density"].is_null().to_pylist() == [False, True, False]


def test_int96_is_utc_whoever_wrote_it(run, write):
    folder = write({"x": [1], "t": [datetime(2026, 1, 2, 2, tzinfo=UTC)]}, flavor="spark")
    time = DAILY | {"timezone": "America/New_York"}
    assert days(run(folder, time=time, **COUNTING)) == [("2026-01-01", 1)]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York"])
@pytest.mark.parametrize("bucket", ["hour", "day", "week", "month"])
@pytest.mark.parametrize("own_zone", [None, UTC])
def test_placeholders_at_both_ends_of_the_calendar(run, zone, bucket, own_zone):
    times = [datetime.min, datetime(2026, 1, 1), datetime(9999, 12, 31, 23, 59, 59)]
    data = {"x": [1, 2, 3], "t": [moment.replace(tzinfo=own_zone) for moment in times]}
    formats = ["parquet", "png", "report"] if bucket == "day" and own_zone else ["parquet"]
    time = {"column": "t", "bucket": bucket, "timezone": zone}
    result = run(data, time=time, formats=formats, **COUNTING)
    assert [day[:4] for day, _ in days(result)[::2]] == ["0001", "9999"]
    assert "3 used in 3 groups" in closing_summary(result)


def test_times_past_the_calendar_are_invalid_rows(run):
    data = {"x": [1, 2], "t": pa.array([0, 1767225600_000_000], pa.timestamp("ms"))}
    with pytest.raises(DataError, match="row 2: 't' lies outside the years 1 to 9999"):
        run(data, time=DAILY, **COUNTING)
    assert run(data, group_by="t", formats="png", **COUNTING).manifest["groups"]["count"] == 2


def test_summer_time_goes_on_after_2037(run):
    moment = datetime(2050, 7, 1, 0, 30, tzinfo=ZoneInfo("Europe/Paris"))
    time = DAILY | {"timezone": "Europe/Paris"}
    result = run({"x": [1], "t": [moment.astimezone(UTC)]}, time=time, **COUNTING)
    assert result.summary["period"][0].as_py() == moment.replace(minute=0)


def test_zones_need_no_system_files(configure, tmp_path):
    """Python is kept from the system's files here, and Arrow must not be asked at all."""
    time = DAILY | {"timezone": "Europe/Paris"}
    job = saved(configure({"x": [1], "t": ["2026-07-01 00:30"]}, time=time, **COUNTING), tmp_path)
    script = (
        "import pipeline, pyarrow.compute as pc; del pc.assume_timezone, pc.local_timestamp; "
        f"pipeline.run({job!r})"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONTZPATH": ""}, check=True
    )
    assert days(pipeline.load(tmp_path / "out")) == [("2026-07-01", 1)]


def test_the_callers_warning_filters_are_left_alone(run, write):
    times = [f"Tue, 03 Mar 2026 10:{k // 60:02d}:{k % 60:02d} +0000" for k in range(2000)]
    folder, before = write({"x": range(2000), "t": times}, files=40), list(warnings.filters)
    run(folder, as_of="2026-03-04", time=DAILY | {"window": "2d"}, incremental=True, **COUNTING)
    assert warnings.filters == before
