"""Histograms and nearest neighbours."""

import numpy as np
import pytest
from reference import RADIUS, cell_centres, edges_of, values_of
from scipy import spatial, special

import pipeline
from pipeline.kde.scoring import queries
from pipeline.sources import reader
from pipeline.sources.readers import parquet


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (parquet, reader):
        monkeypatch.setattr(module, "batch_rows", lambda _: 500)
    monkeypatch.setattr(queries, "QUERY_VALUES", 3000)


def columns(rows):
    return dict(zip("xyz", rows.T, strict=False))


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("grid", [{}, {"size": 7}, {"cell": 0.3}, {"bounds": [-1, 1.5]}], ids=str)
def test_histograms_count_as_numpy_does(run, rng, d, grid):
    rows, w = rng.normal(size=(2000, d)), rng.random(2000)
    grid = {key: [value] * d for key, value in grid.items()}
    result = run(columns(rows) | {"w": w}, files=3, method="histogram", **grid)
    edges = edges_of(result)
    counts, _ = np.histogramdd(rows, edges, weights=w)
    volume = np.prod([edge[1] - edge[0] for edge in edges])
    assert values_of(result) == pytest.approx(counts / w.sum() / volume)
    assert "bounds" in grid or result.summary["mass_in_grid"][0].as_py() == pytest.approx(1)


def test_the_last_edge_counts_and_decimals_open_their_own_bin(run):
    result = run({"x": [0, 1, 2]}, method="histogram", bounds=[0, 2], size=2, quantity="intensity")
    assert values_of(result).tolist() == [1, 2]
    assert result.manifest["method"]["scans"] == 1
    tenths = pipeline.density(np.arange(3, 300) / 10, method="histogram", cell=0.1)
    assert tenths.values == pytest.approx(np.full(297, 10 / 297))


def test_freedman_diaconis_takes_the_exact_iqr(run, rng):
    x = np.sort(rng.lognormal(size=20_000))
    result = run({"x": x}, files=5, method="histogram")
    width = 2 * np.subtract(*np.quantile(x, [0.75, 0.25])) / len(x) ** (1 / 3)
    assert result.manifest["grid"]["cell"] == pytest.approx([width])
    assert result.summary["bandwidth_from"].to_pylist() == ["freedman_diaconis"]
    with pytest.raises(pipeline.DataError, match=r"constant.*grid\.cell"):
        run({"x": [3, 3, 3]}, method="histogram")


@pytest.mark.parametrize("repeats", [30, 30_000])
def test_rounded_values_get_bins_of_whole_steps(repeats):
    found = pipeline.density(np.arange(7, 19).repeat(repeats) / 4, method="histogram")
    assert found.mass_in_grid == pytest.approx(1)
    assert found.values[:-1] == pytest.approx(1 / 3)


def test_an_outlier_does_not_blow_up_the_bins(run, rng):
    result = run({"x": np.append(rng.normal(size=3000), 1e15)}, method="histogram")
    assert result.manifest["grid"]["size"][0] < 1000
    assert result.summary["mass_in_grid"][0].as_py() > 0.999


@pytest.mark.parametrize(
    "grid", [{}, {"cell": "300km"}, {"size": 9}, {"bounds": [[-180, 180], [-90, 90]], "cell": 10}]
)
def test_histograms_on_the_sphere_are_per_square_kilometre(run, rng, grid):
    lon, lat = rng.normal(180, 10, 900), np.minimum(rng.normal(70, 10, 900), 90)
    result = run({"lon": lon, "lat": lat, "g": np.arange(900) % 2}, method="histogram", **grid)
    x, y = edges_of(result)
    areas = RADIUS**2 * np.radians(x[1] - x[0]) * np.diff(np.sin(np.radians(y)))
    shifted = x[0] + (lon[::2] - x[0] + 1e-12) % 360
    counts, *_ = np.histogram2d(shifted.clip(None, x[-1]), lat[::2], [x, y])
    assert result.to_xarray().sel(g=0).values * areas * 450 == pytest.approx(counts)
    assert result.summary["mass_in_grid"].to_pylist() == pytest.approx([1] * 4)


def knn(rows, at, k, weights=None):
    d, weights = rows.shape[1], np.ones(len(rows)) if weights is None else weights
    distances = spatial.distance.cdist(at, rows)
    nearest = distances.argsort(axis=1, kind="stable")[:, :k]
    volume = np.pi ** (d / 2) / special.gamma(d / 2 + 1) * np.sort(distances)[:, k - 1] ** d
    return weights[nearest].sum(axis=1) / weights.sum() / volume


