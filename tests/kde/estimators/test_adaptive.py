"""Adaptive bandwidths, against the row-by-row sum."""

import numpy as np
import pytest
from reference import cell_centres, edges_of
from reference_maps import MapTruth, nodes_over, saved, scattered_in, star
from scipy import stats

import pipeline
from pipeline.commands.verification import verify
from pipeline.kde.estimators.adaptive import boxes, pilot, sums
from pipeline.progress import Silence

SPACES = {"line": ["x"], "plane": ["x", "y"], "sphere": ["lon", "lat"]}


def clustered(rng, count, axes):
    """A tight cluster and a loose one on 180°, and a few strays."""
    scales = rng.choice([0.15, 1.5, 6], (count, 1), p=[0.45, 0.5, 0.05])
    return (np.array([179.5, 40]) + scales * rng.normal(size=(count, 2)) + (scales > 1))[:, :axes]


def table(space, rows):
    if space == "sphere":
        rows = np.column_stack([(rows[:, 0] + 180) % 360 - 180, rows[:, 1]])
    return dict(zip(SPACES[space], rows.T, strict=True))


def length(space, h):
    return f"{h}km" if space == "sphere" else h


def worst_error(result, truth, estimate=0):
    values = result.grid_values()[estimate].ravel()
    expected = truth.at(cell_centres(edges_of(result)))
    return np.nanmax(np.abs(values - expected)) / expected.max()


@pytest.mark.parametrize("kernel", ["gaussian", "quartic", "triweight"])
@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("pilot_by", ["table", "exact sums"])
def test_within_a_hundredth_of_the_peak(run, rng, monkeypatch, kernel, space, pilot_by):
    monkeypatch.setattr(boxes, "_NODES_FOR_ONE_ROW", 10**9 if pilot_by == "table" else 0)
    axes, sphere = len(SPACES[space]), space == "sphere"
    rows, weights = clustered(rng, 150, axes), rng.lognormal(0, 1, 150)
    h = (0.4 if kernel == "gaussian" else 1.1) * (100 if sphere else 1)
    bounds = [[176, -176 if sphere else 184], [37, 44]][:axes]
    result = run(
        table(space, rows) | {"w": weights},
        **{"kernel": kernel, "bounds": bounds, "size": 60, "value": "center"},
        bandwidth=length(space, h),
        adaptive={"pilot": length(space, 1.5 * h), "trim": 3},
    )
    truth = MapTruth(rows, weights, kernel, h, sphere).adapted(1.5 * h, 3)
    assert worst_error(result, truth) < 1e-2
    summary = result.summary.to_pylist()[0]
    reported = [summary[f"{name}_bandwidth"] / h for name in ("least", "greatest", "pilot")]
    assert reported == pytest.approx([truth.factors.min(), truth.factors.max(), 1.5], rel=3e-3)


@pytest.mark.parametrize("kernel", ["gaussian", "quartic", "triweight"])
@pytest.mark.parametrize("axes", [1, 2])
def test_one_heap_at_any_level_between_two_classes(kernel, axes):
    for trim in np.geomspace(1, 1.15, 7):
        density = pipeline.density(
            np.zeros((500, axes)), kernel=kernel, bandwidth=1, adaptive={"trim": trim}
        )
        fixed = pipeline.density(
            np.zeros((1, axes)),
            kernel=kernel,
            bandwidth=1,
            bounds=density.grid.bounds,
            size=density.grid.size,
        )
        assert np.abs(density.values - fixed.values).max() < 5e-3 * fixed.values.max()


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("tiled", [False, True])
def test_groups_far_apart_in_scale_on_tiles_and_in_many_scans(
    run, rng, monkeypatch, tiny_tiles, dear_stamps, space, tiled
):
    axes, sphere = len(SPACES[space]), space == "sphere"
    rows, groups = clustered(rng, 120, axes), np.arange(120) % 2
    rows[groups == 1] = rows[:1] + (rows[groups == 1] - rows[:1]) / 3
    if tiled:
        tiny_tiles()
    else:
        dear_stamps(1e3)
        monkeypatch.setattr(sums, "_NUMBERS_IN_A_SCAN", 5000)
    data = {
        name: values.repeat(50) for name, values in (table(space, rows) | {"g": groups}).items()
    }
    bounds = [[174, -174 if sphere else 186], [35, 46]][:axes]
    result = run(
        data, adaptive=True, bandwidth="scott", bounds=bounds, size=200 // axes**2, value="center"
    )
    for group in (0, 1):
        h = result.summary["bandwidth"].to_numpy()[group * axes : (group + 1) * axes]
        truth = MapTruth(rows[groups == group], 1.0, "gaussian", h[0] if sphere else h, sphere)
        assert worst_error(result, truth.adapted(), group) < 1e-2
    assert "agree" in verify(str(result.path), Silence())


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("kernel", ["gaussian", "quartic"])
def test_the_default_grid_holds_the_mass(run, rng, space, kernel):
    result = run(
        table(space, clustered(rng, 2000, len(SPACES[space]))), adaptive=True, kernel=kernel
    )
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=5e-3)
    assert not result.manifest["warnings"]


