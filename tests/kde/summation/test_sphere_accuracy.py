"""Maps against brute force and against known values."""

import numpy as np
import pytest
from reference import edges_of, error, sphere_density, sphere_density_at, values_of
from reference_grids import SphereTruth

import pipeline
from pipeline.kde.summation.sphere.compact_means import CompactStamp

WORLD = [[-180, 180], [-90, 90]]
PLACES = [(0.3, 0.2), (179.97, -33.1), (-180, 61), (271.4, 78.3), (12, 89.6), (77, 90), (0, -90)]


def worst_single_point(run, places, h, nodes=None, **options):
    lon, lat = np.array(places, float).T
    value = "mean" if nodes else "center"
    result = run(
        {"lon": lon, "lat": lat, "g": np.arange(len(lon))},
        bandwidth=f"{h}km",
        value=value,
        **options,
    )
    found = result.density["density"].to_numpy().reshape(len(lon), *result.manifest["grid"]["size"])
    assert found.min() >= 0
    peak = None if nodes else sphere_density_at([0], [0], h, 0, 0)
    return max(
        error(values, sphere_density([x], [y], h, edges_of(result), nodes=nodes), peak)
        for values, x, y in zip(found, lon, lat, strict=True)
    )


@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("h", [900, 2500])
def test_single_points_on_the_whole_sphere(run, method, h, tolerance):
    assert (
        worst_single_point(run, PLACES, h, bounds=WORLD, size=[97, 61], tolerance=tolerance)
        <= tolerance
    )


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("h", [3200, 4000, 5000, 10_000, 40_000])
def test_wide_kernels_are_right_at_the_antipode(run, h, tolerance):
    # The first has its antipode on a cell's centre; the second, just beside one.
    places = [(2.5, 2.5), (-32.4, 47.6), (0, 90), (100, -87.5)]
    assert (
        worst_single_point(run, places, h, bounds=WORLD, cell=5, tolerance=tolerance) <= tolerance
    )


@pytest.mark.parametrize("tolerance", [1e-3, 1e-7])
def test_a_grid_that_holds_only_the_antipode(run, tolerance):
    options = {"bounds": [[170, -170], [-40, -20]], "size": [23, 21], "tolerance": tolerance}
    places = [(0, 30), (1.3, 27.7)]
    assert worst_single_point(run, places, 10_000, **options) <= tolerance
    assert worst_single_point(run, places, 10_000, nodes=40, **options) <= 10 * tolerance


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize(
    ("h", "bounds"),
    [
        (0.05, [[13.40, 13.41], [52.50, 52.507]]),
        (100, [[172, -171], [-5, 6]]),
        (100, [[340, 360], [68, 76]]),
        (100, [[-180, 180], [84, 90]]),
        (30, [[10, 50], [-90, -88]]),
        (1000, [[2, 2.1], [48, 48.1]]),
    ],
    ids=["city", "across 180", "arctic", "pole", "wedge", "tiny grid"],
)
def test_single_points_on_regional_grids(run, rng, method, h, bounds, tolerance):
    (west, east), (south, north) = bounds
    lon = (west + rng.uniform(0, (east - west) % 360 or 360, 4) + 180) % 360 - 180
    places = [*zip(lon, rng.uniform(south, north, 4), strict=True), (west, south), (east, north)]
    options = {"bounds": bounds, "size": [31, 24], "tolerance": tolerance}
    assert worst_single_point(run, places, h, **options) <= tolerance
    assert worst_single_point(run, places[2:], h, nodes=8, **options) <= 10 * tolerance


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("latitude", [0, 45, -70, 86, 89.5])
@pytest.mark.parametrize("h", [3, 12, 60])
def test_means_of_cells_wider_than_the_kernel(run, method, h, latitude, tolerance):
    cell = min(6 * h / 111, 0.25 if latitude > 89 else 2)
    bounds = [[180 - 2 * cell, -180 + 2 * cell], [latitude - 2 * cell, latitude + 2 * cell]]
    places = [
        (180, latitude),
        (180 - cell / 7, latitude + cell / 9),
        (-180 + cell, latitude - cell / 2),
    ]
    if latitude > 80:  # Cells this thin hold little of the mass, unless they go right round.
        bounds[0] = [-180, 180]
    size = [4, 4] if latitude < 80 else [int(min(360, 3000 / h)), 4]
    if method == "cubic" and tolerance < 1e-6 and latitude > 80:
        pytest.skip("such a lattice is past the memory limit, so it is never chosen")
    found = worst_single_point(
        run, places, h, nodes=24, bounds=bounds, size=size, tolerance=tolerance
    )
    assert found <= 10 * tolerance


