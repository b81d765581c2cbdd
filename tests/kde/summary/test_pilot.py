"""A pilot saves a scan where the rows are well mixed, and never changes the quartiles."""

import numpy as np
import pytest
from reference import edges_of, error, flat_density, values_of, weighted_quartiles

from pipeline.kde.core import points
from pipeline.kde.summary import pilot
from pipeline.sources import dataset
from pipeline.sources import pilot as pilot_rows

ROWS, ROW_GROUP = 240_000, 8000


@pytest.fixture(autouse=True)
def small_pilots(monkeypatch):
    """Have a small table read as a large one is: eight batches to a row group, and none kept."""
    monkeypatch.setattr(points, "BATCH_ROWS", 1000)
    monkeypatch.setattr(dataset, "CACHED_BYTES", 0)
    monkeypatch.setattr(pilot_rows, "LEAST_ROWS", 0)
    monkeypatch.setattr(pilot, "_LEAST_EFFECTIVE_ROWS", 2000)
    monkeypatch.setattr("pipeline.kde.summary.reductions.quantiles.KEPT_VALUES", 1 << 16)


@pytest.fixture
def check(run, write):
    """Run a job on these columns, check it against brute force, and return how often it scanned."""

    def check(columns, writing=(), **options):
        folder = write(columns, files=2, row_group_size=ROW_GROUP, **dict(writing))
        x, weights = columns["x"], columns.get("w")
        kept = np.isfinite(x)
        result = run(folder, columns="x", size=64, value="mean", **options)
        (row,) = result.summary.to_pylist()
        expected = np.quantile(x[kept], [0.25, 0.5, 0.75])
        q1, _, q3 = expected = expected if weights is None else weighted_quartiles(x, weights)
        assert [row["q1"], row["median"], row["q3"]] == pytest.approx(expected, rel=1e-14)
        assert row["outliers"] == ((x < q1 - 1.5 * (q3 - q1)) | (x > q3 + 1.5 * (q3 - q1))).sum()
        if "transform" not in options:
            truth = flat_density([x[kept]], row["bandwidth"], edges_of(result), weights, means=True)
            assert error(values_of(result), truth) < 1e-3
        return result.manifest["method"]["scans"]

    return check


def test_mixed_rows_take_one_scan(check, rng):
    x = rng.lognormal(size=ROWS)
    assert check({"x": x}) == 1
    assert check({"x": x}, transform="log") == 1
    assert check({"x": x.round(1)}) == 1
    assert check({"x": np.where(rng.random(ROWS) < 0.3, np.nan, x)}) == 1
    assert check({"x": x, "w": rng.exponential(size=ROWS)}, weight="w") == 1


def test_a_slight_drift_only_widens_the_brackets(check, rng):
    assert check({"x": rng.normal(size=ROWS) + np.linspace(0, 0.2, ROWS)}) == 1


@pytest.mark.parametrize("order", ["sorted", "sorted in each row group", "drifting"])
def test_ordered_rows_are_seen_through_before_any_work_is_wasted(check, rng, monkeypatch, order):
    x = {
        "sorted": np.sort(rng.normal(size=ROWS)),
        "sorted in each row group": np.sort(rng.normal(size=(30, ROW_GROUP))).ravel(),
        "drifting": rng.normal(size=ROWS) + np.linspace(0, 5, ROWS),
    }[order]
    monkeypatch.setattr(pilot, "Guess", None)  # None may be made.
    assert check({"x": x}) == 2


def test_a_misleading_pilot_costs_only_the_second_scan(check, rng):
    x = rng.normal(size=(30, ROW_GROUP))
    x[1:, 1000:] = 3 + 0.2 * x[1:, 1000:]  # Just the rows that the pilot does not read.
    assert check({"x": x.ravel()}) == 2


def test_footers_without_statistics_leave_the_range_to_the_pilot(check, rng):
    assert check({"x": rng.normal(size=ROWS)}, {"write_statistics": False}) == 1


def test_groups_and_columns_agree_with_two_scans(run, write, rng, monkeypatch):
    g = rng.integers(2, size=ROWS)
    columns = {"x": rng.normal(g, 1 + g), "y": rng.gamma(3, size=ROWS), "g": g}
    folder, options = (
        write(columns, row_group_size=ROW_GROUP),
        {"columns": ["x", "y"], "group_by": ["g"]},
    )
    once = run(folder, **options)
    monkeypatch.setattr(pilot_rows, "LEAST_ROWS", 10**9)
    twice = run(folder, **options)
    assert [result.manifest["method"]["scans"] for result in (once, twice)] == [1, 2]
    assert once.summary.drop_columns("mass_in_grid") == twice.summary.drop_columns("mass_in_grid")
    assert error(once.grid_values(), twice.grid_values()) < 2e-4
