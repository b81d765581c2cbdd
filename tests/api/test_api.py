"""`density`, `density_map` and `KernelDensity`."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from matplotlib.figure import Figure
from scipy import stats
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pipeline
from pipeline import ConfigError, DataError, KernelDensity

GAPPY = [1, 2, None, 4, 7, 11]


@pytest.mark.parametrize(
    "column",
    [
        GAPPY,
        np.array(GAPPY, float),
        np.array(GAPPY, float)[:, None],
        np.ma.masked_equal([1, 2, -1, 4, 7, 11], -1),
        pd.Series(GAPPY, dtype="Int64"),
        pd.Series(GAPPY, dtype="float32[pyarrow]"),
        pd.DataFrame({"a": pd.Series(GAPPY, dtype="Int64")}),
        pl.Series(GAPPY),
        pl.DataFrame({"a": GAPPY}),
        pa.array(GAPPY),
        pa.chunked_array([GAPPY[:2], GAPPY[2:]]),
        pa.table({"a": GAPPY}),
        {"a": GAPPY},
    ],
    ids=lambda column: f"{type(column).__module__}.{type(column).__name__}",
)
def test_any_kind_of_column(column):
    found = pipeline.density(column, bandwidth="silverman")
    assert (found.bandwidth, found.rows) == (pytest.approx(2.43396156), 5)
    assert (found.values == pipeline.density([1, 2, 4, 7, 11]).values).all()


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_estimator_takes_any_kind_of_table(rng, table):
    columns = {"a": rng.normal(size=30), "b": rng.integers(9, size=30)}
    matrix = np.column_stack(list(columns.values()))
    fitted = KernelDensity().fit(table(columns))
    assert (
        fitted.score_samples(table(columns)) == KernelDensity().fit(matrix).score_samples(matrix)
    ).all()
    with pytest.raises(DataError, match="feature names"):
        fitted.score_samples(table(dict(reversed(columns.items()))))


@pytest.mark.parametrize("sphere", [False, True])
def test_memory_and_a_job_agree(run, rng, sphere):
    x, y, w = rng.gamma(4, size=(3, 2000))
    options = {"kernel": "quartic", "adjust": 1.5, "quantity": "intensity"}
    result = run(
        dict(zip(("lon", "lat") if sphere else "xy", (x, y), strict=True)) | {"w": w},
        files=3,
        **options,
    )
    found = (
        pipeline.density_map(x, y, weights=w, **options)
        if sphere
        else pipeline.density({"x": x, "y": y}, weights=w, **options)
    )
    assert reference.error(found.values, reference.values_of(result)) <= 1e-10
    assert (found.axes[0].repeat(len(found.axes[1])) == result.density[0].to_numpy()).all()
    assert found.plot(Figure()).axes[0].get_xlabel() == ("Longitude" if sphere else "x")


def test_many_rows_in_memory(rng):
    x = rng.normal(size=2_300_000)
    found = pipeline.density(x, bandwidth="silverman", bounds=[-1, 1], size=3, value="center")
    assert found.bandwidth == pytest.approx(
        0.9 * min(x.std(ddof=1), stats.iqr(x) / 1.34) * len(x) ** -0.2, rel=1e-12
    )
    assert (
        reference.error(
            found.values, reference.flat_density([x], found.bandwidth, [found.grid.edges(0)])
        )
        <= 1e-4
    )


def test_isotropic_is_the_geometric_mean(rng):
    rows = rng.normal(size=(99, 2)) * [1, 9]
    own = pipeline.density(rows).bandwidth
    assert pipeline.density(rows, covariance="isotropic").bandwidth == pytest.approx(
        [np.sqrt(own.prod())] * 2
    )


def test_full_keeps_the_shape_of_the_covariance_under_a_robust_rule(rng):
    x = rng.lognormal(size=500)
    rows = np.column_stack([x, x + rng.normal(size=500)])
    own = KernelDensity(bandwidth="silverman").fit(rows).bandwidth_
    full = KernelDensity(bandwidth="silverman", covariance="full").fit(rows).bandwidth_matrix_
    assert full == pytest.approx(np.cov(rows.T) * np.prod(own / rows.std(axis=0, ddof=1)))


LINE = {"a": [0, 1, 2, 3], "c": [5, 1, 4, 1], "b": [0, 2, 4, 6]}


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda: pipeline.density(LINE, covariance="full"),
            DataError,
            "'a', 'b' are collinear.*diagonal",
        ),
        (
            lambda: pipeline.density(np.ones((2, 500))),
            ConfigError,
            "at most 3 columns.*KernelDensity",
        ),
        (
            lambda: pipeline.density(np.ones((2, 2, 2))),
            DataError,
            r"Wrong shape: x has \(2, 2, 2\)",
        ),
        (lambda: pipeline.density([1, 2], weights=[1]), DataError, r"weights has \(1,\)"),
        (lambda: pipeline.density([[1, 2], [3]]), DataError, "equal length"),
        (lambda: pipeline.density(["a", "b"]), DataError, "real numbers"),
        (lambda: pipeline.density([]), DataError, "no rows"),
        (lambda: pipeline.density([1, np.inf]), DataError, "infinite"),
        (lambda: pipeline.density([1, 2], bandwith=1), ConfigError, "Did you mean 'bandwidth'"),
        (
            lambda: pipeline.density([1, 2], kernel="quadratic"),
            ConfigError,
            "Did you mean 'quartic'",
        ),
        (lambda: pipeline.density([1, 2], tolerance=0, value="mean"), ConfigError, "centres only"),
        (
            lambda: pipeline.density([[1, 2]], bandwidth=[[1, 2], [2, 1]]),
            ConfigError,
            "positive definite",
        ),
        (lambda: pipeline.density([[1, 2]], bandwidth=np.eye(3)), ConfigError, "2 x 2"),
        (
            lambda: pipeline.density(LINE, kernel="boxcar", covariance="full"),
            ConfigError,
            "radial kernel",
        ),
        (
            lambda: pipeline.density_map([1], [2], kernel="boxcar"),
            ConfigError,
            "sphere cannot.*tophat",
        ),
        (lambda: pipeline.density_map([1], [2], product=True), ConfigError, "sphere cannot"),
        (lambda: pipeline.density_map([1], [2], bandwidth=5), ConfigError, "bare number"),
        (lambda: pipeline.density_map([1], [151.2]), DataError, "swapped"),
        (lambda: KernelDensity(metric="haversine").fit([[45, 10]]), DataError, "radians"),
        (lambda: KernelDensity(metric="cosine").fit([[1]]), ConfigError, "Unknown metric"),
        (lambda: KernelDensity().fit([1, 2]), DataError, "reshape"),
        (lambda: KernelDensity().sample(), ValueError, "not fitted"),
    ],
)
def test_bad_input_names_the_cause_and_the_way_out(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize(
    "estimator", [KernelDensity(), KernelDensity(kernel="epanechnikov", bandwidth=3)], ids=repr
)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_grid_search_over_a_pipeline(rng):
    rows, choices = (
        rng.normal(size=(200, 2)) * [1, 50],
        {"kerneldensity__bandwidth": [0.02, 0.4, 5]},
    )
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind()), choices).fit(rows)
        for kind in (KernelDensity, neighbors.KernelDensity)
    )
    assert ours.best_params_ == theirs.best_params_ == {"kerneldensity__bandwidth": 0.4}
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat", "epanechnikov", "exponential", "linear"])
def test_scikit_learns_values(rng, kernel):
    rows, options = rng.normal(size=(300, 3)), {"kernel": kernel, "bandwidth": 0.9, "leaf_size": 30}
    ours, theirs = (
        kind(**options).fit(rows).score_samples(rows)
        for kind in (KernelDensity, neighbors.KernelDensity)
    )
    assert ours == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize(("rule", "scipys"), [("scott", "scott"), ("normal", "silverman")])
def test_scipys_values(rng, rule, scipys):
    rows, w = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3)), rng.random(300)
    ours = KernelDensity(bandwidth=rule, covariance="full").fit(rows, sample_weight=w)
    assert ours.score_samples(rows * 3) == pytest.approx(
        stats.gaussian_kde(rows.T, scipys, w).logpdf(rows.T * 3), rel=1e-10
    )


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "cosine"])
@pytest.mark.parametrize(("metric", "norm"), [("manhattan", 1), ("chebyshev", np.inf)])
def test_other_metrics_are_normalised(rng, kernel, metric, norm):
    rows, at = rng.normal(size=(500, 2)), reference.cell_centres([np.linspace(-9, 9, 121)] * 2)
    scores = KernelDensity(kernel=kernel, metric=metric, bandwidth=0.6).fit(rows).score_samples(at)
    assert scores[::7] == pytest.approx(
        reference.log_density(kernel, rows, 0.6, at[::7], norm=norm), abs=1e-9
    )
    assert np.exp(scores).sum() * 0.15**2 == pytest.approx(1, abs=2e-3)


def test_haversine_takes_radians_and_gives_density_per_steradian():
    model = KernelDensity(metric="haversine", bandwidth=100 / reference.RADIUS).fit(
        np.radians([[0, 179.9], [0, -179.9]])
    )
    assert np.exp(model.score([[0, np.pi]])) / reference.RADIUS**2 == pytest.approx(1.58187045e-5)
    assert np.abs(model.sample(50, 0)) == pytest.approx(np.tile([0, np.pi], (50, 1)), abs=0.1)


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_a_fit_survives_pickling_and_changes_to_its_input(rng, metric):
    rows = rng.random((50, 2))
    model = KernelDensity(kernel="exponential", bandwidth="silverman", metric=metric).fit(rows)
    before, rows[:] = model.score([[0.5, 0.5]]), 0
    assert pickle.loads(pickle.dumps(model)).score([[0.5, 0.5]]) == before


def test_scikit_learn_is_optional():
    script = (
        "import sys; sys.modules['sklearn'] = None; import pipeline;"
        "model = pipeline.KernelDensity().set_params(bandwidth=2).fit([[0.0]]);"
        "print(model.score([[0.0]]), model.get_params()['bandwidth'])"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert list(map(float, output.split())) == pytest.approx([stats.norm(0, 2).logpdf(0), 2])


def test_a_density_pickles_without_its_rows_and_still_plots_them(rng):
    stored = pickle.dumps(pipeline.density(rng.normal(size=1_000_000), bandwidth=0.2))
    assert len(stored) < 2_000_000
    legend = pickle.loads(stored).plot(Figure()).axes[0].get_legend()
    assert "sampled rows" in legend.get_texts()[0].get_text()


def test_dates_and_times_are_named_as_bad_data():
    zoned = pd.Series(pd.date_range("2026-01-01", periods=5, tz="Europe/Paris"))
    for data in (zoned, zoned.to_frame("t"), list(zoned.dt.date), zoned.diff(), pa.array(zoned)):
        with pytest.raises(pipeline.DataError, match="dates or times"):
            pipeline.density(data)
    with pytest.raises(pipeline.DataError, match="real numbers"):
        pipeline.density([None, zoned[0].date(), {}])
