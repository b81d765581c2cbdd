"""The summary's shape columns, the hints, and the one-column picture."""

import matplotlib
import numpy as np
import pytest
from scipy import stats

import pipeline
from pipeline.kde.summary.reductions import outliers
from pipeline.outputs.text.closing import closing_summary


@pytest.mark.parametrize("n", [50, 900_000])
@pytest.mark.parametrize("kept", [0, 1 << 21])
def test_skewness_and_outliers_are_exact(run, rng, n, kept, monkeypatch):
    monkeypatch.setattr(outliers, "_MOST_KEPT", kept)
    x, y, g = 1e9 + np.sort(rng.lognormal(size=n)), rng.standard_t(3, n).round(), np.arange(n) % 2
    summary = run({"x": x, "y": y, "g": g}, files=3, size=4).summary.to_pylist()
    for row in summary:
        values = {"x": x - 1e9, "y": y}[row["column"]][g == row["g"]]
        q1, q3 = np.quantile(values, [0.25, 0.75])
        beyond = (values < q1 - 1.5 * (q3 - q1)) | (values > q3 + 1.5 * (q3 - q1))
        assert row["outliers"] == beyond.sum()
        assert row["skewness"] == pytest.approx(stats.skew(values), rel=1e-8)
        assert row["modes"] is None


def test_weighted_and_undefined_skewness(run):
    data = {"x": [0, 1, 5, 2, 2], "w": [3, 2, 1, 1, 1], "g": [0, 0, 0, 1, 1]}
    skewness = run(data, weight_kind="count").summary["skewness"].to_pylist()
    assert skewness == [pytest.approx(stats.skew([0, 0, 0, 1, 1, 5])), None]


@pytest.mark.parametrize("n", [300, 100_000])
@pytest.mark.parametrize(
    ("draw", "options", "expected"),
    [
        (lambda r, n: r.normal(size=n), {}, [0]),
        (lambda r, n: r.normal(size=n), {"kernel": "tophat", "quantity": "intensity"}, [0]),
        (lambda r, n: r.normal(size=n) + 8 * (r.random(n) < 0.2), {}, [0, 8]),
        (lambda r, n: r.normal(size=n) + 8 * (r.random(n) < 0.4), {"method": "histogram"}, [0, 8]),
        (lambda r, n: r.lognormal(size=n), {}, [0.5]),
        (lambda r, n: r.lognormal(size=n), {"transform": "log"}, [0.4]),
        (lambda r, n: r.exponential(size=n), {"support": [0, None]}, [0]),
        (lambda r, n: r.random(n), {}, [0.5]),
    ],
)
def test_modes_leave_out_ripples(run, rng, n, draw, options, expected):
    modes = run({"x": draw(rng, n)}, **options).summary["modes"][0].as_py()
    # A histogram's bins are 2.4 wide at the smaller size.
    assert modes == pytest.approx(expected, abs=1.3 if "method" in options else 0.6)


@pytest.mark.parametrize("n", [400, 600_000])
@pytest.mark.parametrize(
    ("draw", "options", "expected"),
    [
        (lambda r, n: r.normal(size=n), {}, []),
        (lambda r, n: np.append(r.normal(size=n), 1e4), {}, []),
        (lambda r, n: r.lognormal(size=n), {}, ["estimate.transform: log"]),
        (lambda r, n: r.lognormal(size=n), {"transform": "log"}, []),
        (lambda r, n: r.standard_t(2, n), {}, ["estimate.transform: student_t"]),
        (lambda r, n: 100 * r.random(n), {}, ["estimate.support: [[0, 100]]"]),
        (lambda r, n: 100 * r.random(n), {"support": [0, 100]}, []),
        (lambda r, n: -np.abs(r.normal(size=n)), {}, ["estimate.support: [[null, 0]]"]),
        (lambda r, n: r.normal(0, 4, n).round(), {"bandwidth": "scott", "adjust": 0.2}, ["auto"]),
    ],
)
def test_hints_name_the_setting_that_would_help(run, rng, n, draw, options, expected):
    result = run({"x": draw(rng, n)}, **options)
    hints = [line for line in closing_summary(result).splitlines() if line.startswith("Hint")]
    assert len(hints) == len(expected)
    assert all(hint.endswith(end) for hint, end in zip(hints, expected, strict=True))


@pytest.mark.parametrize(("n", "lines"), [(80, [3, 80]), (5000, [3])])
def test_the_picture_has_a_histogram_quartiles_and_a_rug_of_few_rows(rng, n, lines):
    matplotlib.use("Agg")
    x = rng.normal(size=n)
    (axes,) = pipeline.density(x).plot(crop=False).axes
    drawn = [c.get_segments() for c in axes.collections if hasattr(c, "get_segments")]
    assert list(map(len, drawn)) == lines
    assert [line[0, 0] for line in drawn[0]] == pytest.approx(np.quantile(x, [0.25, 0.5, 0.75]))
    heights, edges, _ = axes.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (lambda r, n: {"x": r.normal(3, 1, n)}, {}),
        (lambda r, n: {"x": 20 + r.gamma(2, 60, n).clip(max=600).round()}, {}),  # Times of flights.
        (lambda r, n: {"x": r.normal(size=n) + 12 * (r.random(n) < 0.1)}, {}),
        (lambda r, n: {"x": r.uniform(0, 9e4, n), "y": r.lognormal(size=n)}, {"crs": "EPSG:27700"}),
    ],
)
def test_data_that_deserves_no_hint_seldom_gets_one(run, rng, draw, options):
    results = (run(draw(rng, n), size=4, **options) for n in [30, 60, 100, 1000] * 10)
    assert sum(bool(result.manifest["hints"]) for result in results) <= 2


def test_a_hint_says_which_group_it_was_judged_on(run, rng):
    (hint,) = run({"x": rng.lognormal(size=900), "g": list("abb") * 300}).manifest["hints"]
    assert hint.startswith("Column 'x', in the largest group (b), has a long tail")
