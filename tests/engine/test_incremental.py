"""Incremental runs read only what is new, and match fresh ones."""

import os
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from reference import error

import pipeline
from pipeline.kde.summation import coreset


@pytest.fixture(autouse=True)
def nodes_for_few_rows(monkeypatch):
    monkeypatch.setattr(coreset, "_MIN_ENTRIES", (1000,) * 3)


START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def days(lake, rng):
    """Write these days' files, and return the folder."""

    def days(numbers, rows=6000, shift=0.0, **options):
        def day(k):
            return {
                "x": rng.lognormal(sigma=0.6, size=rows) + shift,
                "y": rng.normal(0, 8, rows).round(),
                "far": rng.standard_cauchy(rows),
                "lon": rng.normal(-74, 0.03, rows),
                "lat": rng.normal(40.7, 0.02, rows),
                "polar": np.minimum(rng.normal(89.5, 0.4, rows), 90),
                "w": rng.uniform(0, 2, rows) * (rng.random(rows) < 0.99),
                "g": np.append(rng.choice(["a", "b"], rows - 1), f"only on {9 - k}"),
                "t": np.datetime64("2026-01-01", "s")
                + 86400 * k
                + np.sort(rng.integers(86400, size=rows)),
            }

        return lake({f"{k:02d}.parquet": day(k) for k in numbers}, **options)

    return days


@pytest.fixture
def compare(configure, tmp_path):
    """Run both ways, check that they agree, and return the files that the incremental run read."""

    def compare(folder, as_of=None, **options):
        kept = pipeline.run(configure(folder, incremental=True, **options), as_of=as_of, force=True)
        config = configure(folder, **options)
        config["output"]["path"] = str(tmp_path / "fresh")
        fresh = pipeline.run(config, as_of=as_of, force=True)
        assert kept.manifest["rows"]["used"] == fresh.manifest["rows"]["used"]
        # With a window, the cache may know that a file with no statistics need not be read.
        for key in ("groups", "grid") if as_of else ("rows", "groups", "grid"):
            assert kept.manifest[key] == fresh.manifest[key]
        for name in set(fresh.summary.column_names) - {"modes", "bandwidth_matrix"}:
            ours, theirs = kept.summary[name].to_pylist(), fresh.summary[name].to_pylist()
            loose = {"bandwidth": 3e-5 if "lon" in options else 1e-10, "mass_in_grid": 1e-4}
            numeric = fresh.summary[name].type == "double"
            ours, theirs = (
                [-1.0 if numeric and v is None else v for v in own] for own in (ours, theirs)
            )
            assert ours == (pytest.approx(theirs, rel=loose.get(name, 1e-8)) if numeric else theirs)
        for ours, theirs in zip(kept.grid_values(), fresh.grid_values(), strict=True):
            assert error(ours, theirs) < 1e-4
        return kept.manifest["files_read"]

    return compare


JOBS = [
    {"columns": "x"},
    {"columns": "y", "weight": "w"},
    {"columns": "far"},
    {"columns": "x", "bandwidth": 0.3, "bounds": [0, 3], "support": [0, None], "adjust": [1, 2]},
    {"columns": "x", "transform": "sqrt", "tolerance": 1e-7, "quantity": "intensity"},
    {"columns": "x", "group_by": "g", "filter": ["y", ">", -100]},
    {"columns": "x", "time": {"column": "t", "bucket": "day"}, "shared_bandwidth": True},
    {"columns": ["lon", "lat"], "covariance": "full", "adjust": 4},
    {"columns": ["x", "y", "lat"], "adjust": 12},
    {"lon": "lon", "lat": "lat", "adjust": 3},
    {"lon": "y", "lat": "polar", "bandwidth": "150km", "weight": "w"},
    {"columns": "x", "kernel": "epanechnikov"},
    {"columns": "x", "method": "histogram", "cell": 0.5},
    {"columns": "x", "method": "knn", "bounds": [0, 5], "size": 20},
]


@pytest.mark.parametrize("options", JOBS, ids=str)
def test_adding_removing_and_rewriting(days, compare, options):
    folder = days(range(8))
    assert compare(folder, **options) == 8
    assert compare(folder, **options) == 0
    assert compare(days([8]), **options) == 1
    (folder / "02.parquet").unlink()
    assert compare(folder, **options) == 0
    assert compare(days([5]), **options) == 1


