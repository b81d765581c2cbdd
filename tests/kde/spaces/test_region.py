"""Regions: which rows and cells count, and edge corrections against quadrature over the area."""

import numpy as np
import pytest
import shapely
from reference import RADIAL, cell_centres, edges_of
from reference_maps import MapTruth, nodes_over, saved, scattered_in, star
from scipy import special

import pipeline
from pipeline.commands.verification import verify
from pipeline.progress import Silence


def columns_of(rows, sphere):
    if sphere:
        return {"lon": (rows[:, 0] + 180) % 360 - 180, "lat": rows[:, 1]}
    return {"x": rows[:, 0], "y": rows[:, 1]}


def worst_error(result, truth, shape, every=1):
    """Also check that just the cells whose centres are inside have values."""
    centres, values = cell_centres(edges_of(result)), result.grid_values()[0].ravel()
    turns = (0, 360, -360) if truth.sphere else (0,)
    inside = np.any(
        [shapely.intersects_xy(shape, centres[:, 0] + t, centres[:, 1]) for t in turns], axis=0
    )
    assert (np.isnan(values) == ~inside).all()
    assert len(result.density) == inside.sum()
    expected = truth.at(centres[inside][::every])
    return np.abs(values[inside][::every] - expected).max() / expected.max()


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize("edge", ["diggle", "uniform"])
@pytest.mark.parametrize("sphere", [False, True])
def test_edge_corrections(run, rng, tmp_path, kernel, edge, sphere):
    shape = star(rng, np.array([179, 50]), 4)
    rows, weights = scattered_in(rng, shape, 12), rng.uniform(1, 3, 12)
    h = (1 if kernel in ("gaussian", "exponential") else 2.5) * (100 if sphere else 1)
    result = run(
        columns_of(rows, sphere) | {"w": weights},
        region=saved(tmp_path / "area.geojson", shape),
        **{"kernel": kernel, "edge": edge, "size": 23, "value": "center"},
        bandwidth=f"{h}km" if sphere else h,
    )
    nodes = nodes_over(shape, 0.08 if kernel == "tophat" else 0.3, sphere)
    truth = MapTruth(rows, weights, kernel, h, sphere, nodes, edge)
    assert worst_error(result, truth, shape, every=11 if edge == "uniform" else 1) < 1e-3


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6, 0])
@pytest.mark.parametrize("repeats", [1, 40_000])
def test_a_rectangle_has_a_closed_form(rng, tolerance, repeats):
    """Rows lie on its corners and edges too. Many rows take the coverage from a table."""
    rows = np.vstack([[[0, 0], [6, 4], [3, 0], [6, 1]], rng.uniform(0, [6, 4], (6, 2))])
    h = np.array([0.7, 0.4])
    density = pipeline.density(
        rows.repeat(repeats, axis=0),
        region=shapely.box(0, 0, 6, 4),
        bandwidth=h,
        size=24,
        value="center",
        tolerance=tolerance,
    )
    coverage = (special.ndtr(([6, 4] - rows) / h) - special.ndtr(-rows / h)).prod(axis=1)
    x, y = (
        np.exp(-0.5 * ((a[:, None] - r) / b) ** 2)
        for a, r, b in zip(density.axes, rows.T, h, strict=True)
    )
    expected = (x / coverage) @ y.T / (10 * 2 * np.pi * h.prod())
    assert density.rows == 10 * repeats
    assert np.abs(density.values - expected).max() < 10 * max(tolerance, 1e-7) * expected.max()


