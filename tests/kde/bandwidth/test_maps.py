"""`auto` on a map, judged by the likelihood of rows that it has not seen."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference_maps import held_out_likelihood

import pipeline
from pipeline.kde.summary.held_out import sample
from pipeline.outputs.text.closing import closing_summary

CRS, KM_PER_DEGREE = "EPSG:32615", 111.195


def shaped(rng, name, count):
    """Rows in km."""
    layout, noise = np.random.default_rng(5), rng.normal(size=(count, 2))
    if name == "streets":
        rows = np.column_stack([3 * noise[:, 0], rng.integers(-4, 5, count) + 0.03 * noise[:, 1]])
        return np.where(rng.random((count, 1)) < 0.5, rows, rows[:, ::-1])
    if name == "towns":
        town = rng.zipf(1.4, count) % 200
        return (
            layout.uniform(-150, 150, (200, 2))[town]
            + layout.lognormal(0, 0.7, (200, 1))[town] * noise
        )
    if name == "cities":
        return layout.uniform(-600, 600, (4, 2))[rng.integers(4, size=count)] + 8 * noise
    return 20 * noise


def chosen(rows, sphere=True, **options):
    """The bandwidth in km."""
    if sphere:
        lon, lat = (rows / KM_PER_DEGREE).T
        return pipeline.density_map((lon + 360) % 360 - 180, lat, size=4, **options).bandwidth
    return pipeline.density(1000 * rows + 5e5, crs=CRS, size=4, **options).bandwidth[0] / 1000


@pytest.mark.parametrize("name", ["streets", "towns", "cities", "blob"])
@pytest.mark.parametrize("sphere", [True, False])
@pytest.mark.parametrize("sampled", [False, True])
def test_within_a_fifth_of_a_nat_of_the_best(rng, monkeypatch, name, sphere, sampled):
    if sampled:
        monkeypatch.setattr(sample, "_FEWEST", 1000)
    train, test = shaped(rng, name, 4000), shaped(rng, name, 500)
    h, widest = chosen(train, sphere), chosen(train, sphere, bandwidth="silverman")
    sides = np.ptp(train, axis=0)
    ladder = np.geomspace(sides.max() / 1500, 2 * widest, 14)
    ours, *fixed = held_out_likelihood(train, test, [h, *ladder], sides.prod())
    assert ours > max(fixed) - 0.2
    assert h == widest if name == "blob" else h < widest / 2


@pytest.mark.parametrize("sphere", [True, False])
def test_ties_piles_and_strays_do_not_rule_it(rng, sphere):
    rows = shaped(rng, "towns", 3000) + 400
    plain, strays = chosen(rows, sphere), rng.uniform(-8000, 8000, (15, 2))
    assert chosen(rows.repeat(rng.integers(1, 30, 3000), axis=0), sphere) == pytest.approx(
        plain, rel=0.4
    )
    assert chosen(np.vstack([rows, np.zeros((2000, 2))]), sphere) == pytest.approx(plain, rel=0.4)
    assert chosen(np.vstack([rows, strays]), sphere) == pytest.approx(plain, rel=0.4)


def test_weights_decide_which_rows_matter(rng):
    rows = np.vstack([shaped(rng, "streets", 3000), shaped(rng, "blob", 3000) + 100])
    on_streets, on_blob = (chosen(rows, weights=np.repeat(w, 3000)) for w in ([1, 1e-4], [1e-4, 1]))
    assert on_streets < 0.2 < 2 < on_blob


def test_the_summary_says_what_stopped_each_group(run, rng):
    groups = {
        "likelihood": shaped(rng, "cities", 3000),
        "picture": shaped(rng, "cities", 300).repeat(10, axis=0) + rng.normal(0, 0.001, (3000, 2)),
        "quartiles": shaped(rng, "blob", 3000),
        "rounding": np.round(shaped(rng, "cities", 3000) / KM_PER_DEGREE, 1) * KM_PER_DEGREE,
    }
    lon, lat = (np.vstack([*groups.values()]) / KM_PER_DEGREE).round(9).T
    result = run({"lon": lon, "lat": lat, "g": np.repeat([*groups], 3000)}, size=8)
    summary = result.summary.to_pydict()
    assert summary["bandwidth_stop"] == summary["g"]
    assert summary["bandwidth"][-1] == 7.5  # The first round number above 0.6 of 0.1°.
    assert "(auto: narrowed" in closing_summary(result)


def test_it_is_never_wider_than_silverman_even_on_a_coarse_rounding(rng):
    rows = np.round(shaped(rng, "blob", 20_000) / 15) * 15
    for sphere in (True, False):
        assert chosen(rows, sphere) == chosen(rows, sphere, bandwidth="silverman")


def test_the_order_of_rows_does_not_matter(rng):
    rows = shaped(rng, "towns", 5000)
    assert len({chosen(rng.permutation(rows)) for _ in range(4)}) == 1


def test_a_shared_bandwidth_is_narrowed_for_all_rows_together(run, rng):
    data = dict(zip(("lon", "lat"), (shaped(rng, "towns", 3000) / KM_PER_DEGREE).T, strict=True))
    shared = run(data | {"g": np.arange(3000) % 3}, shared_bandwidth=True, size=8).summary
    alone = run(data, size=8).summary
    for name in ("bandwidth", "bandwidth_stop"):
        assert set(shared[name].to_pylist()) == set(alone[name].to_pylist())


@pytest.mark.parametrize("space", [{"lon": "x", "lat": "y", "columns": None}, {"crs": CRS}])
def test_an_incremental_run_finds_it_from_what_it_kept(
    configure, rng, tmp_path, monkeypatch, space
):
    monkeypatch.setattr(sample, "_FEWEST", 10_000)
    scale = 1000 if "crs" in space else 1 / KM_PER_DEGREE
    data = dict(zip("xy", (shaped(rng, "towns", 40_000) * scale).T, strict=True))
    config = configure(data, files=8, size=16, **space)
    pipeline.run(config | {"incremental": True})
    pq.write_table(pa.table(data)[:2000], tmp_path / "input0/later.parquet")
    kept, fresh = pipeline.run(config | {"incremental": True}), pipeline.run(config)
    assert kept.summary["bandwidth"].to_numpy() == pytest.approx(
        fresh.summary["bandwidth"].to_numpy(), rel=0.34
    )
    assert kept.summary["bandwidth_stop"][0].as_py() == "likelihood"
    assert "lon" in space or kept.manifest["files_read"] == 1  # The sphere's centre has moved.


def test_counts_stand_for_repeated_rows(rng):
    rows = np.round(shaped(rng, "cities", 3000) / 10) * 10
    places, counts = np.unique(rows, axis=0, return_counts=True)
    assert chosen(places, False, weights=counts, weight_kind="count") == chosen(rows, False) == 6
