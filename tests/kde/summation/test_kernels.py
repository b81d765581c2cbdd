"""Every kernel on grids, against brute force."""

import numpy as np
import pytest
import reference
from reference import RADIAL, SHAPES, cell_centres, edges_of, error, log_density, values_of
from scipy import integrate, stats

import pipeline
from pipeline.engine import scanner
from pipeline.kde.kernels.profiles import PROFILES

SLANTED = {2: [[0.9, -0.5], [-0.5, 0.6]], 3: [[0.9, -0.5, 0.2], [-0.5, 0.6, 0.1], [0.2, 0.1, 0.7]]}


def edges(found):
    return [found.grid.edges(axis) for axis in range(found.values.ndim)]


def test_the_config_offers_every_kernel():
    assert set(PROFILES) == set(SHAPES)


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize(("d", "product"), [(1, False), (2, False), (2, True), (3, False)])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-8, 0])
def test_centre_values_of_rounded_and_repeated_rows(rng, kernel, d, product, tolerance):
    rows, w = rng.normal(size=(40, d)).round(0) + 0.0137, rng.exponential(size=40)
    h = [0.83, 1.31, 0.57][:d]
    options = {"bounds": [[-2, 5]] * d, "size": (150, 31, 11)[d - 1], "value": "center"}
    found = pipeline.density(
        rows, weights=w, kernel=kernel, product=product, bandwidth=h, tolerance=tolerance, **options
    )
    expected = np.exp(log_density(kernel, rows, h, cell_centres(edges(found)), w, product=product))
    assert error(found.values.ravel(), expected) <= (tolerance or 1e-12)


@pytest.mark.parametrize("kernel", ["tophat", "epanechnikov", "quartic", "triweight"])
@pytest.mark.parametrize("h", [2, 5, 13, 90])
@pytest.mark.parametrize("size", [[37, 60], [1, 40]])
def test_compact_kernels_are_exact_and_leave_empty_cells_empty(run, rng, kernel, h, size):
    # Whole numbers put many cell centres exactly on the kernel's edge.
    rows = np.r_[rng.integers(-9, 20, (30, len(size))), rng.uniform(-100, 260, (60, len(size)))]
    w, g = 10 ** rng.uniform(-3, 3, 90), np.arange(90) % 2
    widths = np.minimum(h, 3 * np.array(size)).tolist()
    options = {"bounds": [[-0.5, n - 0.5] for n in size], "size": size, "value": "center"}
    result = run(
        dict(zip("xy", rows.T, strict=False)) | {"w": w, "g": g},
        files=2,
        kernel=kernel,
        bandwidth=widths,
        **options,
    )
    at = cell_centres(edges_of(result))
    for k, found in enumerate(result.density["density"].to_numpy().reshape(2, -1)):
        exact_r2 = (((at[:, None] - rows[g == k]) * np.prod(widths) / widths) ** 2).sum(axis=2)
        inside = exact_r2 < np.prod(widths) ** 2
        values = SHAPES[kernel](np.sqrt(exact_r2) / np.prod(widths)) * inside
        peak = np.exp(reference.log_kernel(kernel, np.zeros(len(size)))) / np.prod(widths)
        assert error(found, peak * values @ w[g == k] / w[g == k].sum(), peak) <= 1e-10
        assert not found[~inside.any(axis=1)].any()


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("d", [2, 3])
def test_centre_values_under_a_matrix(rng, kernel, d):
    rows = rng.normal(size=(20, d))
    found = pipeline.density(
        rows, kernel=kernel, bandwidth=SLANTED[d], bounds=[[-1, 3]] * d, size=13, tolerance=0
    )
    expected = np.exp(log_density(kernel, rows, np.array(SLANTED[d]), cell_centres(edges(found))))
    assert error(found.values.ravel(), expected) <= 1e-12


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("correlation", [0.02, 0.3, -0.95])
def test_a_slanted_gaussian_by_every_method(rng, method, correlation, tolerance):
    matrix = np.array([[4, correlation], [correlation, 0.25]])
    for point in rng.normal(size=(3, 1, 2)):
        options = {
            "bandwidth": matrix,
            "bounds": [[-9, 4], [-1, 3]],
            "size": [26, 20],
            "tolerance": tolerance,
        }
        found = pipeline.density(point, value="center", **options)
        gaussian = stats.multivariate_normal(point[0], matrix)
        assert (
            error(
                found.values.ravel(), gaussian.pdf(cell_centres(edges(found))), gaussian.pdf(point)
            )
            <= tolerance
        )
    places, shares = np.polynomial.legendre.leggauss(8)
    offsets = np.stack(np.meshgrid(places, places), axis=-1).reshape(-1, 2) * found.grid.cell / 2
    means = (
        gaussian.pdf(cell_centres(edges(found))[:, None] + offsets)
        @ np.outer(shares, shares).ravel()
        / 4
    )
    assert (
        error(pipeline.density(point, value="mean", **options).values.ravel(), means)
        <= 10 * tolerance
    )


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 1e-8])
def test_a_weak_slant_leaves_no_ghosts_far_from_the_rows(tolerance):
    heaps = np.array([(2.03, 2.03), (-2.03, -2.03), (1.97, -1.97), (-1.97, 1.97)])
    found = pipeline.density(
        heaps.repeat(5000, axis=0),
        bandwidth="scott",
        covariance="full",
        bounds=[[-8, 8]] * 2,
        size=90,
        value="center",
        tolerance=tolerance,
    )
    expected = log_density("gaussian", heaps, found.bandwidth_matrix, cell_centres(edges(found)))
    assert error(found.values.ravel(), np.exp(expected)) <= tolerance


