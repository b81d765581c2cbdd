"""Compact kernels on the sphere, summed by buckets of rows, against brute force."""

import numpy as np
import pytest
from reference import cell_centres, edges_of, error, sphere_log_density, values_of

PLACES = {
    "city": ((2.35, 48.85), 0.05, 3.1, [[2.2, 2.5], [48.75, 48.95]], [44, 50]),
    "fine cells": ((2.35, 48.85), 0.02, 6.0, [[2.25, 2.45], [48.8, 48.9]], [90, 70]),
    "across 180": ((179.9, -30), 1.0, 150, [[177, -177], [-33, -27]], [24, 24]),
    "round the world": ((180, 60), 2.0, 400, [[-180, 180], [54, 66]], [720, 24]),
    "at a pole": ((40, 86), 2.0, 130, [[20, 60], [80, 90]], [80, 40]),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("kernel", "tolerance"),
    [("quartic", 1e-4), ("quartic", 1e-3), ("tophat", 1e-4), ("linear", 1e-4)],
)
def test_heaps_and_loose_rows_in_and_round_the_grid(
    run, rng, dear_stamps, place, kernel, tolerance
):
    centre, spread, km, bounds, size = PLACES[place]
    places = centre + spread * rng.normal(size=(60, 2)) * [1.5, 1]
    places = np.column_stack([(places[:, 0] + 180) % 360 - 180, places[:, 1].clip(-90, 90)])
    repeats = np.r_[5000, 700, 257, 256, 30, 17, rng.integers(1, 4, 54)]
    w = 1e40 * rng.exponential(size=60) / repeats  # Every heap counts, past single precision.
    order = rng.permutation(np.arange(60).repeat(repeats))
    dear_stamps(1e5)
    result = run(
        {"lon": places[order, 0], "lat": places[order, 1], "w": w[order]},
        kernel=kernel,
        bandwidth=f"{km}km",
        tolerance=tolerance,
        bounds=bounds,
        size=size,
        value="center",
    )
    assert [part["name"] for part in result.manifest["method"]["parts"]] == ["ring buckets"]
    at = cell_centres(edges_of(result))
    expected = np.exp(sphere_log_density(kernel, places, km, at, w * repeats))
    assert error(values_of(result).ravel(), expected) <= tolerance
    assert not values_of(result).ravel()[expected == 0].any()


@pytest.mark.parametrize(("kernel", "tolerance"), [("triweight", 1e-6), ("cosine", 1e-4)])
def test_groups_with_their_own_bandwidths(run, rng, dear_stamps, kernel, tolerance):
    g = np.arange(3).repeat([6000, 5000, 50])
    places = (rng.normal(size=(3, 10, 2)) * np.array([0.05, 0.1, 0.05])[:, None, None])[
        g, rng.integers(10, size=len(g))
    ]
    dear_stamps(1e5)
    grid = {"bounds": [[-0.2, 0.2], [-0.2, 0.2]], "size": 60, "value": "center"}
    result = run(
        {"lon": places[:, 0], "lat": places[:, 1], "g": g},
        kernel=kernel,
        adjust=2,
        tolerance=tolerance,
        **grid,
    )
    assert result.manifest["method"]["parts"][0] == {"name": "ring buckets", "groups": 2}
    widths, at = result.summary["bandwidth"].to_numpy()[::2], cell_centres(edges_of(result))
    for group, values in enumerate(result.grid_values()):
        rows, counts = np.unique(places[g == group], axis=0, return_counts=True)
        expected = np.exp(sphere_log_density(kernel, rows, widths[group], at, counts))
        assert error(values.ravel(), expected) <= tolerance
