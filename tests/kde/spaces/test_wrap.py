"""Circular columns, against sums over every row at every lap."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import SHAPES, cell_centres, edges_of, error, values_of
from reference_transforms import Brute
from scipy import stats

import pipeline

DEGREES = [[0, 360]]


def northerly(rng, rows):
    """Return bearings that lie across the ends of the period."""
    return np.degrees(rng.vonmises(-0.1, 4, rows)) % 360


def brute(rows, h, wrap=DEGREES, **options):
    return Brute(rows.reshape(len(rows), -1), h, None, None, wrap=wrap, **options)


def test_one_row_gives_the_fourier_series_of_the_wrapped_normal():
    """See Mardia and Jupp (2000), section 3.5.7."""
    for h in (0.2, 1.0, 7.0):
        estimate = pipeline.density([6.0], wrap=[[0, 2 * np.pi]], bandwidth=h, tolerance=1e-8)
        k = np.arange(1, 80)[:, None]
        terms = np.exp(-0.5 * (k * h) ** 2) * np.cos(k * (estimate.axes[0] - 6.0))
        assert error(estimate.values, (1 + 2 * terms.sum(axis=0)) / (2 * np.pi)) < 1e-8


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize("h", [12.3, 250.7])
def test_a_grid_covers_the_period_and_holds_all_the_mass(run, rng, kernel, h):
    x, w = northerly(rng, 300), rng.exponential(size=300)
    result = run({"x": x, "w": w}, wrap=DEGREES, kernel=kernel, bandwidth=h, value="mean")
    assert result.manifest["grid"]["bounds"] == DEGREES
    expected = brute(x, h, kernel=kernel, weights=w).means(edges_of(result))
    assert error(values_of(result), expected) < 1e-3
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=1e-3)


def test_any_finite_value_is_folded_into_the_period(run, rng):
    x = np.append(rng.integers(0, 360, 200), [0.0, 0.0])
    laps = np.append(rng.integers(-1000, 1000, 200), [1, -1])
    plain, lapped = (run({"x": values}, wrap=DEGREES) for values in (x, x + 360 * laps))
    assert lapped.density == plain.density and lapped.summary == plain.summary
    assert run({"x": [-1e-20, 1e300, 5.0]}, wrap=DEGREES).manifest["rows"]["used"] == 3


def test_a_circle_goes_with_a_transformed_column(run, rng):
    rows = np.column_stack([northerly(rng, 400), rng.lognormal(1, 0.4, 400)])
    wrap = [[0, 360], None]
    options = {"wrap": wrap, "transform": [None, "log"], "size": 40, "value": "center"}
    result = run({"x": rows[:, 0], "y": rows[:, 1]}, **options)
    h = result.summary["bandwidth"].to_numpy()
    truth = Brute(rows, h, [None, {"name": "log"}], None, wrap=wrap)
    expected = np.exp(truth.log_at(cell_centres(edges_of(result))))
    assert error(values_of(result).ravel(), expected) < 1e-4


@pytest.mark.parametrize("rule", ["auto", "silverman", "scott", "sheather_jones", "cv"])
def test_a_rule_gives_one_bandwidth_wherever_zero_lies(run, rng, rule):
    x = np.append(rng.normal(0, 20, 400), rng.normal(70, 8, 200))
    straight = run({"x": x}, bandwidth=rule).summary["bandwidth"][0].as_py()
    for turn, period in [(0, DEGREES), (123.4, DEGREES), (300, DEGREES), (160, [[-180, 180]])]:
        summary = run({"x": x + turn}, wrap=period, bandwidth=rule).summary
        assert summary["bandwidth"][0].as_py() == pytest.approx(straight, rel=2e-3)


def test_each_group_is_cut_opposite_its_own_rows(run, rng):
    x = rng.normal(0, 1.5, 500)
    data = {"x": np.concatenate([x, x + 12, x + 22]), "g": np.arange(3).repeat(500)}
    summary = run(data, wrap=[[0, 24]], files=3).summary
    assert summary["iqr"].to_numpy() == pytest.approx(stats.iqr(x))
    medians = (summary["median"].to_numpy() - np.median(x) + 1) % 24 - 1
    assert medians == pytest.approx([0, 12, 22], abs=1e-9)


def test_rows_that_balance_round_the_circle_still_ignore_zero(run, rng):
    x = rng.normal(0, 10, 200)
    widths = [
        run({"x": np.append(x, x + 180) + turn}, wrap=DEGREES).summary["bandwidth"][0].as_py()
        for turn in (0, 40, 95)
    ]
    assert widths == pytest.approx([widths[0]] * 3)


def test_a_peak_across_the_ends_is_one_mode(run, rng):
    summary = run({"x": rng.normal(0, 20, 20_000)}, wrap=DEGREES).summary
    (mode,) = summary["modes"][0].as_py()
    assert min(mode, 360 - mode) < 5


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "quartic"])
def test_scores_near_and_far(rng, kernel):
    rows, at = rng.normal(5, 3, (200, 1)), rng.uniform(-720, 720, (300, 1))
    model = pipeline.KernelDensity(kernel=kernel, bandwidth=4.0, wrap=DEGREES).fit(rows)
    expected = brute(rows, 4.0, kernel=kernel).log_at(at % 360)
    np.testing.assert_allclose(model.score_samples(at), expected, rtol=1e-9)


@pytest.mark.parametrize("leave_out", [False, True])
@pytest.mark.parametrize("h", [3.0, 150.0])
def test_a_job_scores_its_own_rows(run, rng, leave_out, h):
    x = np.append(northerly(rng, 1500), 180.0)
    result = run({"x": x}, wrap=DEGREES, bandwidth=h, score={"leave_one_out": leave_out})
    expected = brute(x, h).log_at(x[:, None], leave_out)
    np.testing.assert_allclose(result.scores["log_density"], expected, rtol=1e-6, atol=1e-3)


def test_samples_come_round_and_follow_the_estimate(run, rng):
    x = northerly(rng, 50)
    result = run({"x": x}, wrap=DEGREES, bandwidth=40, sample={"rows": 20_000, "seed": 1})
    draws, edges = result.samples["x"].to_numpy(), np.linspace(0, 360, 25)
    assert ((draws >= 0) & (draws < 360)).all()
    expected = brute(x, 40).means([edges])
    counts = np.histogram(draws, edges)[0]
    assert stats.chisquare(counts, expected / expected.sum() * 20_000).pvalue > 1e-3


@pytest.mark.parametrize("whole_hours", [False, True])
def test_a_histogram_has_whole_bins_in_the_period(run, rng, whole_hours):
    x = rng.normal(23, 4, 300)
    x = x.round() if whole_hours else x
    result = run({"x": x}, wrap=[[0, 24]], method="histogram")
    (edges,) = edges_of(result)
    assert (edges[0], edges[-1]) == (0, 24)
    assert values_of(result) == pytest.approx(np.histogram(x % 24, edges, density=True)[0])
    if whole_hours:
        assert edges == pytest.approx(edges.round())


def test_an_incremental_run_follows_a_mean_that_moves(configure, run, rng, tmp_path):
    first, later = rng.normal(100, 60, 3000), rng.normal(290, 30, 6000)
    config = configure({"x": first}, wrap=DEGREES, incremental=True)
    pipeline.run(config)
    pq.write_table(pa.table({"x": later}), tmp_path / "input0/later.parquet")
    nightly, whole = pipeline.run(config), run({"x": np.append(first, later)}, wrap=DEGREES)
    for name in ("bandwidth", "q1", "q3"):
        assert nightly.summary[name].to_numpy() == pytest.approx(whole.summary[name].to_numpy())
    assert error(values_of(nightly), values_of(whole)) < 2e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrap": [[360, 0]]}, "from low to high"),
        ({"wrap": [[0, None]]}, "estimate.wrap"),
        ({"wrap": [[0, 1], [0, 1]]}, "estimate.wrap"),
        ({"wrap": DEGREES, "bounds": [[-20, 20]]}, "start the period elsewhere"),
        ({"wrap": DEGREES, "bandwidth": 1e9}, "small beside the support or the period"),
    ],
)
def test_mistakes_are_named(run, options, message):
    with pytest.raises(pipeline.ConfigError, match=message):
        run({"x": [1.0, 2.0, 4.0]}, **options)


@pytest.mark.parametrize("axis", range(3))
def test_tiles_come_round_on_any_axis(run, rng, tiny_tiles, axis):
    data = {name: rng.normal(0, 1, 200) for name in "xyz"}
    options = {"wrap": [[0, 9] if k == axis else None for k in range(3)], "bandwidth": 0.3}
    whole = run(data, size=20, value="center", **options)
    tiny_tiles()
    tiled = run(data, size=20, value="center", **options)
    assert error(tiled.grid_values(), whole.grid_values()) < 2e-4
