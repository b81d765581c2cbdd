"""The lattices for kernels with corners, which only many rows would choose, against brute force."""

import numpy as np
import pytest
import reference
from reference import SHAPES, cell_centres, edges_of, error, log_density, values_of
from scipy import integrate

from pipeline.kde.summation.flat.sampled_lattice import SampledLattice

CORNERED = [name for name in SHAPES if name != "gaussian"]
SLANTED = np.array([[0.9, -0.5], [-0.5, 0.6]])


@pytest.fixture
def estimate(run, dear_stamps):
    """The values and the cells' edges, by the named methods."""
    dear_stamps(1e5)

    def estimate(methods, rows, w, **options):
        result = run(dict(zip("xy", rows.T, strict=False)) | {"w": w}, **options)
        assert [part["name"] for part in result.manifest["method"]["parts"]] == methods
        return values_of(result), edges_of(result)

    return estimate


@pytest.mark.parametrize("kernel", CORNERED)
@pytest.mark.parametrize(("h", "tolerance"), [(0.7, 1e-4), (3, 1e-8), (12.5, 1e-4), (300, 1e-4)])
def test_pieces_in_one_column(estimate, rng, kernel, h, tolerance):
    # Halves put many rows exactly on a kernel's edge, and some lie outside the grid.
    rows = np.r_[rng.integers(-20, 100, 40) / 2, rng.uniform(-h, 40 + h, 10)][:, None]
    w, grid = rng.exponential(size=50), {"bounds": [[0, 40]], "size": 40, "value": "center"}
    found, edges = estimate(
        ["piecewise lattice"], rows, w, kernel=kernel, bandwidth=h, tolerance=tolerance, **grid
    )
    expected = np.exp(log_density(kernel, rows, h, cell_centres(edges), w))
    assert error(found, expected) <= tolerance
    assert not found[expected == 0].any()


@pytest.mark.parametrize("kernel", CORNERED)
@pytest.mark.parametrize("h", [0.4, 2.5])
def test_means_of_a_product_in_pieces(estimate, kernel, h):
    point, reach = np.array([[-0.1, 2.77]]), reference.extent(kernel)
    grid = {"bounds": [[0, 6]] * 2, "size": 6, "value": "mean"}
    found, edges = estimate(
        ["piecewise lattice"], point, [1.0], kernel=kernel, bandwidth=h, product=True, **grid
    )
    ends = np.clip((np.array(edges) - point.T) / h, -reach, reach)
    below = np.vectorize(lambda u: np.sign(u) * integrate.quad(SHAPES[kernel], 0, abs(u))[0])(ends)
    assert error(found, np.outer(*np.diff(below)) / (2 * reference.moment(kernel, 0)) ** 2) <= 1e-3


@pytest.mark.parametrize(
    ("kernel", "h", "tolerance", "others"),
    [
        ("exponential", [0.7, 1.1], 1e-4, ["tip stamp"]),
        ("exponential", [9, 6], 1e-8, ["tip stamp"]),
        ("exponential", SLANTED * 9, 1e-4, ["tip stamp"]),
        ("triweight", [3, 12], 1e-6, []),
        ("triweight", SLANTED * 50, 1e-4, []),
    ],
)
def test_centres_from_a_sampled_lattice(estimate, rng, dear_stamps, kernel, h, tolerance, others):
    dear_stamps(1e5, only=[SampledLattice])
    turns = np.exp(2j * np.pi * rng.random(40)).view(float).reshape(-1, 2)
    round_a_rim = 15.5 + turns @ (np.linalg.cholesky(h).T if np.ndim(h) == 2 else np.diag(h))
    options = {"kernel": kernel, "bandwidth": np.array(h).tolist(), "tolerance": tolerance}
    grid = {"bounds": [[0, 30], [0, 37]], "size": [30, 37], "value": "center"}
    for rows in (np.array([[15.5, 20.5]]), rng.uniform(5, 25, (1, 2)), round_a_rim):
        w = np.ones(len(rows))
        found, edges = estimate(["sampled lattice", *others], rows, w, **options, **grid)
        expected = np.exp(log_density(kernel, rows, np.array(h), cell_centres(edges)))
        assert error(found.ravel(), expected) <= tolerance


@pytest.mark.parametrize("kernel", ["tophat", "epanechnikov", "linear", "cosine"])
@pytest.mark.parametrize("h", [[5, 5], [13.3, 8], SLANTED * 200], ids=["5", "13", "slanted"])
def test_centres_from_a_rim_lattice(estimate, rng, kernel, h):
    # Whole numbers put many centres exactly on the rim, and some rows lie outside the grid.
    rows = np.r_[rng.integers(-8, 20, (40, 2)), rng.uniform(-20, 25, (30, 2)), [[1e300, 0]]]
    rows, h = np.tile(rows, (2, 1)), np.array(h)
    w, options = rng.exponential(size=len(rows)), {"kernel": kernel, "bandwidth": h.tolist()}
    grid = {"bounds": [[-0.5, 44.5], [-0.5, 36.5]], "size": [45, 37], "value": "center"}
    found, edges = estimate(["rim lattice"], rows, w, **options, **grid)
    near = rows[:, 0] < 100
    logs = log_density(kernel, rows[near], h * (1 - 1e-13), cell_centres(edges), w[near])
    expected = np.exp(logs) * w[near].sum() / w.sum()
    assert error(found.ravel(), expected) <= 1e-4
    assert not found.ravel()[expected == 0].any()


