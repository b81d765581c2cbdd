"""`sheather_jones`, `cv`, the rounding floor, shared bandwidths and lists of `adjust`."""

import numpy as np
import pytest
import reference_selectors as brute
from reference import edges_of, error, flat_density

import pipeline
from pipeline.kde.bandwidth import cross_validation
from pipeline.kde.summary.reductions import binning

SELECTORS = ["sheather_jones", "cv"]

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "separated": lambda rng, n: rng.normal(size=n) + 40 * (rng.random(n) < 0.5),
    "needles": lambda rng, n: rng.normal(size=n) * 1e-4 + (rng.random(n) < 0.5),
    "uniform": lambda rng, n: rng.random(n),
    "offset": lambda rng, n: 1e9 + rng.gamma(5, size=n),
}


def chosen(data, rule, **options):
    model = pipeline.KernelDensity(bandwidth=rule, **options.pop("model", {}))
    return model.fit(np.reshape(data, (len(data), -1)), **options).bandwidth_


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda r: r.normal(size=300), 0.3247731),
        (lambda r: np.r_[r.normal(2, 0.25, 100), r.normal(4.3, 0.4, 170)], 0.1375091),
        (lambda r: r.lognormal(size=1000), 0.1299242),
        (lambda r: np.r_[r.normal(54, 6, 100), r.normal(80, 6, 170)].round(), 2.402991),
        (lambda r: 20000 + 2000 * r.standard_t(3, 30), 1063.635),
    ],
)
def test_sheather_jones_matches_r(draw, expected):
    """The values are R 4.2.2's `bw.SJ(x, nb = 1e6, tol = 1e-10)`. NumPy keeps the streams of
    `RandomState` the same for ever."""
    x = draw(np.random.RandomState(1))
    assert chosen(x, "sheather_jones") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n", [12, 700])
def test_sheather_jones_matches_brute_force(rng, shape, n):
    x = SHAPES[shape](rng, n)
    assert chosen(x, "sheather_jones") == pytest.approx(brute.sheather_jones(x), rel=2e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n", [40, 900])
def test_cv_matches_brute_force(rng, shape, n):
    x = SHAPES[shape](rng, n)[:, None]
    h = chosen(x, "cv")
    assert brute.best_factor(lambda t: brute.likelihood(x, t * h)) == pytest.approx(1, abs=0.02)


def test_cv_of_two_rows_is_their_distance():
    assert chosen([1.0, 4.0], "cv") == pytest.approx(3, rel=2e-3)


@pytest.mark.parametrize(("d", "n"), [(2, 300), (2, 2100), (4, 300)])
def test_cv_frees_each_column(rng, d, n):
    rows = rng.normal(size=(n, d)) * 10.0 ** np.arange(d)
    rows[:, 0] += 30 * (rng.random(n) < 0.5)
    h = chosen(rows, "cv")
    best = brute.likelihood(rows, h)
    for step in np.vstack([np.eye(d), -np.eye(d)]):  # Worse 4% away, so the optimum is within 2%.
        assert brute.likelihood(rows, h * 1.04**step) < best


@pytest.mark.parametrize("covariance", ["isotropic", "full"])
def test_cv_with_one_factor_and_weights(rng, covariance):
    rows, w = rng.normal(size=(400, 2)) @ [[1, 0.8], [0, 0.5]], rng.uniform(0.5, 3, 400)
    model = pipeline.KernelDensity(bandwidth="cv", covariance=covariance).fit(rows, sample_weight=w)
    matrix = model.bandwidth_matrix_
    assert (matrix[0, 1] != 0) == (covariance == "full")
    factor = brute.best_factor(lambda t: brute.likelihood(rows, t * t * matrix, w))
    assert factor == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("lat", "n"), [(0, 300), (88, 300), (60, 2050)])
