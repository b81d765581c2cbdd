"""Transforms and reflection, against sums over every row and mirror image."""

import pickle

import numpy as np
import pytest
from reference import SHAPES, cell_centres, edges_of, error, values_of
from reference_grids import FlatTruth
from reference_transforms import Brute
from scipy import stats

import pipeline
from pipeline.kde.scoring import scorer


def brute_for(result, rows, options, weights=None):
    h, kernel = result.summary["bandwidth"].to_numpy(), options.get("kernel", "gaussian")
    form = {"product": options.get("product", False)}
    return Brute(
        rows, h, result.manifest["transform"], options.get("support"), kernel, weights, **form
    )


WARPS = [
    {"transform": "log"},
    {"transform": "sqrt"},
    {"transform": "square"},
    {"transform": {"boxcox": 0.3}},
    {"transform": {"boxcox": -0.7}},
    {"transform": {"boxcox": 0.01}},
    {"transform": "boxcox"},
    {"transform": "student_t"},
    {"support": [[0, None]]},
    {"support": [[0.003, 9.71]]},
    {"transform": "log", "support": [[None, 9.71]]},
]


@pytest.fixture
def rows(rng):
    return np.append(rng.lognormal(sigma=0.9, size=58).clip(0.01, 9), [0.004, 9.7])[:, None]


def check_grid(result, brute, tolerance=1e-4):
    edges, values = edges_of(result), values_of(result)
    if result.manifest["grid"]["value"] == "mean":
        assert error(values, brute.means(edges)) < 10 * tolerance
    else:
        assert error(values.ravel(), np.exp(brute.log_at(cell_centres(edges)))) < tolerance


@pytest.mark.parametrize("value", ["center", "mean"])
@pytest.mark.parametrize("warp", WARPS, ids=str)
def test_gaussian_grids(run, rows, rng, warp, value, method):
    w = rng.uniform(0.2, 3, len(rows))
    result = run({"x": rows[:, 0], "w": w}, bounds=[-0.52, 12], size=700, value=value, **warp)
    check_grid(result, brute_for(result, rows, warp, w))


@pytest.mark.parametrize("h", [0.05, 1.5])
@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize("warp", WARPS[:5] + WARPS[8:], ids=str)
def test_one_point_with_the_slope_at_its_steepest(run, warp, kernel, h):
    options = {"kernel": kernel, **warp}
    result = run({"x": [2.0]}, bandwidth=h, bounds=[0, 4], size=20_000, value="center", **options)
    check_grid(result, brute_for(result, np.array([[2.0]]), options))


@pytest.mark.parametrize("value", ["center", "mean"])
@pytest.mark.parametrize("kernel", ["exponential", "epanechnikov", "boxcar"])
@pytest.mark.parametrize("warp", WARPS, ids=str)
def test_other_kernels(run, rows, warp, kernel, value):
    options = {"kernel": kernel, **warp}
    result = run({"x": rows[:, 0]}, bounds=[-0.52, 12], size=300, value=value, **options)
    check_grid(result, brute_for(result, rows, options))


PLANES = [
    {"support": [[0, 1], [0, None]]},
    {"transform": ["log", None], "support": [None, [0, 1]]},
    {"transform": ["sqrt", "student_t"]},
]


@pytest.mark.parametrize("kernel", ["gaussian", "quartic", "exponential"])
@pytest.mark.parametrize("warp", PLANES, ids=str)
def test_two_columns_and_their_corners(run, rng, warp, kernel):
    rows = np.vstack([rng.random((20, 2)) ** 2, [0.001, 0]])
    data, options = {"x": rows[:, 0], "y": rows[:, 1]}, {"kernel": kernel, **warp}
    result = run(data, bounds=[[-0.1, 1.2]] * 2, size=30, value="center", **options)
    options["support"] = [pair or [None, None] for pair in warp.get("support", [None] * 2)]
    check_grid(result, brute_for(result, rows, options))
    options = {"kernel": kernel, "value": "mean", "adjust": 0.3, **warp}
    coarse = run(data, bounds=[[-1, 400], [-60, 60]], size=[401, 60], **options)
    assert coarse.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("options", [{"kernel": "quartic"}, {"kernel": "exponential"}, {}], ids=str)
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_radial_cell_means_are_those_of_fine_centres(run, rng, options, covariance):
    x = rng.lognormal(size=12)
    data = {"x": x, "y": np.append(np.log(x[1:]) + rng.normal(size=11), 30)}
    options = {"transform": ["log", None], "bounds": [[0.2, 4], [-2, 2]], **options}
    means = values_of(run(data, size=8, value="mean", covariance=covariance, **options))
    fine = values_of(run(data, size=800, value="center", covariance=covariance, **options))
    assert error(means, fine.reshape(8, 100, 8, 100).mean(axis=(1, 3))) < 1e-4


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "triweight"])
@pytest.mark.parametrize("warp", WARPS[:4] + WARPS[5:], ids=str)
def test_the_automatic_grid_holds_the_mass_and_none_leaks(run, rows, warp, kernel):
    result = run({"x": rows[:, 0]}, kernel=kernel, **warp)
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=1e-3)
    assert edges_of(result)[0][0] >= 0 or warp["transform"] == "student_t"


