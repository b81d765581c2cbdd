"""What a run publishes, and reading it back."""

import errno
import hashlib
import json

import matplotlib.image
import numpy as np
import pytest
from checkout import ROOT
from reference import values_of

import pipeline
from pipeline.outputs.formats import parquet


def test_a_run_is_published_whole(run, tmp_path):
    first = run({"x": [1, 2, 4]}, formats=["parquet", "png"])
    second = run({"x": [1, 2, 4, 8]})
    out = tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {"latest", "latest.json", "runs"}
    assert out / json.loads((out / "latest.json").read_text())["path"] == second.path
    assert (out / "latest").resolve() == pipeline.load(out).path == second.path
    assert pipeline.load(first.path).manifest == first.manifest
    assert set(first.manifest["checksums"]) == {"density.parquet", "summary.parquet", "density.png"}
    for name, checksum in first.manifest["checksums"].items():
        assert checksum == "sha256:" + hashlib.sha256((first.path / name).read_bytes()).hexdigest()


def test_a_full_disk_leaves_the_previous_run(run, tmp_path, monkeypatch):
    before = run({"x": [1, 2, 4]})

    def full(_, __, folder):
        (folder / "density.parquet").write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(parquet, "write", full)
    with pytest.raises(pipeline.PipelineError, match="No space left"):
        run({"x": [5, 6, 9]})
    assert pipeline.load(tmp_path / "out").path == before.path
    assert len(list((tmp_path / "out").rglob("density.parquet"))) == 1


@pytest.mark.parametrize("theirs", ["out", "out/latest/notes.txt", "out/latest.json"])
def test_the_users_own_files_are_never_replaced(run, tmp_path, theirs):
    (tmp_path / theirs).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / theirs).write_text("mine")
    with pytest.raises(pipeline.ConfigError, match=r"output\.path"):
        run({"x": [1, 2, 4]})
    assert (tmp_path / theirs).read_text() == "mine"


def test_rename_is_the_way_round_a_collision(run):
    data = {"density": [1.0, 2.0], "rows": ["a", "a"]}
    result = run(
        data, columns="density", group_by="rows", rename={"density": "rho", "rows": "kind"}
    )
    assert result.density.column_names == ["kind", "rho", "density"]


@pytest.mark.parametrize("quantity", ["density", "intensity"])
def test_a_large_table_leaves_out_only_negligible_cells(run, monkeypatch, quantity):
    data = {"lon": [179, -170, 175], "lat": [0, 5, 3], "g": [1, 1, 2], "w": [1, 1e-3, 50]}
    options = {
        "bandwidth": "80km",
        "bounds": [[160, -160], [-20, 20]],
        "cell": 0.5,
        "quantity": quantity,
    }
    whole = run(data, **options)
    monkeypatch.setattr(parquet, "WHOLE_UP_TO_CELLS", 100)
    monkeypatch.setattr(parquet, "_ROW_GROUP", 1000)
    sparse = run(data, **options)
    assert len(sparse.density) < len(whole.density) / 5
    lost = (whole.to_xarray() - sparse.to_xarray()).sum(["lon", "lat"])
    assert (lost <= 1e-4 * whole.to_xarray().sum(["lon", "lat"])).all()


def test_xarray_has_the_peak_on_the_point(run):
    result = run(
        {"lon": [-179.0], "lat": [3.0]},
        bandwidth="90km",
        bounds=[[176, -178], [0, 10]],
        size=[3, 5],
    )
    array = result.to_xarray()
    assert (array.to_numpy() == values_of(result)).all()
    peak = array.isel(array.argmax(...))
    assert (peak.lon, peak.lat) == (-179, 3)


@pytest.mark.parametrize("names", [["x"], ["x", "y"], ["x", "y", "z"], ["lon", "lat"]])
def test_pictures_treat_group_values_as_text(run, rng, tmp_path, names):
    g = rng.choice(np.array(["../../up", r"$\frac{$ 東京", None]), 60)
    result = run({name: rng.normal(size=60) for name in names} | {"g": g}, size=24, formats=["png"])
    pictures = list(tmp_path.rglob("*.png"))
    assert len(pictures) == (1 if len(names) == 1 else 4)
    for path in pictures:
        assert path.is_relative_to(result.path)
        red, _, blue, _ = matplotlib.image.imread(path).T
        assert (np.abs(red - blue) > 0.2).mean() > 0.002  # Something is drawn in colour.


@pytest.mark.parametrize("names", [["x"], ["x", "y"]])
@pytest.mark.parametrize(("bounds", "size"), [([50, 60], 9), ([0, 1], 1)])
def test_pictures_of_empty_and_one_cell_grids(run, names, bounds, size):
    result = run(
        dict.fromkeys(names, (0.5, 0.6)),
        bandwidth=1,
        bounds=[bounds] * len(names),
        size=size,
        formats=["png"],
    )
    assert matplotlib.image.imread(result.path / "density.png").shape[:2] == (1080, 1920)


def test_a_stored_run_of_format_1_opens():
    result = pipeline.load(ROOT / "tests/stored/format-1")
    assert result.manifest["format_version"] == 1
    assert result.summary["bandwidth"].to_pylist() == [1]
    assert result.to_xarray().sel(x=0).item() == pytest.approx(0.22646662)


def test_loading_what_is_not_a_run(run, tmp_path):
    with pytest.raises(pipeline.DataError, match="No finished run"):
        pipeline.load(tmp_path)
    manifest = run({"x": [1, 2]}).path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(pipeline.DataError, match="Upgrade"):
        pipeline.load(tmp_path / "out")