def test_cv_on_the_sphere(rng, lat, n):
    rows = np.column_stack(
        [rng.normal(180, 1 + lat**2 / 400, n), np.minimum(rng.normal(lat, 0.5, n), 90)]
    )
    h = pipeline.density_map(*rows.T, bandwidth="cv", size=8).bandwidth
    scores = [brute.likelihood(rows, t * h, sphere=True) for t in (1 / 1.04, 1, 1.04)]
    assert np.argmax(scores) == 1


@pytest.mark.parametrize("rule", SELECTORS)
def test_units_order_and_splitting_do_not_matter(run, rng, rule):
    x = rng.gamma(3, size=5000)
    h = run({"x": x}, bandwidth=rule).summary["bandwidth"][0].as_py()
    moved = run({"x": np.sort(x) * 1000}, files=7, bandwidth=rule).summary["bandwidth"][0].as_py()
    assert moved == pytest.approx(1000 * h, rel=1e-6)


@pytest.mark.parametrize("rule", SELECTORS)
def test_counts_are_repeated_rows_and_equal_weights_are_none(rng, rule):
    x, counts = rng.normal(size=500), rng.choice([1, 1, 1, 1, 1, 1, 1, 1, 1, 2], 500)
    counted = chosen(x, rule, sample_weight=counts, model={"weight_kind": "count"})
    assert counted == pytest.approx(chosen(x.repeat(counts), rule), rel=0.01)
    assert chosen(x, rule, sample_weight=np.full(500, 0.3)) == pytest.approx(chosen(x, rule))


@pytest.mark.parametrize("rule", SELECTORS)
def test_each_group_gets_what_it_would_alone(run, rng, rule, monkeypatch):
    parts = [rng.normal(size=900), rng.exponential(size=100) * 50, rng.random(2000), np.ones(3)]
    alone = [chosen(x, rule) for x in (*parts[:3], np.concatenate(parts))]
    monkeypatch.setattr(binning, "MAX_CELLS", 1024)  # Too few for all groups at once.
    data = {"x": np.concatenate(parts), "g": np.arange(4).repeat([len(x) for x in parts])}
    summary = run(data, bandwidth=rule, size=16).summary
    assert summary["bandwidth"].to_pylist() == pytest.approx(alone, rel=0.01)
    assert summary["bandwidth_from"].to_pylist() == [rule] * 3 + ["all groups"]