@pytest.mark.parametrize("sigma", [1, 2])
def test_the_automatic_grid_shows_a_long_tails_peak(run, rng, sigma):
    result = run({"x": rng.lognormal(sigma=sigma, size=300_000)}, transform="log")
    x, density = (result.density[name].to_numpy() for name in ("x", "density"))
    mode = np.exp(-(sigma**2))
    assert density.max() == pytest.approx(stats.lognorm.pdf(mode, sigma), rel=0.06)
    assert x[density.argmax()] == pytest.approx(mode, rel=0.5)
    assert result.summary["mass_in_grid"][0].as_py() > 0.99


def test_an_even_spread_stays_even_up_to_its_limits():
    x = (np.arange(2000)[:, None] + 0.5) / 2000
    for h in (0.05, 3):
        model = pipeline.KernelDensity(bandwidth=h, support=[0, 1]).fit(x)
        assert np.exp(model.score_samples([[0], [0.4], [1], [1.01]])) == pytest.approx([1, 1, 1, 0])
        assert pipeline.density(x, bandwidth=h, support=[0, 1]).values == pytest.approx(1, abs=1e-4)
    with pytest.raises(pipeline.ConfigError, match="images"):
        pipeline.density(x, bandwidth=1e5, support=[0, 1])


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("how", ["spline", "exact", "quartic", "exponential"])
@pytest.mark.parametrize("warp", WARPS + PLANES, ids=str)
def test_scores(run, rows, rng, warp, how, leave_one_out, monkeypatch):
    monkeypatch.setattr(scorer, "spline_cost", lambda rows, *_: 0.0 * rows)
    rows = np.vstack([rows, rows[:2]])
    if warp in PLANES:
        rows = np.vstack([rng.random((30, 2)) ** 2, [0.001, 0], [0.001, 0]])
    w = rng.uniform(0.5, 2, len(rows))
    options = {"kernel": how if how in SHAPES else "gaussian", **warp}
    tolerance = 1e-4 if how == "spline" else 0
    data = dict(zip("xy", rows.T, strict=False)) | {"w": w}
    score = {"leave_one_out": leave_one_out}
    result = run(data, grid=False, score=score, tolerance=tolerance, adjust=0.5, **options)
    options["support"] = [pair or [None] * 2 for pair in warp.get("support", [])]
    expected = brute_for(result, rows, options, w).log_at(rows, leave_one_out)
    scores = result.scores["log_density"].to_numpy()
    assert scores == pytest.approx(expected, abs=10 * tolerance + 1e-8)
    assert (result.manifest["score"]["by_spline"] > 0) == (how == "spline")


@pytest.mark.parametrize("warp", WARPS, ids=str)
def test_samples_follow_the_estimate(run, rows, warp):
    result = run({"x": rows[:, 0]}, grid=False, sample={"rows": 20_000}, **warp)
    draws, brute = result.samples["x"].to_numpy(), brute_for(result, rows, warp)
    edges = np.append(-1e6, np.quantile(draws, np.linspace(0.05, 0.95, 19)))
    below = (brute.means([edges]) * np.diff(edges)).cumsum()
    assert below == pytest.approx(np.linspace(0.05, 0.95, 19), abs=0.012)
    assert brute.domain[0][0] <= draws.min() and draws.max() <= brute.domain[0][1]


@pytest.mark.parametrize("n", [80, 200_000])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e8])
def test_boxcox_is_fitted_by_maximum_likelihood(rng, n, scale):
    x = rng.gamma(2, size=n) * scale
    found, power = pipeline.density(x, transform="boxcox"), stats.boxcox(x / scale)[1]
    assert found.transform[0]["lambda"] == pytest.approx(power, abs=1e-5)
    y = x ** found.transform[0]["lambda"] / found.transform[0]["lambda"]
    assert found.bandwidth == pytest.approx(pipeline.density(y).bandwidth, rel=1e-6)