@pytest.mark.parametrize("scale", [1e-160, 1e-104, 1e-80, 1e80, 1e104, 1e160])
@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "full"},
        {"kernel": "quartic", "covariance": "full", "value": "mean"},
        {"method": "histogram"},
        {"method": "knn"},
    ],
    ids=str,
)
def test_any_scale_gives_the_same_shape_or_is_refused(rng, options, d, scale):
    rows = rng.normal(size=(100, d)).cumsum(axis=1)

    def values(factor):
        bounds = [[-9 * factor, 9 * factor]] * d
        return pipeline.density(rows * factor, size=10, bounds=bounds, **options).values

    digits = abs(np.log10(scale))
    if digits > 145 or digits * d > 290:
        with pytest.raises(pipeline.DataError, match="Rescale"):
            values(scale)
    else:
        assert error(values(scale) * scale**d, values(1)) <= 1e-3


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize("cell", [0.03, 0.7, 9])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_means_in_one_column_and_of_products(kernel, cell, tolerance):
    options = {"kernel": kernel, "bandwidth": 1, "size": 6, "value": "mean", "tolerance": tolerance}
    x, ends = 0.123, np.arange(-2, 5) * cell
    inside = np.clip(ends - x, -reference.extent(kernel), reference.extent(kernel))
    below = [
        np.sign(u) * integrate.quad(SHAPES[kernel], 0, abs(u), epsabs=1e-13)[0] for u in inside
    ]
    expected = np.diff(below) / cell / 2 / reference.moment(kernel, 0)
    assert (
        error(pipeline.density([x], bounds=ends[[0, -1]], **options).values, expected)
        <= 10 * tolerance
    )
    square = pipeline.density([[x, x]], bounds=[ends[[0, -1]]] * 2, product=True, **options)
    assert error(square.values, np.outer(expected, expected)) <= 10 * tolerance


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize(
    "matrix", [np.diag([1.0, 0.5]), np.array(SLANTED[2])], ids=["upright", "slanted"]
)
@pytest.mark.parametrize(
    ("cell", "point"), [(0.3, (0.01, 0.17)), (1.1, (0.0, 0.0)), (3, (0.45, -0.08))]
)
def test_radial_means_in_two_columns(kernel, matrix, cell, point):
    ends = [np.arange(-2, 3) * cell] * 2
    expected = reference.radial_masses(kernel, point, matrix, ends, lines=6000) / cell**2
    for tolerance in (1e-2, 1e-4, 1e-6):
        options = {
            "bounds": [[-2 * cell, 2 * cell]] * 2,
            "size": 4,
            "value": "mean",
            "tolerance": tolerance,
        }
        found = pipeline.density([point], kernel=kernel, bandwidth=matrix, **options)
        assert error(found.values, expected) <= 10 * tolerance


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("matrix", [np.eye(3), np.array(SLANTED[3])], ids=["upright", "slanted"])
def test_radial_means_in_three_columns(kernel, matrix):
    point, ends = (0.11, 0.0, -0.3), [np.array([-0.9, 0, 0.9])] * 3
    found = pipeline.density(
        [point], kernel=kernel, bandwidth=matrix, bounds=[[-0.9, 0.9]] * 3, size=2, value="mean"
    )
    assert (
        error(found.values * 0.9**3, reference.radial_masses(kernel, point, matrix, ends, lines=90))
        <= 1e-3
    )


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("d", [2, 3])
def test_means_at_the_finest_tolerance_agree_across_cell_sizes(kernel, d):
    """No brute force is cheap enough here, but a cell must hold what its parts do."""
    options = {
        "kernel": kernel,
        "bandwidth": SLANTED[d],
        "bounds": [[-1.2, 1.2]] * d,
        "value": "mean",
        "tolerance": 1e-8,
    }
    point = [[0.013, 0.21, -0.05][:d]]
    fine = (
        pipeline.density(point, size=14, **options)
        .values.reshape([2, 7] * d)
        .mean(axis=tuple(range(1, 2 * d, 2)))
    )
    assert error(pipeline.density(point, size=2, **options).values, fine) <= 1e-7


