"""Rules, on known values and under changes that should not matter."""

import numpy as np
import pytest
from reference import RADIUS, values_of
from scipy import stats

import pipeline
from pipeline.config.estimate import RULE_NAMES


def bandwidth(result):
    return result.summary["bandwidth"].to_numpy()


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        ({"x": [1, 2, 4, 7, 11]}, {}, 2.43396156),
        ({"x": [3, 3, 3, 3, 3, 3, 8]}, {}, 1.15250783),
        ({"x": [*range(1, 10), 30], "w": [1] * 9 + [0]}, {}, 1.58827112),
        ({"x": [0, 1, 3], "w": [10] * 3}, {"weight_kind": "count"}, 0.57825933),
    ],
)
@pytest.mark.parametrize("rule", ["silverman", "auto"])
def test_known_values(run, data, options, expected, rule):
    assert bandwidth(run(data, bandwidth=rule, **options)) == pytest.approx([expected], abs=1e-8)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_rules_follow_their_formulas(run, rng, d):
    columns = rng.standard_t(3, size=(d, 500))
    data = dict(zip("xyz", columns, strict=False))
    s, factor = columns.std(axis=1, ddof=1), 500 ** (-1 / (d + 4))
    expected = {
        "silverman": 0.9 * np.minimum(s, stats.iqr(columns, axis=1) / 1.34) * factor,
        "normal": s * stats.gaussian_kde(columns, "silverman").factor,
        "scott": s * stats.gaussian_kde(columns, "scott").factor,
    }
    for rule, h in expected.items():
        assert bandwidth(run(data, bandwidth=rule, adjust=2, size=8)) == pytest.approx(
            2 * h, rel=1e-12
        )


@pytest.mark.parametrize("rule", RULE_NAMES)
@pytest.mark.parametrize("factor", [1e3, 1e-9, 1e12])
def test_results_scale_with_the_units(run, rule, factor):
    x = np.array([1, 2, 4, 7, 11.0])
    plain, scaled = run({"x": x}, bandwidth=rule), run({"x": x * factor}, bandwidth=rule)
    assert bandwidth(scaled) == pytest.approx(factor * bandwidth(plain), rel=1e-12)
    assert values_of(scaled) * factor == pytest.approx(
        values_of(plain), abs=1e-4 * values_of(plain).max()
    )


@pytest.mark.parametrize(
    "data",
    [
        {"x": [0.1] * 7},
        {"x": [0.3, 0.1 + 0.2] * 4},
        {"x": [5.0]},
        {"x": [1, 1], "g": [1, 2]},
        {"lon": [0, 90, 180], "lat": [90] * 3},
    ],
)
def test_constant_data_asks_for_a_bandwidth(run, data):
    with pytest.raises(pipeline.DataError, match=r"estimate\.bandwidth"):
        run(data)


def test_an_iqr_of_rounding_noise_is_ignored(run):
    x = np.array([0.3, 0.1 + 0.2] * 10 + [9])
    assert bandwidth(run({"x": x})) == pytest.approx(0.9 * x.std(ddof=1) * 21**-0.2)


def test_collinear_columns_work(run):
    h = bandwidth(run({"x": [0, 1, 2, 3], "y": [0, 2, 4, 6]}))
    assert h[1] == pytest.approx(2 * h[0])


def test_a_small_or_constant_group_takes_the_bandwidth_of_all_rows(run, rng):
    x, g = np.r_[rng.normal(size=200), 7, 3, 3], ["big"] * 200 + ["one", "same", "same"]
    result = run({"x": x, "g": g})
    overall, own = bandwidth(run({"x": x}))[0], bandwidth(run({"x": x[:200]}))[0]
    assert bandwidth(result) == pytest.approx([own, overall, overall], rel=1e-12)
    assert result.summary["bandwidth_from"].to_pylist() == ["auto", "all groups", "all groups"]


def test_groups_that_all_borrow_beside_one_with_no_usable_rows(run):
    result = run({"x": [1, 4, None], "g": [1, 2, 3]}, kernel="cosine", score={}, sample={})
    assert bandwidth(result) == pytest.approx(
        [bandwidth(run({"x": [1, 4]}, kernel="cosine"))[0]] * 2
    )


@pytest.mark.parametrize(("step", "kind"), [(1, np.int32), (0.01, np.float32), (15, np.float64)])
def test_auto_stays_above_the_rounding_step(run, rng, step, kind):
    data = {"x": (rng.normal(100, 3, 700_000).round() * step).astype(kind)}
    assert bandwidth(run(data)) == pytest.approx([0.6 * step], rel=1e-12)
    assert bandwidth(run(data, bandwidth="silverman")) < 0.3 * step


def cloud(rng, lon, lat, km, rows=2000):
    """Normal offsets in km, and the points they reach from a centre."""
    east, north = rng.normal(0, km, (2, rows))
    lon, lat = np.radians([lon, lat])
    up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    eastward = np.array([-np.sin(lon), np.cos(lon), 0])
    x, y, z = (RADIUS * up + east[:, None] * eastward + north[:, None] * np.cross(up, eastward)).T
    points = {"lon": np.degrees(np.arctan2(y, x)), "lat": np.degrees(np.arctan2(z, np.hypot(x, y)))}
    return {"x": east, "y": north}, points


@pytest.mark.parametrize("centre", [(0, 0), (180, -20), (25, 70), (0, 90), (40, -89.9)])
@pytest.mark.parametrize("km", [0.2, 50])
def test_a_round_cloud_gets_the_flat_bandwidth_anywhere(run, rng, centre, km):
    flat, points = cloud(rng, *centre, km)
    result = run(points)
    assert bandwidth(result) == pytest.approx(bandwidth(run(flat)), rel=0.1)
    assert result.summary["mass_in_grid"][0].as_py() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("layout", ["world", "ring"])
def test_turning_about_the_polar_axis_changes_nothing(run, rng, layout):
    lon, lat = rng.uniform(-180, 180, 500), rng.uniform(-80, 80, 500)
    if layout == "ring":
        lon, lat = np.arange(7) * 360 / 7, np.full(7, 80)
    found = [
        bandwidth(run({"lon": (lon + turn) % 360, "lat": lat}, size=8))[0]
        for turn in (0, 77.7, 180)
    ]
    assert found == pytest.approx([found[0]] * 3, rel=1e-10)


def test_a_cluster_across_180_is_one_cluster(run, rng):
    lon, lat = rng.uniform(170, 190, 1000), rng.normal(-17, 2, 1000)
    eastward, signed = (
        run({"lon": lon, "lat": lat}),
        run({"lon": (lon + 180) % 360 - 180, "lat": lat}),
    )
    assert bandwidth(signed) == pytest.approx(bandwidth(eastward), rel=1e-10)
    assert signed.manifest["grid"] == eastward.manifest["grid"]
    west, east = signed.manifest["grid"]["bounds"][0]
    assert 160 < west < 170 and 190 < east < 200
    assert signed.summary["iqr"][0].as_py() == pytest.approx(stats.iqr(lon))


def test_stray_rows_on_another_continent_do_not_blur_a_city(run, rng):
    _, city = cloud(rng, -74, 40.7, 3)
    strays = {name: np.r_[values, np.zeros(3)] for name, values in city.items()}
    result = run(strays)
    assert bandwidth(result) == pytest.approx(bandwidth(run(city)), rel=0.2)
    assert result.summary["mass_in_grid"][0].as_py() > 0.99