@pytest.mark.parametrize("df", [1, 4])
def test_student_t_is_fitted_by_maximum_likelihood(rng, df):
    x, w = 1e3 + 20 * rng.standard_t(df, 3000), rng.integers(1, 4, 3000)
    (found,) = pipeline.density(
        x, weights=w, transform="student_t", size=9, bounds=[0, 1]
    ).transform
    ours, theirs = [found[k] for k in ("df", "loc", "scale")], stats.t.fit(x.repeat(w), df, loc=1e3)
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("kernel", ["gaussian", "quartic"])
@pytest.mark.parametrize("transform", ["boxcox", "student_t"])
def test_each_group_fits_its_own_transform(run, rng, transform, kernel):
    parts = [rng.lognormal(size=400), rng.gamma(9, size=300), np.full(2, 3.0), np.array([np.nan])]
    data = {"x": np.concatenate(parts), "g": np.arange(4).repeat([400, 300, 2, 1])}
    options = {"transform": transform, "kernel": kernel, "bounds": [0, 20], "size": 100}
    options |= {"value": "mean", "score": {}, "sample": {"rows": 5}}
    result = run(data, **options)
    for group, (x, first) in enumerate(zip(parts, (0, 400), strict=False)):
        alone = run({"x": x}, **options)
        assert error(result.to_xarray().sel(g=group).values, values_of(alone)) < 1e-4
        assert result.scores[0].to_numpy()[first : first + len(x)] == pytest.approx(
            alone.scores[0].to_numpy(), abs=1e-3
        )
    pooled = run({"x": data["x"]}, **options).summary
    for name in ("transform_parameters", "bandwidth"):
        assert np.array(result.summary[name][2].as_py(), object).ravel().tolist() == pytest.approx(
            np.array(pooled[name][0].as_py(), object).ravel().tolist()
        )


def test_a_large_job_takes_two_scans_and_summarises_the_datas_own_units(run, rng):
    x = rng.lognormal(size=700_000, sigma=0.5)
    result = run({"x": x}, transform="log", bandwidth="silverman", files=3)
    summary = result.summary.to_pylist()[0]
    assert result.manifest["method"]["scans"] == 2
    assert (summary["median"], summary["mean"]) == pytest.approx((np.median(x), x.mean()))
    assert summary["bandwidth"] == pytest.approx(pipeline.density(np.log(x)).bandwidth, rel=1e-10)


@pytest.mark.parametrize(
    ("options", "bad", "words"),
    [
        ({"transform": "log"}, 0, "log transform"),
        ({"transform": "sqrt"}, -1e-9, "x >= 0"),
        ({"support": [1, 5]}, 5.5, r"support, \[1, 5\]"),
    ],
)
def test_rows_outside_the_domain_are_invalid(run, options, bad, words):
    with pytest.raises(pipeline.DataError, match=f"row 3.*{words}"):
        run({"x": [1, 5, bad, 2]}, **options)
    rows = run({"x": [1, 5, bad, 2]}, on_invalid="drop", **options).manifest["rows"]
    assert (rows["used"], rows["dropped"]) == (3, {"invalid": 1})


def test_a_constant_column_fits_no_transform():
    with pytest.raises(pipeline.DataError, match="constant"):
        pipeline.density([2.0] * 5, transform="boxcox", bandwidth=1)


def test_the_estimator_with_a_fitted_transform_pickles_and_integrates_to_one(rng):
    model = pipeline.KernelDensity(bandwidth="cv", transformation="student_t")
    model = pickle.loads(pickle.dumps(model.fit(rng.standard_cauchy((400, 1)))))
    u = np.linspace(-25, 25, 20_001)
    mass = np.trapezoid(np.exp(model.score_samples(np.sinh(u)[:, None])) * np.cosh(u), u)
    assert mass == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("h", [0.9, 1e7])
@pytest.mark.parametrize("kernel", ["tophat", "linear", "cosine", "triweight"])
def test_cell_means_of_a_round_kernel_however_small_the_cells_are_beside_it(kernel, h):
    row, bounds = np.array([[2.0, 3.0]]), [[0.5, 6], [1, 9]]
    options = {"transform": "log", "bounds": bounds, "size": [14, 11], "value": "mean"}
    estimate = pipeline.density(row, kernel=kernel, bandwidth=h, **options)
    matrix, logs = np.eye(2) * h * h, [{"name": "log"}] * 2
    edges = [np.linspace(*ends, n + 1) for ends, n in zip(bounds, [14, 11], strict=True)]
    expected = FlatTruth(row, np.ones(1), kernel, False, matrix, logs, None).means(edges)
    assert error(estimate.values, expected) < 1e-3