def test_clusters_and_strays_too_far_apart_for_one_table(run, rng):
    centres = np.array([[0, 0], [4e6, 1e6], [-1e15, 3]])[rng.choice(3, 400, p=[0.6, 0.39, 0.01])]
    rows = centres + rng.normal(size=(400, 2))
    data = {name: values.repeat(30) for name, values in table("plane", rows).items()}
    result = run(data, adaptive=True, bandwidth=0.4, bounds=[[-4, 4]] * 2, size=50, value="center")
    assert worst_error(result, MapTruth(rows, 1.0, "gaussian", 0.4).adapted()) < 1e-2


def test_round_a_pole(run, rng):
    rows = np.column_stack(
        [rng.uniform(-180, 180, 100), 90 - np.abs(rng.standard_t(3, 100)).clip(0, 9)]
    )
    rows[0, 1] = 90
    data = {name: values.repeat(500) for name, values in table("sphere", rows).items()}
    result = run(
        data,
        adaptive=True,
        bandwidth="60km",
        bounds=[[-180, 180], [85, 90]],
        size=40,
        value="center",
    )
    assert worst_error(result, MapTruth(rows, 1.0, "gaussian", 60, True).adapted()) < 1e-2


@pytest.mark.parametrize("limit", [{"support": [0, None]}, {"wrap": [0, 6]}])
def test_with_mirror_images_and_on_a_circle(run, rng, limit):
    x = rng.exponential(1, 300) % 6
    images = np.array([x, -x] if "support" in limit else [x - 6, x, x + 6])
    logs = np.log(stats.norm.pdf(x[:, None, None], images, 0.3).sum(axis=(1, 2)))
    h = 0.3 * np.minimum(np.exp((logs.mean() - logs) / 2), 5)
    result = run({"x": x}, adaptive=True, bandwidth=0.3, bounds=[0, 6], size=200, **limit)
    expected = (
        stats.norm.pdf(result.grid.centres(0)[:, None, None], images, h).sum(axis=(1, 2)) / 300
    )
    assert np.abs(result.grid_values()[0] - expected).max() < 1e-2 * expected.max()


@pytest.mark.parametrize("space", ["plane", "sphere"])
def test_inside_a_region_each_row_keeps_its_mass(run, rng, tmp_path, space):
    shape, sphere = star(rng, np.array([179, 40]), 3), space == "sphere"
    rows = scattered_in(rng, shape, 60)
    rows, h = rows[(rows[:, 0] < 178) | (np.arange(60) < 12)], 60 if sphere else 0.6
    path = saved(tmp_path / "area.geojson", shape)
    result = run(
        table(space, rows),
        region=path,
        adaptive=True,
        bandwidth=length(space, h),
        size=50,
        value="center",
    )
    truth = MapTruth(rows, 1.0, "gaussian", h, sphere, nodes_over(shape, 0.3, sphere)).adapted()
    assert worst_error(result, truth) < 1e-2


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("kernel", ["gaussian", "quartic"])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_scores(run, rng, space, kernel, leave_one_out):
    rows, weights = clustered(rng, 150, len(SPACES[space])), rng.uniform(1, 4, 150)
    h = 90 if space == "sphere" else 0.9
    options = {"kernel": kernel, "grid": False, "score": {"leave_one_out": leave_one_out}}
    result = run(
        table(space, rows) | {"w": weights}, adaptive=True, bandwidth=length(space, h), **options
    )
    truth = MapTruth(rows, weights, kernel, h, space == "sphere").adapted()
    expected = truth.left_out() if leave_one_out else truth.at(rows)
    densities = np.exp(result.scores["log_density"].to_numpy())
    assert np.abs(densities - expected).max() < 1e-2 * expected.max()
    assert leave_one_out or densities == pytest.approx(expected, rel=0.02)


