"""Log densities at rows, against brute force."""

import numpy as np
import pyarrow as pa
import pytest
from reference import RADIAL, SHAPES, log_density, sphere_log_density

import pipeline
from pipeline.engine import scanner
from pipeline.kde.scoring import gaussian_spline, scorer, spline
from pipeline.kde.scoring import queries as query_chunks
from pipeline.sources import queries


def scores_of(result):
    return result.scores["log_density"].to_numpy()


def columns(rows):
    return {f"c{k}": column for k, column in enumerate(rows.T)}


@pytest.fixture
def small_pieces(monkeypatch):
    """As if neither the rows nor the queries fitted in memory."""
    monkeypatch.setattr(scanner, "_LEAST_ROWS", 100)
    monkeypatch.setattr(query_chunks, "QUERY_VALUES", 700)
    monkeypatch.setattr(queries, "_BYTES_AT_A_TIME", 10_000)


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize(("d", "product"), [(1, False), (2, False), (3, True), (9, False)])
def test_every_kernel_near_and_far(rng, kernel, d, product):
    rows, w = rng.normal(size=(900, d)), rng.exponential(size=900)
    at = rng.normal(size=(150, d)) * np.geomspace(0.3, 300, 150)[:, None]
    h = rng.uniform(0.5, 1, d) * d**0.7
    found = (
        pipeline.KernelDensity(kernel=kernel, product=product, bandwidth=h)
        .fit(rows, sample_weight=w)
        .score_samples(at)
    )
    expected = log_density(kernel, rows, h, at, w, product=product)
    assert found == pytest.approx(expected, rel=1e-13, abs=1e-10)
    assert np.isfinite(expected).sum() > 5


def test_known_values(run, write):
    far = write({"x": [50.0]})
    assert scores_of(run({"x": [-1, 1]}, bandwidth=1, score={"path": str(far)})) == pytest.approx(
        [-1202.1120857], abs=1e-7
    )
    result = run(
        {"x": [1, 2, 3, -1, -2, -3], "y": [1, 1, 2, -1, -1, -2]},
        bandwidth=0.2,
        tolerance=0,
        score={},
    )
    assert scores_of(result) == pytest.approx([-0.41075698, -0.41075698, -0.41076071] * 2, abs=1e-8)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_sixty_four_columns(run, write, rng, small_pieces, covariance):
    rows, at = rng.normal(size=(300, 64)) + 1e4, rng.normal(size=(40, 64)) * 3 + 1e4
    score = {"path": str(write(columns(at), files=2))}
    result = run(
        columns(rows),
        files=3,
        grid=False,
        bandwidth="scott",
        covariance=covariance,
        tolerance=0,
        score=score,
    )
    matrix = np.cov(rows.T) * 300 ** (-2 / 68)
    matrix = matrix if covariance == "full" else np.diag(matrix.diagonal())
    assert scores_of(result) == pytest.approx(log_density("gaussian", rows, matrix, at), rel=1e-10)
    assert set(result.manifest["checksums"]) == {"scores.parquet", "summary.parquet"}


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "quartic"])
@pytest.mark.parametrize("weights", [None, "importance", "count"])
def test_leave_one_out_with_twins_and_strays(run, rng, small_pieces, kernel, weights):
    rows = np.r_[rng.normal(size=(1200, 2)).round(1), [[60, 60], [-90, 0], [-90, 0]]]
    w = rng.integers(1, 4, len(rows)) if weights else np.ones(len(rows))
    data = columns(rows) | ({"w": w} if weights else {})
    options = {
        "kernel": kernel,
        "bandwidth": 0.43,
        "tolerance": 0,
        "weight_kind": weights or "count",
    }
    result = run(data, files=2, grid=False, score={"leave_one_out": True}, **options)
    expected = log_density(
        kernel, rows, 0.43, rows, w, leave_out=w if weights == "importance" else 1
    )
    assert scores_of(result) == pytest.approx(expected, rel=1e-12, abs=1e-10)


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("h", [0.3, 400, 12_000])
def test_on_the_sphere(run, rng, kernel, h):
    rows = np.column_stack(
        [rng.normal(180, min(h / 30, 50), 500), np.clip(rng.normal(70, h / 70, 500), -90, 90)]
    )
    rows[:3] = (0, -70), (12, 90), (359, 0)
    rows[:, 0] = rows[:, 0].clip(0, 360)
    data = dict(zip(("lon", "lat"), rows.T, strict=True))
    result = run(
        data,
        kernel=kernel,
        bandwidth=f"{h}km",
        tolerance=0,
        grid=False,
        score={"leave_one_out": True},
    )
    assert scores_of(result) == pytest.approx(
        sphere_log_density(kernel, rows, h, rows, leave_out=1), rel=1e-7
    )


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize(("d", "slanted"), [(1, False), (2, False), (2, True), (3, False)])
def test_the_spline_meets_the_tolerance_into_the_tails(rng, monkeypatch, d, slanted, tolerance):
    """Heaps of rows are the hard case: their errors do not average out."""
    monkeypatch.setattr(scorer, "pairs_cost", lambda rows, *_: np.full(len(rows), 1e30))
    heaps, w = rng.normal(size=(4, d)), np.array([1e6, 1, 1e3, 0.01])
    at = np.r_[heaps, rng.normal(size=(3000, d)) * rng.uniform(0, 9, (3000, 1))]
    h = np.array([[1, 0.9], [0.9, 1]]) if slanted else 1.0
    interpolated, original = [], spline.ScoreSpline.at

    def spy(*arguments):
        sums, sure = original(*arguments)
        interpolated.append(sure.sum())
        return sums, sure

    monkeypatch.setattr(spline.ScoreSpline, "at", spy)
    model = pipeline.KernelDensity(bandwidth=h, tolerance=tolerance).fit(
        heaps.repeat(5000, axis=0), sample_weight=w.repeat(5000)
    )
    assert (
        np.abs(model.score_samples(at) - log_density("gaussian", heaps, h, at, w)).max()
        <= 10 * tolerance
    )
    assert sum(interpolated) > 300 or (d == 3 and tolerance < 1e-4)  # That lattice is too large.


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("d", [1, 2])
def test_many_long_tailed_rows_by_group(run, rng, monkeypatch, d, leave_one_out):
    monkeypatch.setattr(gaussian_spline, "MAX_NODES", 60_000 if d == 2 else 9000)
    rows, g = rng.lognormal(0, 1.5, (60_000, d)), rng.choice(3, 60_000, p=[0.7, 0.299, 0.001])
    result = run(
        columns(rows) | {"g": g}, files=2, grid=False, score={"leave_one_out": leave_one_out}
    )
    account, h = result.manifest["score"], result.summary["bandwidth"].to_numpy().reshape(3, d)
    assert account["by_spline"] > 40_000 and account["by_exact_sums"] > 60
    for row in np.r_[0:60, np.argsort(scores_of(result))[:3000:25]]:
        others = (g == g[row]) & ((np.arange(len(g)) != row) | (not leave_one_out))
        expected = log_density("gaussian", rows[others], h[g[row]], rows[row : row + 1])
        assert scores_of(result)[row] == pytest.approx(expected[0], abs=1e-3)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    ("h", "centre", "spread"), [(0.2, (180, 60), 0.01), (700, (0, 50), 35), (60, (300, 87), 1)]
)
def test_many_rows_on_the_sphere(run, rng, monkeypatch, h, centre, spread, tolerance):
    monkeypatch.setattr(scorer, "map_cost", lambda model: 0)
    rows = np.r_[rng.laplace(centre, spread, (3000, 2)), np.tile(centre, (500, 1)), [[10, -70]]]
    rows = np.column_stack([rows[:, 0] % 360, rows[:, 1].clip(-90, 90)])
    g = np.arange(len(rows)) % 2
    data = {"lon": rows[:, 0], "lat": rows[:, 1], "g": g}
    result = run(
        data, bandwidth=f"{h}km", tolerance=tolerance, grid=False, score={"leave_one_out": True}
    )
    assert result.manifest["score"]["by_spline"] > 1000
    for k in (0, 1):
        expected = sphere_log_density("gaussian", rows[g == k], h, rows[g == k], leave_out=1)
        assert scores_of(result)[g == k] == pytest.approx(expected, abs=10 * tolerance, rel=1e-12)