def test_a_weighted_world_with_rows_outside_the_grid(run, rng, method):
    lon, lat, w = rng.uniform(-180, 360, 300), rng.uniform(-90, 90, 300), rng.pareto(2, 300)
    result = run(
        {"lon": lon, "lat": lat, "w": w},
        files=2,
        bandwidth="700km",
        bounds=[[100, -60], [-20, 80]],
        cell=2,
    )
    assert error(values_of(result), sphere_density(lon, lat, 700, edges_of(result), w)) <= 1e-4
    assert (
        -180
        <= result.density["lon"].to_numpy().min()
        < result.density["lon"].to_numpy().max()
        < 180
    )


def value_at(run, lon, lat, h, at):
    bounds = [[at[0] - 0.01, at[0] + 0.01], [at[1] - 0.01, at[1] + 0.01]]
    result = run({"lon": lon, "lat": lat}, bandwidth=h, bounds=bounds, size=1, tolerance=1e-8)
    return values_of(result).item()


def test_known_values(run):
    assert value_at(run, [179.9, -179.9], [0, 0], "100km", (180, 0)) == pytest.approx(
        1.58187045e-5, rel=2e-8
    )
    for lat in (0, 37, -75, 89.98):
        assert value_at(run, [20], [lat], "100km", (20, lat)) == pytest.approx(
            1.59168014e-5, rel=2e-8
        )
    assert value_at(run, [20], [10], "5000km", (20, 10)) == pytest.approx(7.78339749e-9, rel=2e-8)


@pytest.mark.parametrize("h", ["50m", "3km", "100km", "5000km", "10000km"])
@pytest.mark.parametrize("place", [(10, 45), (180, -10), (30, 90)])
@pytest.mark.parametrize("grid", [{"value": "mean"}, {"bounds": WORLD, "cell": 1}])
def test_a_point_has_mass_one(run, h, place, grid):
    result = run({"lon": [place[0]], "lat": [place[1]]}, bandwidth=h, **grid)
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=1e-3)


def test_sums_taken_beside_the_quartiles_meet_the_tolerance(run, rng):
    lon, lat, picks = (
        rng.normal(179, 3, 200),
        rng.normal(60, 2, 200),
        rng.integers(200, size=1_200_000),
    )
    lon, lat = lon[picks] + rng.normal(size=len(picks)) * 1e-9, lat[picks]
    result = run({"lon": lon, "lat": lat}, files=2, adjust=3)
    first = np.unique(picks, return_index=True)[1]
    h = result.summary["bandwidth"][0].as_py()
    expected = sphere_density(lon[first], lat[first], h, edges_of(result), np.bincount(picks))
    assert error(values_of(result), expected) <= 1e-4
    assert result.manifest["method"]["scans"] == 3


@pytest.mark.parametrize("kernel", ["quartic", "linear", "tophat"])
@pytest.mark.parametrize("lat, km", [(-60.2, 80), (35.7, 150), (79.9, 25)])
def test_cell_means_of_a_compact_kernel_follow_the_meridians(kernel, lat, km, monkeypatch):
    """These kernels are narrow enough for the flat method, but too wide to ignore the curvature."""
    monkeypatch.delattr(CompactStamp, "_stamp_curved")
    tall = 1.7 * km / 111.2
    wide = tall / np.cos(np.radians(lat))
    bounds = [[10 - wide, 10 + 1.2 * wide], [lat - 0.9 * tall, lat + tall]]
    options = {"kernel": kernel, "bandwidth": f"{km}km", "bounds": bounds, "value": "mean"}
    found = pipeline.density_map([10.0], [lat], size=5, **options)
    edges = [found.grid.edges(0), found.grid.edges(1)]
    expected = SphereTruth(np.array([[10.0, lat]]), np.ones(1), kernel, km).means(edges)
    assert np.abs(found.values - expected).max() < 1e-3 * expected.max()