def test_a_rewrite_with_the_same_size_and_time_is_seen(lake, compare, rng):
    plain = {"compression": "none", "use_dictionary": False}
    folder = lake({f"{k}.parquet": {"x": rng.normal(size=500)} for k in "ab"}, **plain)
    compare(folder, columns="x")
    before = (folder / "a.parquet").stat()
    lake({"a.parquet": {"x": rng.normal(size=500)}}, **plain)
    os.utime(folder / "a.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "a.parquet").stat().st_size == before.st_size
    assert compare(folder, columns="x") == 1


def test_a_drift_rereads_only_the_files_of_the_groups_that_drifted(days, compare, lake):
    assert compare(days(range(4)), columns="x") == 4
    assert compare(days([4], shift=3), columns="x") == 5
    assert compare(days([]), columns="x", adjust=0.05) == 5
    options = {"columns": "x", "time": {"column": "t", "bucket": "day"}}
    assert compare(days([]), **options) == 5
    late = {"x": np.linspace(9, 10, 9000), "t": np.full(9000, np.datetime64("2026-01-02T12", "s"))}
    assert compare(lake({"late.parquet": late}), **options) == 2


@pytest.mark.parametrize("bucket", [None, "day"])
@pytest.mark.parametrize("int96", [False, True])
def test_a_moving_window(days, compare, bucket, int96):
    folder = days(range(10), use_deprecated_int96_timestamps=int96)
    options = {"columns": "x", "time": {"column": "t", "window": "5d", "bucket": bucket}}
    assert compare(folder, START + timedelta(days=6), **options) == 5
    assert compare(folder, START + timedelta(days=7), **options) == 1
    assert compare(folder, START + timedelta(days=7.5), **options) == (0 if bucket else 2)
    assert compare(folder, START + timedelta(days=6), **options) == (1 if bucket else 2)


def test_many_days_and_a_cache_smaller_than_the_rows(days, compare, tmp_path):
    for day in range(12):
        assert compare(days([day], rows=40_000), columns="x") == 1
    assert sum(f.stat().st_size for f in (tmp_path / "out/.cache").iterdir()) < 12 * 40_000 * 8


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
@pytest.mark.parametrize("which", ["blobs", "index"])
def test_a_damaged_cache_is_rebuilt(days, compare, tmp_path, harm, which):
    folder, options = days(range(3)), {"columns": "x", "group_by": "g"}
    compare(folder, **options)
    for file in (tmp_path / "out/.cache").iterdir():
        if (file.name == "index.json") == (which == "index"):
            content = bytearray(file.read_bytes())
            content[len(content) // 2] ^= 1
            file.write_bytes(content if harm == "flip" else content[:-8])
            if harm == "delete":
                file.unlink()
    assert compare(folder, **options) == 3
    assert compare(folder, **options) == 0


def test_another_filter_does_not_use_the_old_cache(days, compare):
    folder = days(range(2))
    compare(folder, columns="x", filter=["y", ">", 0])
    assert compare(folder, columns="x", filter=["y", "<", 0]) == 2


def test_files_with_no_usable_rows(lake, compare):
    files = {"a.parquet": {"x": [1.0, 2, 4], "g": [1, 1, 1]}, "b.parquet": {"z": [1]}}
    folder = lake(files | {"c.parquet": {"x": [np.nan], "g": [2]}})
    assert compare(folder, columns="x", group_by="g", on_invalid="drop") == 2


def test_a_selector_reads_everything_and_says_so(days, run):
    result = run(days(range(2)), columns="x", bandwidth="cv", incremental=True)
    assert result.manifest["files_read"] == 2 and "`incremental`" in result.manifest["warnings"][0]


def test_a_slow_drift_is_followed_without_reading_old_files(days, compare):
    compare(days(range(20)), columns="x")
    for day in range(20, 24):
        assert compare(days([day], shift=0.06), columns="x") == 1


def test_a_backfill_does_not_cost_the_next_night_its_cache(configure, lake, rng):
    dates = [START.date() + timedelta(days=k) for k in range(80)]
    folder = lake({f"day={day}/p.parquet": {"x": rng.normal(size=2000)} for day in dates})
    time = {"column": "day", "window": "30d"}
    config = configure(folder, columns="x", time=time, incremental=True)
    nights = [70, 30, 71, 31, 68, 72]
    read = [pipeline.run(config, as_of=dates[k]).manifest["files_read"] for k in nights]
    assert read[:4] == [30, 30, 1, 1] and read[4] <= 3 and read[5] == 1