@pytest.mark.parametrize("kernel", ["gaussian", "quartic", "epanechnikov", "tophat"])
@pytest.mark.parametrize("repeats", [1, 20_000])
def test_a_comb_of_100_000_vertices_acts_as_its_mean_outline(rng, kernel, repeats):
    x = np.linspace(0, 5, 100_001)
    teeth = np.column_stack([x, 3 + 0.004 * (-1) ** np.arange(len(x))])
    comb = shapely.Polygon(np.vstack([[[5, 0], [0, 0]], teeth]))
    rows = rng.uniform([0, 2.2], [5, 2.99], (8, 2)).repeat(repeats, axis=0)
    options = {
        "kernel": kernel,
        "bandwidth": 0.6,
        "bounds": [[0, 5], [0, 2.9]],
        "size": 30,
        "value": "center",
    }
    values, expected = (
        pipeline.density(rows, region=shape, **options).values
        for shape in (comb, shapely.box(0, 0, 5, 3))
    )
    assert np.abs(values - expected).max() < 1e-3 * expected.max()


@pytest.mark.parametrize("kernel", ["gaussian", "quartic"])
def test_a_ragged_coast_with_specks_of_islands_and_a_thin_spit(run, rng, tmp_path, kernel):
    angles = np.linspace(0, 2 * np.pi, 900, endpoint=False)
    radii = 2 + np.convolve(rng.normal(0, 0.03, 909), np.ones(10), "valid")
    specks = [shapely.box(x, 2.6, x + 0.02, 2.63) for x in np.arange(-1, 1, 0.11)]
    coast = shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None])
    shape = shapely.union_all([coast, *specks, shapely.box(1.5, 0, 8, 0.01)])
    rows = np.vstack([scattered_in(rng, coast, 6), [[-0.99, 2.61], [7.0, 0.005]]])
    path = saved(tmp_path / "area.geojson", shape)
    result = run(
        columns_of(rows, False), region=path, kernel=kernel, bandwidth=0.9, size=8, score={}
    )
    truth = MapTruth(rows, 1.0, kernel, 0.9, nodes=nodes_over(shape, 0.1, order=3))
    assert result.scores["log_density"].to_numpy() == pytest.approx(
        np.log(truth.at(rows)), abs=1e-3
    )


SPHERICAL = {
    "a polar cap": (shapely.box(-180, 80, 180, 90), 300, [6, 0.5]),
    "a band round the world": (shapely.box(-180, -10, 180, 5), 700, 2),
    "most of the world": (shapely.box(-180, -60, 180, 90), 6000, 6),
    "a long parallel": (shapely.box(-120, 48.9, -95, 49), 5, [0.06, 0.02]),
}


@pytest.mark.parametrize("name", SPHERICAL)
@pytest.mark.parametrize("repeats", [1, 10_000])
def test_edges_are_straight_in_degrees_up_to_the_poles(run, rng, tmp_path, name, repeats):
    shape, h, step = SPHERICAL[name]
    rows = np.vstack([scattered_in(rng, shape, 5), np.reshape(shape.bounds, (2, 2))])
    path = saved(tmp_path / "area.geojson", shape)
    data = columns_of(rows.repeat(repeats, axis=0), True)
    result = run(data, region=path, bandwidth=f"{h}km", size=[60, 8], value="center")
    truth = MapTruth(rows, 1.0, "gaussian", h, True, nodes_over(shape, step, True))
    assert result.manifest["rows"]["used"] == 7 * repeats
    assert worst_error(result, truth, shape) < 1e-3


def test_a_slanting_kernel(run, rng, tmp_path):
    shape, matrix = star(rng, np.zeros(2), 4), np.array([[1, -0.5], [-0.5, 0.6]])
    rows = scattered_in(rng, shape, 10)
    path = saved(tmp_path / "area.geojson", shape)
    result = run(
        columns_of(rows, False), region=path, bandwidth=matrix.tolist(), size=40, value="center"
    )
    truth = MapTruth(rows, 1.0, "gaussian", matrix, nodes=nodes_over(shape, 0.3))
    assert worst_error(result, truth, shape) < 1e-3