@pytest.mark.parametrize(("d", "k"), [(1, 1), (1, 10), (2, 10), (3, 700)])
def test_knn_is_exact_across_partitions_and_groups(run, rng, d, k):
    rows, w, g = rng.normal(size=(3000, d)), rng.uniform(0.1, 2, 3000), rng.integers(2, size=3000)
    data = columns(rows) | {"w": w, "g": g}
    result = run(data, files=4, method="knn", neighbors=k, size=round(400 ** (1 / d)))
    for group, values in enumerate(result.to_xarray().values):
        expected = knn(rows[g == group], cell_centres(edges_of(result)), k, w[g == group])
        assert values.ravel() == pytest.approx(expected, rel=1e-10)
    assert result.manifest["warnings"] == []
    assert result.summary["bandwidth"].null_count == 2 * d


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("shape", ["normal", "sorted", "tied"])
def test_knn_is_exact_where_later_rows_are_out_of_most_cells_reach(run, rng, d, shape):
    rows, w, g = rng.normal(size=(16_000, d)), rng.uniform(0.1, 2, 16_000), np.arange(16_000) % 2
    rows = {"normal": rows, "sorted": rows[rows[:, 0].argsort()], "tied": (4 * rows).round()}[shape]
    grid = {"bounds": [[-8, 8]] * d, "size": [256, 16][d - 1]}  # Centres that tie exactly.
    result = run(columns(rows) | {"w": w, "g": g}, method="knn", neighbors=40, **grid)
    for group, values in enumerate(result.to_xarray().values):
        heaviest_first = np.flatnonzero(g == group)[(-w[g == group]).argsort()]
        at = cell_centres(edges_of(result))
        expected = knn(rows[heaviest_first], at, 40, w[heaviest_first])
        assert values.ravel() == pytest.approx(expected, rel=1e-10)


def test_knn_takes_counts_as_repeated_rows(rng):
    x, counts = rng.normal(size=300), rng.integers(1, 30, 300)
    options = {"method": "knn", "neighbors": 20, "bounds": [-3, 3], "size": 50}
    counted = pipeline.density(x, weights=counts, weight_kind="count", **options)
    assert counted.values == pytest.approx(pipeline.density(x.repeat(counts), **options).values)


def test_knn_on_the_sphere(run, rng):
    lon, lat = rng.uniform(-180, 180, 900), np.degrees(np.arcsin(rng.uniform(-1, 1, 900)))
    result = run({"lon": lon, "lat": lat}, method="knn", neighbors=300, size=[12, 8])
    (x, y), lon, lat = (
        np.radians(cell_centres(edges_of(result)).T[..., None]),
        *np.radians([lon, lat]),
    )
    cosines = np.sort(np.sin(y) * np.sin(lat) + np.cos(y) * np.cos(lat) * np.cos(x - lon))[:, -300]
    assert values_of(result).ravel() == pytest.approx(
        1 / 3 / (2 * np.pi * RADIUS**2 * (1 - cosines))
    )


def test_knn_scores_in_many_columns_without_the_row_itself(run, rng):
    rows = rng.normal(size=(600, 6))
    data = dict(zip("abcdef", rows.T, strict=True))
    result = run(data, method="knn", neighbors=5, grid=False, score={"leave_one_out": True})
    expected = knn(rows, rows, 6) * (5 / 599) / (6 / 600)
    assert result.scores["log_density"].to_numpy() == pytest.approx(np.log(expected))


def test_knn_with_ties_and_with_too_few_rows(run):
    data = {"x": [0.5] * 3 + [1, 2], "g": [0, 0, 0, 1, 1]}
    result = run(data, method="knn", neighbors=3, bounds=[0, 2], size=2, formats=["parquet", "png"])
    assert result.density["density"].to_pylist() == pytest.approx([np.inf, 0.5, 1 / 3, 1])
    assert ["fewer rows" in w or "infinite" in w for w in result.manifest["warnings"]] == [True] * 2
    with pytest.raises(pipeline.DataError, match="neighbors"):
        run(data, method="knn")


@pytest.mark.parametrize("data", [{"x": [1, 2, 4, 9]}, {"lon": [1, 2, 4, 9], "lat": [5, 7, 6, 2]}])
def test_knn_chooses_a_grid_round_the_rows(run, data):
    x = edges_of(run(data, method="knn", neighbors=2))[0]
    assert x[0] < 1 < 9 < x[-1] and len(x) > 100
