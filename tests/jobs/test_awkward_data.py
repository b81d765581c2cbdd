"""Default settings on data with strays, placeholders, rounding, and groups that lie far apart."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from reference import sphere_density_at

import pipeline
from pipeline.cli import main
from pipeline.outputs.plots.picture import draw_picture
from pipeline.outputs.text.closing import closing_summary

CITIES = {
    "London": (-0.12, 51.5),
    "New York": (-73.98, 40.75),
    "São Paulo": (-46.63, -23.55),
    "Tokyo": (139.76, 35.68),
}


def city(rng, name, rows):
    return rng.normal(CITIES[name], 0.05, (rows, 2))


def masses(result):
    return result.summary["mass_in_grid"].to_numpy()


@pytest.fixture
def frames(monkeypatch):
    """The limits of every panel that is drawn, by picture."""
    drawn = {}

    def recording(picture, path):
        panels = [axes for axes in draw_picture(picture, path).axes if axes.images or axes.lines]
        drawn[path.name] = np.array([[axes.get_xlim(), axes.get_ylim()] for axes in panels])

    monkeypatch.setattr("pipeline.outputs.formats.png.draw_picture", recording)
    return drawn


@pytest.mark.parametrize("options", [{}, {"incremental": True}, {"kernel": "quartic"}], ids=str)
def test_groups_on_four_continents_are_all_on_the_grid(run, rng, frames, options):
    places = np.vstack([city(rng, name, 5000) for name in CITIES])
    data = {"lon": places[:, 0], "lat": places[:, 1], "g": np.repeat(list(CITIES), 5000)}
    result = run(data, formats=["parquet", "png"], **options)
    assert masses(result) == pytest.approx(1, abs=0.02) and not result.manifest["warnings"]
    assert (result.path / "density.parquet").is_file() and result.manifest["grid"]["sparse"]
    assert frames["density.png"].mean(axis=2) == pytest.approx(
        np.array(list(CITIES.values())), abs=0.1
    )
    assert np.ptp(frames["density.png"], axis=2).max() < 0.6
    if not options:
        tokyo = result.density.to_pandas().query("g == 'Tokyo'")[::97]
        h = result.summary["bandwidth"][-1].as_py()
        expected = sphere_density_at(*places[-5000:].T, h, tokyo.lon, tokyo.lat)
        assert tokyo.density.to_numpy() == pytest.approx(expected, abs=1e-4 * expected.max())
        assert main(["verify", str(result.path)]) == 0


@pytest.mark.parametrize("options", [{"bandwidth": 1}, {"method": "histogram"}], ids=str)
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("apart", [1e4, 1e12])
def test_flat_groups_any_distance_apart_are_on_the_grid(run, rng, axes, apart, options):
    g = np.arange(600) % 3
    columns = {name: rng.normal(size=600) + apart * g for name in "xyz"[:axes]}
    result = run(columns | {"g": g}, **options)
    assert masses(result).min() >= 0.99 and (result.path / "density.parquet").is_file()


def test_two_far_clusters_in_memory_are_both_on_the_grid(rng):
    lon, lat = np.vstack([city(rng, "London", 500), city(rng, "Tokyo", 500)]).T
    assert pipeline.density_map(lon, lat, bandwidth="300m").mass_in_grid >= 0.99


def test_a_warning_counts_and_names_its_groups(run, rng):
    data = {"x": rng.normal(size=900) + 9 * (np.arange(900) % 9), "g": list("abcdefghi") * 100}
    (warning,) = run(data, bounds=[-5, 14]).manifest["warnings"]
    assert "outside the grid in 7 of 9 groups (" in warning and "; and 2 more)" in warning
    (warning,) = run({"x": [1, 2, 4, 3], "g": list("aaab")}).manifest["warnings"]
    assert warning.startswith("1 of 2 groups (b) are too small")


@pytest.mark.parametrize("name", ["London", "New York"])
@pytest.mark.parametrize("groups", [1, 21])
def test_rows_at_zero_zero_spoil_neither_the_picture_nor_the_cells(run, rng, frames, name, groups):
    places, g = city(rng, name, 2100), np.arange(2100) % groups
    places[: 84 if groups == 1 else 1] = 0
    data = {"lon": places[:, 0], "lat": places[:, 1]} | ({"g": g} if groups > 1 else {})
    result = run(data, formats=["parquet", "png"] if groups == 1 or name == "London" else "parquet")
    assert masses(result).min() >= 0.99
    assert 111 * result.manifest["grid"]["cell"][1] <= result.summary["bandwidth"][0].as_py()
    assert all(np.ptp(limits, axis=2).max() < 0.8 for limits in frames.values())
    (warning,) = result.manifest["warnings"]
    assert warning.startswith("84 row(s) lie" if groups == 1 else "1 row(s) in 1 of 21 groups (0)")
    assert "at exactly 0, 0" in closing_summary(result)
    mended = run(data, filter=json.loads(warning.partition("input.filter: ")[2]))
    assert mended.manifest["rows"]["dropped"] == {"filtered": 84 if groups == 1 else 1}
    assert not mended.manifest["warnings"]


@pytest.mark.parametrize("rows", [5000, 700_000])
@pytest.mark.parametrize("placeholder", [2147483647, 99999, -999, 3.4e38])
def test_a_pile_of_placeholders_leaves_the_bulk_whole(run, rng, frames, placeholder, rows):
    x = rng.normal(15, 5, rows)
    real, x[::50] = np.delete(x, np.s_[::50]), placeholder
    result = run({"x": x}, formats=["parquet", "png"])
    grid = result.manifest["grid"]
    assert grid["bounds"][0][0] < real.min() and real.max() < grid["bounds"][0][1]
    assert grid["cell"][0] <= result.summary["bandwidth"][0].as_py()
    reachable = abs(placeholder) < 1e6
    assert masses(result) == pytest.approx(1 if reachable else 0.98, abs=1e-3)
    assert reachable or grid["size"][0] < 5000
    assert np.ptp(frames["density.png"][0, 0]) < 60
    assert f'input.filter: [["x", "!=", {placeholder}]]' in result.manifest["warnings"][-1]
    assert not result.manifest["hints"]


@pytest.mark.parametrize(
    "options",
    [{}, {"incremental": True}, {"transform": "sqrt"}, {"bandwidth": "sheather_jones"}],
    ids=str,
)
def test_one_stray_barely_moves_the_bandwidth_of_a_column_of_zeros(run, rng, options):
    x = np.where(rng.random(100_000) < 0.8, 0, rng.lognormal(3, 1, 100_000).clip(max=1100))

    def bandwidth(values, **rule):
        return run({"x": values}, size=8, **options | rule).summary["bandwidth"][0].as_py()

    assert bandwidth(np.append(x, 1e9)) == pytest.approx(bandwidth(x), rel=0.01)
    if not options:
        assert bandwidth(x) == pytest.approx(0.9 * x.std(ddof=1) * len(x) ** -0.2)
        assert bandwidth(np.append(x, 1e9), bandwidth="silverman") > 2e5


@pytest.mark.parametrize("incremental", [False, True])
def test_one_stray_barely_moves_the_bandwidth_of_a_repeated_address(run, rng, incremental):
    places = city(rng, "Tokyo", 5000)
    places[1000:] = CITIES["Tokyo"]
    with_stray = np.vstack([places, [0, 0]])
    alone, strayed = (
        run({"lon": rows[:, 0], "lat": rows[:, 1]}, size=8, incremental=incremental)
        for rows in (places, with_stray)
    )
    assert strayed.summary["bandwidth"][0].as_py() == pytest.approx(
        alone.summary["bandwidth"][0].as_py(), rel=0.01
    )


@pytest.mark.parametrize(
    ("factor", "decimals"), [(5 / 9, 1), (0.453592, 1), (1.609344, 0), (2.54, 0), (1.3, 0)]
)
def test_whole_numbers_in_other_units_have_one_mode(run, rng, factor, decimals):
    x = (rng.normal(60, 12, 1_000_000).round() * factor).round(decimals)
    (row,) = run({"x": x}).summary.to_pylist()
    assert len(row["modes"]) == 1 and 0.6 * factor <= row["bandwidth"] <= max(
        factor, 2.5 * 0.1**decimals
    )


@pytest.mark.parametrize("rule", ["auto", "cv", "sheather_jones"])
def test_every_rule_that_looks_at_the_rows_has_the_same_floor(run, rng, rule):
    minutes = rng.normal(30, 4, 200_000).round()
    assert run({"x": minutes}, bandwidth=rule).summary["bandwidth"][0].as_py() == pytest.approx(0.6)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("sparse", ["auto", True, False])
def test_a_table_says_whether_it_is_sparse(run, tiny_tiles, monkeypatch, sparse, tiled):
    if tiled:
        tiny_tiles()
    options = {"bandwidth": 1, "bounds": [[0, 60]] * 2, "size": 60, "sparse": sparse}
    for whole_up_to in (3600, 3599):
        monkeypatch.setattr("pipeline.outputs.formats.parquet.WHOLE_UP_TO_CELLS", whole_up_to)
        result = run({"x": [5, 50], "y": [5, 6]}, **options)
        expected = (tiled or whole_up_to < 3600) if sparse == "auto" else sparse
        assert result.manifest["grid"]["sparse"] == expected
        assert ("sparse" in closing_summary(result).partition("Output")[0]) == expected
        table = pq.read_table(result.path / "density.parquet")
        assert len(table) < 400 if expected else len(table) == 3600
        assert len(table.group_by(["x", "y"]).aggregate([])) == len(table)
        assert result.grid_values().sum() == pytest.approx(1, abs=1e-3)


def test_rows_on_a_pole_do_not_make_a_fine_map_vast(run, rng):
    lon, lat = np.vstack([city(rng, "London", 38), [[0, 90], [0, -90]]]).T
    result = run({"lon": lon, "lat": lat}, bandwidth="5m")
    assert masses(result).min() > 0.94 and len(result.density) < 1e6