@pytest.mark.parametrize("distance", [0.5, 2.9, 3.1, 20, 300])
def test_an_exponential_heap_far_outside_still_shapes_the_grid(distance):
    options = {"kernel": "exponential", "bandwidth": 1, "size": 5}
    for d, product in ((1, False), (2, True), (2, False)):
        rows = np.array([[4 + distance, 1.7], [-650, 0]])[:, :d]
        found = pipeline.density(
            rows, bounds=[[0, 4]] * d, value="center", product=product, **options
        )
        expected = np.exp(
            log_density("exponential", rows, 1, cell_centres(edges(found)), product=product)
        )
        assert error(found.values.ravel(), expected) <= 1e-4
    fine = np.exp(log_density("exponential", rows, 1, cell_centres([np.linspace(0, 4, 201)] * 2)))
    means = pipeline.density(rows, bounds=[[0, 4]] * 2, value="mean", **options)
    assert error(means.values, fine.reshape(5, 40, 5, 40).mean(axis=(1, 3))) <= 1e-3
    place = np.array([[10 + distance / 11, 50.0]])
    found = pipeline.density_map(
        *place.T,
        kernel="exponential",
        bandwidth="5km",
        bounds=[[9, 10], [49.9, 50.6]],
        size=9,
        value="center",
    )
    expected = np.exp(
        reference.sphere_log_density("exponential", place, 5, cell_centres(edges(found)))
    )
    assert error(found.values.ravel(), expected) <= 1e-4


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("h", [700, 9000, 25_000])
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_centre_values_on_the_sphere(kernel, h, tolerance):
    rows = np.array([(0.3, 0.2), (179.97, -33.1), (271.4, 78.3), (12, 89.6), (0, -90)])
    options = {"bounds": [[-180, 180], [-90, 90]], "size": [91, 47], "value": "center"}
    found = pipeline.density_map(
        *rows.T, kernel=kernel, bandwidth=f"{h}km", tolerance=tolerance, **options
    )
    expected = np.exp(reference.sphere_log_density(kernel, rows, h, cell_centres(edges(found))))
    assert error(found.values.ravel(), expected) <= (tolerance or 1e-10)


@pytest.mark.parametrize("kernel", RADIAL[1:])
@pytest.mark.parametrize(
    ("h", "point", "bounds"),
    [
        (60, (179.9, 60.1), [[178.5, -178.5], [59.2, 60.7]]),
        (1.2, (-74.003, 60.001), [[-74.03, -73.98], [59.99, 60.01]]),
        (300, (40, 88.5), [[-180, 180], [84, 90]]),
        (13_000, (100, -20), [[-180, 180], [-90, 90]]),
    ],
    ids=["across 180", "in a city", "over the pole", "most of the sphere"],
)
def test_means_on_the_sphere(kernel, h, point, bounds):
    options = {
        "kernel": kernel,
        "bandwidth": f"{h}km",
        "bounds": bounds,
        "size": 3,
        "value": "mean",
    }
    found = {
        tolerance: pipeline.density_map([point[0]], [point[1]], tolerance=tolerance, **options)
        for tolerance in (1e-2, 1e-4, 1e-6, 1e-8)
    }
    expected = reference.sphere_means(kernel, point, h, edges(found[1e-2]), lines=1500)
    for tolerance in (1e-2, 1e-4, 1e-6):
        assert error(found[tolerance].values, expected) <= 10 * tolerance
    parts = pipeline.density_map(
        [point[0]], [point[1]], tolerance=1e-8, **options | {"size": [21, 3]}
    )
    assert error(found[1e-8].values, parts.values.reshape(3, 7, 3).mean(axis=1)) <= 1e-7


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize("d", [1, 2])
def test_auto_value_keeps_one_points_mass_at_any_cell(rng, kernel, d):
    for cell in np.geomspace(0.02, 30, 25):
        half = cell * (np.ceil(min(reference.extent(kernel), 14) / cell) + 1.5)
        for point in (np.zeros(d), rng.uniform(0, cell, d)):
            found = pipeline.density(
                [point], kernel=kernel, bandwidth=1, bounds=[[-half, half]] * d, cell=cell
            )
            assert found.mass_in_grid == pytest.approx(
                1, abs=0.02 if found.value == "center" else 1e-4
            )


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("lat", [10, 89.9, 90])
def test_automatic_maps_hold_the_mass(kernel, lat):
    found = pipeline.density_map([180], [lat], kernel=kernel, bandwidth="50km")
    assert found.mass_in_grid == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("kernel", "h", "at", "expected"),
    [
        ("quartic", 100, [0, 0], 9.5492966e-5),
        ("cosine", 1, [0, 0], 0.6879846),
        ("epanechnikov", 1, [1.5], 0),
        ("tophat", 0.2, [0.3 - 0.1], 0),
        ("tophat", 5, [3, 4], 0),
        ("boxcar", 0.6, [0.1 + 0.2, -0.3], 1 / 0.36),
    ],
)
def test_known_values_and_edges(kernel, h, at, expected):
    origin = np.zeros((1, len(at)))
    bounds = [[x - 0.5, x + 0.5] for x in at]
    found = pipeline.density(
        origin, kernel=kernel, bandwidth=h, bounds=bounds, size=1, value="center"
    )
    score = pipeline.KernelDensity(kernel=kernel, bandwidth=h).fit(origin).score_samples([at])
    assert [found.values.item(), np.exp(score.item())] == pytest.approx([expected] * 2, rel=1e-7)


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize(("d", "product"), [(1, False), (2, False), (2, True), (7, False)])
def test_a_rule_gives_every_kernel_the_same_variance(rng, kernel, d, product):
    rows, k = rng.normal(size=(50, d)), 1 if product or kernel == "boxcar" else d
    own, plain = (
        pipeline.KernelDensity(kernel=name, product=product, bandwidth="scott").fit(rows).bandwidth_
        for name in (kernel, "gaussian")
    )
    variance = reference.moment(kernel, k + 1) / reference.moment(kernel, k - 1) / k
    assert own * np.sqrt(variance) == pytest.approx(plain, rel=1e-10)