def test_rows_are_inside_just_where_shapely_says(run, rng, tmp_path):
    corners = rng.integers(0, 60, (300, 2))
    shape = shapely.union_all(shapely.box(*corners.T, *(corners + rng.integers(1, 4, (300, 2))).T))
    shape = shape.union(star(rng, np.array([80, 30]), 15, corners=3000).buffer(0))
    rows = np.vstack([rng.uniform(-5, 110, (40_000, 2)), rng.integers(0, 130, (20_000, 2)) / 2])
    rows[0] = np.nan
    path = saved(tmp_path / "area.geojson", shape)
    result = run(columns_of(rows, False), region=path, bandwidth=2, edge="none", size=8, score={})
    inside = shapely.intersects_xy(shape, *rows.T)
    assert (result.scores["log_density"].is_valid().to_numpy() == inside).all()
    assert result.manifest["rows"]["dropped"] == {"null": 1, "outside_region": (~inside).sum() - 1}


@pytest.mark.parametrize("sphere", [False, True])
def test_the_default_grid_is_its_box_and_holds_all_the_mass(run, rng, tmp_path, sphere):
    shape = star(rng, np.array([179, -20]), 4)
    path = saved(tmp_path / "area.geojson", shape)
    result = run(columns_of(scattered_in(rng, shape, 500), sphere), region=path)
    box = np.reshape(shape.bounds, (2, 2)).T
    assert (
        np.abs(result.grid.bounds - box) <= result.grid.cell[:, None] * [1e-6, sphere + 1e-6]
    ).all()
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=3e-3)
    assert not result.manifest["warnings"]
    assert "agree with a second run" in verify(str(result.path), Silence())


@pytest.mark.parametrize("edge", ["diggle", "uniform", "none"])
@pytest.mark.parametrize("sphere", [False, True])
def test_scores_with_a_row_left_out(run, rng, tmp_path, edge, sphere):
    shape = star(rng, np.array([10, 40]), 4)
    rows, weights = scattered_in(rng, shape, 20), rng.uniform(1, 3, 20)
    result = run(
        columns_of(rows, sphere) | {"w": weights},
        region=saved(tmp_path / "area.geojson", shape),
        **{"edge": edge, "grid": False, "score": {"leave_one_out": True}},
        bandwidth="100km" if sphere else 1,
    )
    truth = MapTruth(
        rows,
        weights,
        "gaussian",
        100 if sphere else 1,
        sphere,
        nodes_over(shape, 0.4, sphere),
        edge,
    )
    assert result.scores["log_density"].to_numpy() == pytest.approx(
        np.log(truth.left_out()), abs=1e-3
    )


def test_samples_give_each_row_its_share_inside(run, tmp_path):
    path = saved(tmp_path / "area.geojson", shapely.box(0, 0, 20, 10))
    result = run({"x": [0.0, 14], "y": [0.0, 5]}, region=path, bandwidth=1, sample={"rows": 20_000})
    x, y = (result.samples[name].to_numpy() for name in "xy")
    assert min(x.min(), y.min()) >= 0
    assert (x < 7).mean() == pytest.approx(0.5, abs=0.015)
    assert y[x < 7].mean() == pytest.approx((2 / np.pi) ** 0.5, abs=0.025)


@pytest.mark.parametrize("method", ["histogram", "knn"])
def test_other_methods_are_only_cut_to_it(run, rng, tmp_path, method):
    triangle, rows = shapely.Polygon([(0, 0), (4, 0), (0, 4.1)]), rng.uniform(0, 4, (400, 2))
    options = {"method": method, "bounds": [[0, 4], [0, 4]], "size": 8}
    values = run(
        columns_of(rows, False), region=saved(tmp_path / "a.geojson", triangle), **options
    ).grid_values()
    expected = run(
        columns_of(rows[shapely.contains_xy(triangle, *rows.T)], False), **options
    ).grid_values()
    assert np.isnan(values).sum() == 28
    assert values[~np.isnan(values)] == pytest.approx(expected[~np.isnan(values)])