def test_the_table_keeps_its_order_columns_and_gaps(run, write, small_pieces):
    table = {
        "id": list("abcdef"),
        "tags": [[1], [], None, [2, 3], [], []],
        "x": pa.array([0, None, 10, 0, 1, 0], pa.int32()),
        "g": pa.array([1, 1, None, 77, 1, 2], pa.int8()),
    }
    data = {"x": [0.0, 10.0, None], "g": [1, None, 2], "w": [1, 2, 3]}
    result = run(
        data, bandwidth=1, score={"path": str(write(table, files=3)), "keep": ["id", "tags", "g"]}
    )
    peak = -0.5 * np.log(2 * np.pi)
    assert result.scores.drop_columns("log_density") == pa.table(table).drop_columns("x")
    assert result.scores["log_density"].to_pylist() == pytest.approx(
        [peak, None, peak, None, peak - 0.5, None]
    )
    assert result.manifest["score"]["dropped"] == {"null": 1, "no_estimate": 2}


def test_a_row_alone_has_no_leave_one_out_score(run):
    result = run(
        {"x": [0, 1, 5, 7], "g": [1, 1, 2, 1], "w": [1, 1, 1, 0]},
        bandwidth=1,
        score={"leave_one_out": True},
    )
    assert result.scores["log_density"].is_null().to_pylist() == [False, False, True, True]


def test_an_empty_table_gets_an_empty_answer(run, write):
    result = run({"x": [0, 1]}, score={"path": str(write({"x": pa.array([], pa.float64())}))})
    assert result.scores.to_pydict() == {"log_density": []}


@pytest.mark.parametrize(
    ("table", "keep", "message"),
    [
        ({"y": [1.0], "g": [1]}, [], "'x' is not in .* y, g"),
        ({"x": [1.0], "g": [1]}, ["id"], "'id' is not in"),
        ({"x": [1.0], "g": ["1"]}, [], "types that do not mix"),
        ({"x": [np.inf], "g": [1]}, [], "infinite"),
    ],
)
def test_a_bad_table_to_score_leaves_no_run(run, write, tmp_path, table, keep, message):
    with pytest.raises(pipeline.DataError, match=message):
        run({"x": [0, 1], "g": [1, 1]}, score={"path": str(write(table)), "keep": keep})
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("held", [10, 1 << 20])
def test_outliers_in_many_lots_share_their_scans(run, write, rng, monkeypatch, held):
    monkeypatch.setattr(queries, "_BYTES_AT_A_TIME", 1)
    monkeypatch.setattr(scorer, "QUERY_VALUES", held)
    rows, at = rng.normal(size=(2, 4000, 1))
    at[::100] += 40
    path = str(write({"x": np.append(at, np.nan)}, files=10))
    result = run({"x": rows[:, 0]}, bandwidth=0.3, grid=False, score={"path": path})
    assert scores_of(result)[:-1] == pytest.approx(log_density("gaussian", rows, 0.3, at), abs=1e-3)
    assert result.manifest["score"]["dropped"] == {"null": 1}
    assert result.manifest["method"]["scans"] <= (4 if held > 10 else 10)