@pytest.mark.parametrize("rows", [40_000, 1_000_000])
def test_heavy_stamps_on_few_rows_are_shared_among_tasks(run, rng, monkeypatch, dear_stamps, rows):
    dear_stamps(1, only=[])
    distinct, picks = rng.normal(size=(30, 2)), rng.integers(30, size=rows)
    tasks, run_task = [], scanner._run_scan_task
    monkeypatch.setattr(scanner, "_run_scan_task", lambda *a: tasks.append(a) or run_task(*a))
    result = run(
        {"x": [*distinct[picks, 0], None], "y": [*distinct[picks, 1], 0]},
        kernel="cosine",
        bandwidth=1,
        bounds=[[-2, 2]] * 2,
        size=200,
    )
    expected = np.exp(
        log_density("cosine", distinct, 1, cell_centres(edges_of(result)), np.bincount(picks))
    )
    assert len(tasks) > result.manifest["method"]["scans"]
    assert result.manifest["rows"] == {"read": rows + 1, "used": rows, "dropped": {"null": 1}}
    assert error(values_of(result).ravel(), expected) <= 1e-4


def test_groups_with_their_own_slant_in_a_job(run, rng):
    g = np.arange(400) % 2
    x = rng.normal(size=400)
    y = x * (2 * g - 1) + rng.normal(0, 0.4, 400)
    result = run(
        {"x": x, "y": y, "g": g},
        files=3,
        bandwidth="scott",
        covariance="full",
        size=30,
        value="center",
    )
    found = result.density["density"].to_numpy().reshape(2, -1)
    for k in (0, 1):
        scipy_kde = stats.gaussian_kde([x[g == k], y[g == k]])
        assert np.array(
            result.summary["bandwidth_matrix"].to_pylist()[2 * k : 2 * k + 2]
        ) == pytest.approx(scipy_kde.covariance)
        assert error(found[k], scipy_kde(cell_centres(edges_of(result)).T)) <= 1e-4


def test_the_manifest_says_which_method_and_why(run, rng):
    data = {"x": rng.normal(size=100_000)}
    for options, name, why in (
        ({}, "spline lattice", "cheapest"),
        ({"tolerance": 0}, "stamp", "direct sums"),
        ({"kernel": "linear"}, "piecewise lattice", "cheapest"),
        ({"kernel": "linear", "support": [-9, 9], "bounds": [-10, 10]}, "stamp", "corner"),
    ):
        result = run(data, **options)
        assert result.manifest["method"]["parts"][0]["name"] == name
        assert why in result.manifest["method"]["reason"]
        assert values_of(result).sum() * result.manifest["grid"]["cell"][0] == pytest.approx(
            1, abs=1e-3
        )


@pytest.mark.parametrize("h", [1e3, 1e5, 1e9])
@pytest.mark.parametrize("d", [2, 3])
def test_means_over_cells_far_narrower_than_the_kernel(h, d):
    point, grid = np.array([[1.3, 2.05, 0.4][:d]]), {"bounds": [[0, 4]] * d, "size": 4}
    found = pipeline.density(point, kernel="exponential", bandwidth=h, value="mean", **grid)
    expected = np.exp(log_density("exponential", point, h, cell_centres(edges(found))))
    assert error(found.values.ravel(), expected) <= 1e-3
