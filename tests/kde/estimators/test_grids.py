"""Automatic and given grids."""

import numpy as np
import pytest

import pipeline


def mass(result):
    return result.summary["mass_in_grid"].to_numpy().min()


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("shape", ["normal", "outlier", "cauchy"])
def test_automatic_cells_resolve_the_kernel_and_cover_the_bulk(run, rng, axes, shape):
    if (axes, shape) == (3, "cauchy"):
        pytest.skip("covered by test_a_bulk_too_large_is_cut_and_reported")
    columns = (
        rng.standard_cauchy((axes, 2000)) if shape == "cauchy" else rng.normal(size=(axes, 2000))
    )
    columns[:, 0] = 1e9 if shape == "outlier" else 0
    result = run(dict(zip("xyz", columns, strict=False)))
    assert (result.manifest["grid"]["cell"] <= result.summary["bandwidth"].to_numpy()).all()
    assert result.manifest["grid"]["value"] == "center"
    assert 0.99 < mass(result) < 1 + 1e-4
    if shape != "cauchy":
        assert mass(result) == pytest.approx(1 - (shape == "outlier") / 2000, abs=1e-4)


def test_a_bulk_too_large_is_cut_and_reported(run, rng):
    x = np.r_[rng.normal(size=95), 1e9 * np.arange(1, 6)]
    result = run({"x": x})
    assert result.manifest["grid"]["cell"][0] <= result.summary["bandwidth"][0].as_py()
    assert mass(result) == pytest.approx(0.95, abs=1e-4)
    assert "5.0% of the mass lies outside" in result.manifest["warnings"][0]


def test_a_narrow_group_does_not_push_the_others_off_the_grid(run, rng):
    x = np.r_[rng.normal(0, 1e-6, 100), rng.normal(5000, 1000, 100)]
    result = run({"x": x, "g": np.arange(200) // 100})
    assert result.summary["mass_in_grid"].to_numpy() == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "bounds", "size"),
    [
        ({"bounds": [0, 10], "size": 4}, [0, 10], 4),
        ({"bounds": [[0, 0.3]], "cell": 0.1}, [0, 0.3], 3),
        ({"bounds": [0, 10], "cell": 3}, [0, 12], 4),
        ({"cell": 2}, [-4, 10], 7),
    ],
)
def test_given_grids(run, options, bounds, size):
    result = run({"x": [1, 5]}, bandwidth=1, **options)
    edges = np.linspace(*bounds, size + 1)
    assert result.density["x"].to_numpy() == pytest.approx((edges[1:] + edges[:-1]) / 2)


def test_a_cell_in_metres_is_square_at_the_middle_latitude(run):
    for bounds in ({}, {"bounds": [[10, 11], [59.5, 60.5]]}):
        grid = run({"lon": [10.5], "lat": [60]}, bandwidth="2km", cell="500m", **bounds).manifest[
            "grid"
        ]
        assert np.array(grid["cell"]) * 111.195 * [0.5, 1] == pytest.approx([0.5, 0.5], rel=1e-3)


def test_cells_that_do_not_divide_the_world_stay_on_it(run):
    result = run(
        {"lon": [179], "lat": [89]}, bandwidth="900km", bounds=[[-180, 180], [-90, 90]], cell=0.7
    )
    assert result.manifest["grid"]["bounds"] == [[-180, 180], [-90, 90]]
    assert mass(result) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("cell", "value"), [(2.0, "center"), (2.1, "mean")])
def test_auto_value_turns_to_means_at_two_percent(run, cell, value):
    result = run({"x": [cell / 2]}, bandwidth=1, bounds=[-10 * cell, 10 * cell], cell=cell)
    assert result.manifest["grid"]["value"] == value
    assert mass(result) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("lat", "value"), [(50, "center"), (90, "mean")])
def test_auto_value_heeds_a_row_on_the_pole(run, lat, value):
    result = run(
        {"lon": [0], "lat": [lat]}, bandwidth="100km", bounds=[[-180, 180], [-90, 90]], cell=1
    )
    assert result.manifest["grid"]["value"] == value


@pytest.mark.parametrize(
    "options",
    [
        {"size": 10**7},
        {"cell": 1e-9},
        {"bounds": [[0, 1e9]] * 2, "cell": 1e-140},
        {"size": 4 * 10**6, "group_by": "x2"},
    ],
)
def test_a_grid_past_the_limit_is_refused(run, options):
    with pytest.raises(pipeline.ConfigError, match="the limit is 17,592,186,044,416"):
        run({"x": [1, 2], "y": [1, 3], "x2": [1, 2]}, columns=["x", "y"], bandwidth=1, **options)


def test_a_kernel_finer_than_the_numbers_is_refused(run):
    with pytest.raises(pipeline.ConfigError, match="float64"):
        run({"x": [1e15]}, bandwidth=1e-6)
