"""Exact quartiles and stable moments, however the rows are laid out."""

import numpy as np
import pytest
from reference import weighted_quartiles

from pipeline.kde.summary.reductions import quantiles

CHEAP = {"bandwidth": 1e3, "bounds": [0, 1], "size": 1, "statistics": True}

SHAPES = {
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "periodic": lambda rng, n: np.arange(n) % 64 + rng.random(n),
    "tied": lambda rng, n: rng.poisson(2, n).astype(float),
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1),
    "two values": lambda rng, n: (np.arange(n) >= n // 4).astype(float),
    "offset": lambda rng, n: 1e9 + np.sort(rng.normal(size=n)),
    "every magnitude": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-100, 100, n),
}


@pytest.fixture(params=["roomy", "cramped", "reckless"])
def memory(request, monkeypatch):
    """Cramped memory forces further scans; reckless brackets miss, and must be recovered from."""
    if request.param != "roomy":
        monkeypatch.setattr(quantiles, "KEPT_VALUES", 512)
        monkeypatch.setattr(quantiles, "KEPT_PER_BRACKET", 256)
    if request.param == "reckless":
        choose = quantiles.unless_short

        def with_little_caution(loop, steps):
            return lambda *arguments: choose(loop, steps)(*arguments[:-1], 0.2)

        monkeypatch.setattr(quantiles, "unless_short", with_little_caution)
    return request.param


def quartiles_of(result):
    return np.array([result.summary[name].to_numpy() for name in ("q1", "median", "q3")]).T


@pytest.mark.parametrize("shape", SHAPES)
def test_quartiles_and_moments_are_exact(run, rng, memory, shape):
    x = SHAPES[shape](rng, 600_002)
    result = run({"x": x}, files=5, **CHEAP)
    row = result.summary.to_pylist()[0]
    assert quartiles_of(result)[0] == pytest.approx(
        np.quantile(x, [0.25, 0.5, 0.75]), rel=3e-16, abs=0
    )
    centred = x.astype(np.longdouble) - x[0]
    assert row["std"] == pytest.approx(float(centred.std(ddof=1)), rel=1e-12)
    assert row["mean"] == pytest.approx(
        float(centred.mean() + x[0]), rel=1e-15, abs=1e-13 * row["std"]
    )
    assert (row["min"], row["max"], row["rows"]) == (x.min(), x.max(), len(x))
    assert result.manifest["method"]["scans"] <= (2 if memory == "roomy" else 30)


@pytest.mark.parametrize("shape", ["lognormal", "sorted", "tied"])
@pytest.mark.parametrize("tail", [0.5, 1.2, 5])
def test_weighted_quartiles_follow_their_definition(run, rng, memory, shape, tail):
    x, w = SHAPES[shape](rng, 600_000), rng.pareto(tail, 600_000)
    result = run({"x": x, "w": w}, files=3, **CHEAP)
    row = result.summary.to_pylist()[0]
    assert quartiles_of(result)[0] == pytest.approx(weighted_quartiles(x, w), rel=1e-14)
    assert row["std"] == pytest.approx(np.sqrt(np.cov(x, aweights=w)), rel=1e-10)
    assert row["effective_rows"] == pytest.approx(w.sum() ** 2 / (w**2).sum(), rel=1e-12)
    assert result.manifest["method"]["scans"] <= (2 if memory == "roomy" else 30)


@pytest.mark.parametrize("rows", [1, 2, 3, 10, 1001, 700_000])
def test_equal_weights_give_the_plain_statistics(run, rng, rows):
    x = rng.normal(size=rows)
    plain, weighted = run({"x": x}, **CHEAP), run({"x": x, "w": np.full(rows, 0.1)}, **CHEAP)
    assert (quartiles_of(plain) == quartiles_of(weighted)).all()
    for name in ("effective_rows", "mean", "std"):
        assert weighted.summary[name].to_numpy() == pytest.approx(
            plain.summary[name].to_numpy(), rel=1e-10, nan_ok=True
        )


@pytest.mark.parametrize("rows", [4, 57, 600_000])
def test_counts_give_the_statistics_of_repeated_rows(run, rng, memory, rows):
    x, counts = rng.normal(size=rows), rng.integers(1, 6, rows)
    result = run({"x": x, "w": counts}, weight_kind="count", **CHEAP)
    repeated = x.repeat(counts)
    assert quartiles_of(result)[0] == pytest.approx(
        np.quantile(repeated, [0.25, 0.5, 0.75]), rel=1e-14
    )
    assert result.summary["std"][0].as_py() == pytest.approx(repeated.std(ddof=1), rel=1e-12)


def test_each_group_and_column_has_its_own_quartiles(run, rng, memory):
    g = np.minimum(rng.zipf(1.5, 400_000), 300)
    x, y = rng.normal(g, 1), rng.integers(0, 3 * g)
    result = run({"x": x, "y": y, "g": g}, files=4, **CHEAP | {"bounds": [[0, 1]] * 2})
    expected = [np.quantile(c[g == k], [0.25, 0.5, 0.75]) for k in np.unique(g) for c in (x, y)]
    assert quartiles_of(result) == pytest.approx(np.array(expected), rel=1e-14)


def test_quartiles_span_files(run):
    result = run({"x": [1, 2, 3, 100, 200, 300]}, files=2)
    assert quartiles_of(result).tolist() == [[2.25, 51.5, 175]]


def test_a_given_bandwidth_and_grid_take_one_scan_and_no_quartiles(run, rng):
    result = run({"x": rng.normal(size=100)}, bandwidth=1, bounds=[-5, 5])
    assert result.manifest["method"]["scans"] == 1
    assert "median" not in result.summary.column_names