@pytest.mark.parametrize("n", [200, 3000])
@pytest.mark.parametrize("d", [1, 2])
def test_cv_is_not_ruled_by_ties_or_an_outlier(rng, n, d):
    rows = rng.normal(size=(n, d))
    clean = chosen(rows, "cv")
    assert chosen(np.vstack([rows, [[1e7] * d]]), "cv") == pytest.approx(clean, rel=0.03)
    assert chosen(rows.repeat(3, axis=0), "cv") == pytest.approx(clean, rel=0.3)
    assert chosen(np.vstack([rows, np.zeros((n // 3, d))]), "cv") == pytest.approx(clean, rel=0.7)
    rows[: n // 3, 0] = 0  # In a plane this is a line, which does call for a narrower kernel.
    assert np.all(chosen(rows, "cv") > clean / 5)


def test_cv_on_a_subsample_says_so_and_keeps_its_curve(run, rng, monkeypatch):
    data = dict(zip("abc", rng.normal(size=(3, 3000)), strict=True))
    whole = run(data, bandwidth="cv", size=4)
    monkeypatch.setattr(cross_validation, "SUBSAMPLE_ROWS", 1000)
    part = run(data, bandwidth="cv", size=4)
    assert whole.manifest["bandwidth"]["basis"] == "all rows"
    assert part.manifest["bandwidth"]["subsample"] == {"groups": 1, "rows": 1000}
    h = [result.summary["bandwidth"].to_numpy() for result in (whole, part)]
    assert h[1].prod() ** (1 / 3) == pytest.approx(h[0].prod() ** (1 / 3), rel=0.1)
    best = max(whole.summary["cv_curve"][0].as_py(), key=lambda point: point["log_likelihood"])
    assert best["bandwidth"] == pytest.approx(h[0][0])
    rows = np.column_stack(list(data.values()))
    assert best["log_likelihood"] == pytest.approx(brute.likelihood(rows, h[0]), abs=1e-6)


@pytest.mark.parametrize("rule", ["auto", "cv"])
@pytest.mark.parametrize("step", [1, 0.01, 15])
def test_rounded_values_draw_no_comb(run, rng, rule, step):
    x = np.round(rng.normal(50, 3, 700_000)) * step
    x[:20_000] = 50.37 * step  # Missing values, filled in with a mean.
    values, counts = np.unique(x, return_counts=True)
    for result in (
        run({"x": x}, bandwidth=rule),
        run({"x": values, "w": counts * 1e6}, weight_kind="count", bandwidth=rule),
    ):
        assert result.summary["bandwidth"][0].as_py() == pytest.approx(0.6 * step)
        assert len(result.summary["modes"][0]) == 1


def test_the_floor_follows_a_transform(run, rng):
    summary = run({"x": rng.poisson(6, 100_000) + 1.0}, transform="log").summary
    assert summary["bandwidth"][0].as_py() == pytest.approx(0.6 * np.log(3 / 2))


@pytest.mark.parametrize("options", [{}, {"bandwidth": "cv"}, {"transform": "boxcox"}])
def test_a_shared_bandwidth_is_that_of_all_rows(run, rng, options):
    x, g = rng.lognormal(size=600, sigma=0.4), rng.integers(3, size=600)
    pooled = run({"x": x + g}, **options)
    shared = run({"x": x + g, "g": g}, shared_bandwidth=True, **options)
    assert shared.summary["bandwidth"].to_pylist() == pytest.approx(
        3 * pooled.summary["bandwidth"].to_pylist()
    )
    fitted = [(each.manifest["transform"] or [{}])[0] for each in (shared, pooled)]
    assert fitted[0] == pytest.approx(fitted[1])
    assert shared.manifest["warnings"] == []


@pytest.mark.parametrize("rows", [50, 600_000])
@pytest.mark.parametrize("kernel", ["gaussian", "quartic"])
def test_a_list_of_adjust_takes_no_more_scans(run, rng, rows, kernel):
    data, factors = {"x": rng.normal(size=rows), "g": rng.integers(2, size=rows)}, [2, 0.5, 1]
    options = {"kernel": kernel, "bounds": [-4, 4], "size": 300, "value": "center"}
    result = run(data, adjust=factors, **options)
    assert result.density.column_names == ["g", "adjust", "x", "density"]
    assert result.summary["adjust"].to_pylist() == factors * 2
    for factor in factors:
        alone = run(data, adjust=factor, **options)
        assert error(result.to_xarray().sel(adjust=factor).values, alone.to_xarray().values) < 2e-4
        assert result.manifest["method"]["scans"] <= max(alone.manifest["method"]["scans"], 2)


def test_a_list_of_adjust_in_memory_and_in_samples(run, rng):
    rows = rng.normal(size=(3000, 2))
    found = pipeline.density(rows, bandwidth=0.2, adjust=[1, 3], bounds=[[-3, 3]] * 2, size=60)
    assert found.values.shape == tuple(map(len, found.axes)) == (2, 60, 60)
    for values, h in zip(found.values, found.bandwidth, strict=True):
        assert error(values, flat_density(rows.T, h, [np.linspace(-3, 3, 61)] * 2)) < 1e-4
    result = run({"x": [0.0]}, bandwidth=1, adjust=[1, 10], sample={"rows": 4000})
    assert len(edges_of(result)[0]) > 300
    assert result.samples.to_pandas().groupby("adjust").x.std().tolist() == pytest.approx(
        [1, 10], rel=0.05
    )


def test_cv_is_not_ruled_by_a_heap_among_many_rows(rng):
    x = rng.normal(size=300_000)
    assert chosen(np.append(x, np.zeros(100_000)), "cv") == pytest.approx(chosen(x, "cv"), rel=0.6)