def test_the_estimator_scores_new_points_and_samples(rng):
    rows = rng.standard_t(2, (400, 1))
    model = pipeline.KernelDensity(bandwidth=0.3, adaptive=True).fit(rows)
    truth, at = MapTruth(rows, 1.0, "gaussian", 0.3).adapted(), np.linspace(-6, 6, 50)[:, None]
    densities, expected = np.exp(model.score_samples(at)), truth.at(at)
    assert np.abs(densities - expected).max() < 1e-2 * expected.max()
    assert densities == pytest.approx(expected, rel=0.02)
    draws = model.sample(40_000, random_state=1)[:, 0]
    below = stats.norm.cdf(at, rows[:, 0], 0.3 * truth.factors).mean(axis=1)
    assert (draws < at).mean(axis=1) == pytest.approx(below, abs=0.008)


def test_samples_on_the_sphere_spread_by_each_rows_own_bandwidth(run):
    data = {"lon": [0.0, 40], "lat": [0.0, 0], "w": [16.0, 1]}
    result = run(data, adaptive=True, bandwidth="50km", grid=False, sample={"rows": 60_000})
    lon, lat = (result.samples[name].to_numpy() for name in ("lon", "lat"))
    factors = 16 ** (16 / 17 / 2) / np.array([4, 1])
    assert [lat[lon < 20].std(), lat[lon > 20].std()] == pytest.approx(
        50 / 111.2 * factors, rel=0.04
    )


def test_the_pilot_may_be_a_rule(run, rng):
    data = {"x": rng.lognormal(size=300)}
    by_rule = run(data, bandwidth=0.2, adaptive={"pilot": "scott"}).summary["pilot_bandwidth"]
    assert by_rule.to_pylist() == run(data, bandwidth="scott").summary["bandwidth"].to_pylist()


def test_too_many_sparse_rows_are_refused(run, rng, monkeypatch):
    monkeypatch.setattr(pilot, "MAX_LISTED_ROWS", 50)
    with pytest.raises(pipeline.DataError, match=r"wider estimate\.adaptive\.pilot"):
        run({"x": rng.normal(size=100)}, bandwidth=1e-6, adaptive=True)


def test_a_mistake_in_the_pilot_names_its_key(run):
    with pytest.raises(pipeline.ConfigError, match=r"adaptive\.pilot: on the sphere a bare number"):
        run({"lon": [1, 2], "lat": [1, 3]}, adaptive={"pilot": 5})


@pytest.mark.parametrize("kernel", ["gaussian", "quartic"])
@pytest.mark.parametrize("pilot_h", [None, 3.0])
@pytest.mark.parametrize("cell", [0.1, 0.3, 0.8])
def test_cell_means(rng, kernel, pilot_h, cell):
    rows, h = clustered(rng, 40, 2) - [179.5, 40], 0.3 if kernel == "gaussian" else 0.85
    options = {"kernel": kernel, "bounds": [[-1.6, 3.2]] * 2, "cell": cell, "value": "mean"}
    density = pipeline.density(rows, bandwidth=h, adaptive={"pilot": pilot_h}, **options)
    truth, size = MapTruth(rows, 1.0, kernel, h).adapted(pilot_h), density.grid.size[0]
    fine = truth.at(cell_centres([np.linspace(-1.6, 3.2, 241)] * 2))
    expected = fine.reshape(size, 240 // size, size, -1).mean(axis=(1, 3))
    assert np.abs(density.values - expected).max() < 1e-2 * expected.max()
