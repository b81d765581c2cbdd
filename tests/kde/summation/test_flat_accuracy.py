"""Flat densities against brute force and against known values."""

import numpy as np
import pytest
from reference import edges_of, error, flat_density, values_of

TOLERANCES = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8]


@pytest.mark.parametrize("tolerance", TOLERANCES)
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_single_points_meet_the_tolerance(run, rng, method, axes, tolerance):
    if axes == 3 and tolerance < {"cubic": 1e-5, "quintic": 1e-7}.get(method, 0):
        pytest.skip("such a lattice is past the memory limit, so it is never chosen")
    # Each group is one point, at its own place between the nodes.
    count, h = (40, 12, 3)[axes - 1], [0.7, 30.0, 1e-3][:axes]
    columns = [rng.uniform(-1, 1, count) * width for width in h]
    data = {**dict(zip("xyz", columns, strict=False)), "g": np.arange(count)}
    bounds, size = [[-6.5 * width, 2 * width] for width in h], (301, 61, 23)[axes - 1]
    for value, allowed in (("center", tolerance), ("mean", 10 * tolerance)):
        result = run(data, bandwidth=h, tolerance=tolerance, bounds=bounds, size=size, value=value)
        found = result.density["density"].to_numpy().reshape(count, *[size] * axes)
        for k in range(count):
            point = [column[k : k + 1] for column in columns]
            expected = flat_density(point, h, edges_of(result), means=value == "mean")
            assert error(found[k], expected) <= allowed
        assert found.min() >= 0


def test_rows_sorted_for_a_large_lattice_keep_their_weights_and_groups(run, rng, monkeypatch):
    monkeypatch.setattr("pipeline.kde.summation.shared.lattice.CACHED_NODES", 0)
    rows, w, g = rng.normal(size=(3, 30_000)), rng.random(30_000), rng.integers(2, size=30_000)
    data = dict(zip("xyz", rows, strict=True)) | {"w": w, "g": g}
    result = run(data, bandwidth=0.7, size=12, value="center")
    assert result.manifest["method"]["parts"][0]["name"] == "spline lattice"
    for group, found in enumerate(result.density["density"].to_numpy().reshape(2, 12, 12, 12)):
        own = g == group
        expected = flat_density(list(rows[:, own]), [0.7] * 3, edges_of(result), w[own])
        assert error(found, expected) <= 1e-4


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-8])
@pytest.mark.parametrize("shape", ["mixture", "rounded", "offset"])
def test_weighted_clouds_meet_the_tolerance(run, rng, method, shape, tolerance):
    x, y = rng.normal(size=(2, 2000)) * 0.6 + rng.integers(0, 2, 2000) * 2
    x, y = {"mixture": (x, y), "rounded": (x.round(), y.round(1)), "offset": (x + 1e6, y - 1e5)}[
        shape
    ]
    w = rng.pareto(1.5, 2000)
    result = run(
        {"x": x, "y": y, "w": w}, files=3, bandwidth=[0.3, 0.4], tolerance=tolerance, size=[70, 50]
    )
    assert (
        error(values_of(result), flat_density([x, y], [0.3, 0.4], edges_of(result), w)) <= tolerance
    )


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-8])
def test_heaps_outside_the_grid_meet_the_tolerance(run, method, tolerance):
    for distance in np.arange(1, 10, 0.37):
        result = run(
            {"x": [1 + distance]}, bandwidth=1, tolerance=tolerance, bounds=[0, 1], size=50
        )
        nearby = np.exp(-0.5 * max(distance - 3, 0) ** 2) / np.sqrt(2 * np.pi)
        expected = flat_density([[1 + distance]], 1, edges_of(result))
        assert error(values_of(result), expected, nearby) <= tolerance


@pytest.mark.parametrize("cell", [0.01, 0.5, 3, 40])
def test_cell_means_at_any_cell_width(run, rng, method, cell):
    x = rng.uniform(0, 12 * cell, 7)
    result = run(
        {"x": x}, bandwidth=1, bounds=[0, 12 * cell], size=12, value="mean", tolerance=1e-6
    )
    assert error(values_of(result), flat_density([x], 1, edges_of(result), means=True)) <= 1e-5


SEVEN = [1.33, 0.3, 0.97, 1.1, 0.1, 1.4, 0.4]


@pytest.mark.parametrize(
    ("x", "h", "bounds", "expected"),
    [
        ([2.2, 2.8, 3.7, 5.3, 5.7], 1, [1.5, 6.5], {2: 0.15538613, 4: 0.18398834, 6: 0.14492896}),
        (SEVEN, 0.3, [0.5, 1.5], {1: 0.59087749}),
        (SEVEN, 0.1, [0.5, 1.5], {1: 0.89316421}),
        (SEVEN, 0.03, [0.5, 1.5], {1: 1.15958573}),
        ([0, 2], 1, [-0.5, 2.5], {0: 0.22646662}),
        ([0, 0, 0, 10], 1, [-0.5, 13.5], {13: 0.00110796}),
        ([0, 1, 6], 1, [-2, 5], {4.5: 0.04346875}),
    ],
)
@pytest.mark.parametrize("files", [1, 2])
def test_known_values(run, method, x, h, bounds, expected, files):
    result = run(
        {"x": x}, files=files, bandwidth=h, bounds=bounds, cell=1, value="center", tolerance=1e-8
    )
    found = dict(zip(*result.density.to_pydict().values(), strict=True))
    assert {at: found[at] for at in expected} == pytest.approx(expected, abs=2e-8)


def test_known_values_in_two_columns(run):
    x, y = np.array([[1, 2, 3, -1, -2, -3], [1, 1, 2, -1, -1, -2]])
    options = {"bounds": [[-3.5, 3.5], [-2.5, 2.5]], "cell": 1, "value": "center"}
    values = values_of(run({"x": x, "y": y}, bandwidth=0.2, tolerance=1e-8, **options))
    expected = [-0.41075698, -0.41075698, -0.41076071] * 2
    assert np.log(values[x + 3, y + 2]) == pytest.approx(expected, abs=2e-8)


@pytest.mark.parametrize("bounds", [[-5, 5], [-4.5, 4.5]])
def test_a_narrow_kernel_keeps_its_mass_in_wide_cells(run, bounds):
    result = run({"x": [0.0]}, bandwidth=0.01, bounds=bounds, cell=1)
    assert result.manifest["grid"]["value"] == "mean"
    assert values_of(result).sum() == pytest.approx(1, abs=1e-6)


def test_rows_far_from_the_grid_leave_it_empty(run, method):
    result = run({"x": [1e12, -1e200], "y": [0, 5]}, bandwidth=1, bounds=[[0, 1]] * 2, size=8)
    assert not values_of(result).any()
    assert "outside the grid" in result.manifest["warnings"][0]


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("given", [{}, {"size": 64}])
def test_sums_taken_beside_the_quartiles_meet_the_tolerance(run, rng, axes, given):
    """Enough rows that the lattice is filled before the exact bandwidth is known."""
    distinct, picks = rng.gamma(3, size=(axes, 3000)), rng.integers(3000, size=1_200_000)
    result = run(
        dict(zip("xy", distinct[:, picks], strict=False)), files=3, bandwidth="silverman", **given
    )
    means = result.manifest["grid"]["value"] == "mean"
    h = result.summary["bandwidth"].to_numpy()
    expected = flat_density(distinct, h, edges_of(result), np.bincount(picks), means)
    assert result.manifest["method"]["scans"] == 2
    assert error(values_of(result), expected) <= 1e-4