@pytest.mark.parametrize("kernel", ["exponential", "tophat", "linear", "quartic"])
@pytest.mark.parametrize(("matrix", "cell"), [(np.diag([1.0, 0.5]), 0.4), (SLANTED, 1.3)])
def test_means_from_a_sampled_lattice(estimate, dear_stamps, rng, kernel, matrix, cell):
    dear_stamps(1e7)
    point, grid = (
        rng.uniform(-cell, cell, (1, 2)),
        {"bounds": [[-3 * cell, 3 * cell]] * 2, "size": 6},
    )
    found, edges = estimate(
        ["sampled lattice"],
        point,
        [1.0],
        kernel=kernel,
        bandwidth=matrix.tolist(),
        value="mean",
        **grid,
    )
    expected = reference.radial_masses(kernel, point[0], matrix, edges, lines=1500) / cell**2
    assert error(found, expected) <= 1e-3


@pytest.mark.parametrize("distance", [2, 12, 23, 25, 200])
def test_an_exponential_heap_outside_a_lattice_is_counted_once(estimate, distance):
    rows, w = np.array([[4 + distance, 1.7], [-650, 0], [1, 1]]), [1, 1, np.exp(-distance)]
    options = {"kernel": "exponential", "bandwidth": 1, "bounds": [[0, 4]] * 2, "size": 9}
    methods = ["sampled lattice", "tip stamp", "far stamp"]
    found, edges = estimate(methods, rows, w, value="center", **options)
    expected = np.exp(log_density("exponential", rows, 1, cell_centres(edges), np.array(w)))
    assert error(found.ravel(), expected) <= 1e-4


@pytest.mark.parametrize("kernel", ["exponential", "epanechnikov"])
@pytest.mark.parametrize("d", [1, 2])
def test_large_and_small_groups_take_their_own_methods(run, rng, kernel, d):
    distinct, g = rng.exponential(size=(200, d)), np.arange(400_000) < 60
    picks = rng.integers(200, size=len(g))
    columns = dict(zip("xy", distinct[picks].T, strict=False)) | {"w": 1.0 + picks % 3, "g": g}
    options = {"bounds": [[0, 5]] * d, "size": (2000, 90)[d - 1], "value": "center"}
    result = run(columns, files=3, kernel=kernel, bandwidth=1.5, support=[[0, None]] * d, **options)
    assert len({part["name"] for part in result.manifest["method"]["parts"]}) > 1
    at, signs = cell_centres(edges_of(result)), np.indices([2] * d).reshape(d, -1).T * 2 - 1
    for own, found in zip(
        (~g, g), result.density["density"].to_numpy().reshape(2, -1), strict=True
    ):
        w = np.bincount(picks[own], columns["w"][own], 200)
        expected = sum(np.exp(log_density(kernel, distinct * sign, 1.5, at, w)) for sign in signs)
        assert error(found, expected) <= 1e-4


@pytest.mark.parametrize("value", ["center", "mean"])
@pytest.mark.parametrize(
    ("h", "point", "bounds"),
    [
        (20, (179.9, 60.1), [[178.5, -178.5], [59.2, 60.7]]),
        (20, (177, 60.1), [[178.5, -178.5], [59.2, 60.7]]),
        (150, (40, 88.5), [[-180, 180], [84, 90]]),
    ],
    ids=["across 180", "far outside", "over the pole"],
)
def test_the_exponential_as_a_mixture_on_the_sphere(run, dear_stamps, value, h, point, bounds):
    dear_stamps(1e9, where=lambda problem: problem.kernel.heavy_tailed)
    options = {"kernel": "exponential", "bandwidth": f"{h}km", "bounds": bounds, "value": value}
    result = run({"lon": [point[0]], "lat": [point[1]]}, size=(5, 25)[value == "center"], **options)
    assert len(result.manifest["method"]["parts"]) > 5
    edges = edges_of(result)
    if value == "mean":
        expected = reference.sphere_means("exponential", point, h, edges, lines=300)
    else:
        logs = reference.sphere_log_density(
            "exponential", np.array([point]), h, cell_centres(edges)
        )
        expected = np.exp(logs).reshape(25, 25)
    assert error(values_of(result), expected) <= (1e-3 if value == "mean" else 1e-4)
