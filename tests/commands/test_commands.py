"""`verify`, `plan`, `init` and `schema`."""

import hashlib
import json
import re
import subprocess
import sys
from datetime import date

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from checkout import ROOT
from processes import saved
from ruamel.yaml import YAML

import pipeline
from pipeline.cli import main
from pipeline.commands.forecast import forecast
from pipeline.config import load_config
from pipeline.config.json_schema import json_schema
from pipeline.kde.summation.flat import gaussian_lattice as flat_lattice

CONFIGS = ROOT / "configs"

JOBS = [
    {"columns": "x"},
    {"columns": "x", "bounds": [2.1, 9], "filter": [["d", ">", date(2026, 1, 2)], ["x", "<", 2]]},
    {"columns": "x", "transform": "boxcox", "group_by": "g", "adjust": [2, 1], "weight": "w"},
    {"columns": "x", "time": {"column": "d", "bucket": "day", "window": "2d"}, "incremental": True},
    {"columns": ["x", "lat"], "kernel": "quartic", "size": 30, "quantity": "intensity"},
    {"lon": "lon", "lat": "lat", "bandwidth": "90km"},
    {"lon": "lon", "lat": "lat", "bandwidth": "20km", "cell": 2},
    {"columns": "x", "method": "histogram"},
    {"columns": "x", "method": "knn", "size": 20},
]


@pytest.fixture
def table(write, rng):
    n = 3000
    columns = {
        "x": rng.lognormal(size=n),
        "lon": rng.normal(180, 3, n),
        "lat": rng.normal(50, 2, n),
    }
    columns |= {"w": rng.random(n), "g": rng.choice(np.array(["a", None]), n)}
    return write(columns | {"d": np.datetime64("2026-01-01") + np.arange(n) % 5}, files=2)


@pytest.mark.parametrize("options", JOBS, ids=str)
def test_verify_passes_a_good_run_and_finds_one_wrong_cell(run, table, options, capsys):
    result = run(table, as_of="2026-01-05", **options)
    assert main(["verify", str(result.path)]) == 0
    density, file = result.density, result.path / "density.parquet"
    values = density[-1].to_numpy().copy()
    values[len(values) * 2 // 3] += (0.5 if "bounds" in options else 0.01) * values.max()
    pq.write_table(density.set_column(len(density.schema) - 1, density.field(-1), [values]), file)
    assert main(["verify", str(result.path)]) == 3
    assert "density.parquet is missing, or not as it was written" in capsys.readouterr().err
    result.manifest["checksums"][file.name] = (
        f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"
    )
    (result.path / "manifest.json").write_text(json.dumps(result.manifest))
    assert main(["verify", str(result.path)]) == 3
    assert "the cell at" in capsys.readouterr().err


def test_verify_finds_a_method_that_is_wrong_every_time(run, write, rng, monkeypatch, capsys):
    contract = flat_lattice.contract
    monkeypatch.setattr(flat_lattice, "contract", lambda *arguments: 1.001 * contract(*arguments))
    assert main(["verify", str(run({"x": rng.normal(size=50_000)}).path)]) == 3
    assert "the cell at" in capsys.readouterr().err


def test_verify_names_changed_and_missing_inputs_and_allows_new_ones(run, table, tmp_path, capsys):
    run(table, columns="x")
    pq.write_table(pa.table({"x": [1.0]}), table / "new.parquet")
    assert main(["verify", str(tmp_path / "out")]) == 0
    assert "1 added since" in capsys.readouterr().out
    (table / "new.parquet").replace(table / "part-000.parquet")
    (table / "part-001.parquet").unlink()
    assert main(["verify", str(tmp_path / "out")]) == 3
    errors = capsys.readouterr().err
    assert "part-000.parquet has changed" in errors and "part-001.parquet is gone" in errors


@pytest.mark.parametrize("options", JOBS[2:], ids=str)
def test_plan_describes_a_job_and_writes_nothing(configure, table, options, tmp_path, capsys):
    job = saved(configure(table, **options), tmp_path)
    assert main(["plan", job, "--as-of", "2026-01-05"]) == 0
    lines = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert not (tmp_path / "out").exists()
    assert lines.keys() >= {"Files", "Rows", "Passes", "Method", "Memory", "Output size"}
    grid = pipeline.run(job, as_of="2026-01-05").manifest["grid"]
    assert lines["Grid"] == f"{' x '.join(map(str, grid['size']))} cells"


def test_plan_projects_a_large_job_from_a_pilot(configure, rng, tmp_path, capsys):
    job = saved(configure({"x": rng.normal(size=1_000_000)}), tmp_path)
    assert main(["plan", job]) == 0
    lines = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    result = pipeline.run(job)
    assert lines["Pilot"].startswith("131,072 rows") and lines["Rows"].startswith("1,000,000")
    assert float(lines["Bandwidth"]) == pytest.approx(
        result.summary["bandwidth"][0].as_py(), rel=0.02
    )
    assert int(lines["Passes"][0]) == result.manifest["method"]["scans"]


@pytest.mark.parametrize(
    ("files", "axes"),
    [
        (
            {"k=1/p.parquet": {"id": [1, 2, 3], "a: b\n#é": [1.0, 2, 4], "no": list("abc")}},
            ["a: b\n#é"],
        ),
        ({"p.csv": "A title\nName;Latitude;Longitude\na;1,5;2\nb;2,5;4\n"}, ["lon", "lat"]),
    ],
)
def test_init_prints_a_config_that_runs(lake, tmp_path, capsys, files, axes):
    assert main(["init", str(lake(files))]) == 0
    (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
    assert pipeline.run(tmp_path / "job.yaml").manifest["grid"]["axes"] == axes


def test_the_json_schema(configure, table, run):
    assert json.loads((CONFIGS / "schema.json").read_text()) == json_schema()
    validator = jsonschema.Draft202012Validator(json_schema())
    for path in CONFIGS.glob("*.yaml"):
        validator.validate(YAML(typ="safe").load(path))
    extras = {
        "columns": "x",
        "support": [[0, None]],
        "transform": {"boxcox": 1},
        "grid": False,
        "score": True,
    }
    for options in [*JOBS[2:], extras]:
        validator.validate(configure(table, **options))
    validator.validate(run(table, **JOBS[1]).manifest["config"])
    for wrong in ({"bandwith": 1}, {"kernel": "round"}, {"tolerance": "tight"}):
        assert not validator.is_valid(configure(table, columns="x") | {"estimate": wrong})


PEAK = """
import re, sys, pipeline
result = pipeline.run(sys.argv[1])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize(
    "options",
    [
        {
            "lon": "lon",
            "lat": "lat",
            "bandwidth": "20km",
            "bounds": [[0, 60], [0, 60]],
            "cell": 0.01,
        },
        {
            "lon": "lon",
            "lat": "lat",
            "bandwidth": "8km",
            "bounds": [[0, 60], [0, 60]],
            "cell": 0.02,
        },
        {"columns": "lon", "group_by": "g", "size": 1000},
        {"columns": ["lon", "lat"], "kernel": "exponential", "size": 1500, "value": "center"},
    ],
    ids=["tiled", "whole", "groups", "exponential"],
)
def test_a_job_stays_within_its_plan(configure, write, rng, tmp_path, options):
    n = 3_000_000
    folder = write(
        {
            "lon": rng.uniform(0, 60, n),
            "lat": rng.uniform(0, 30, n),
            "g": rng.integers(3000, size=n),
        },
        files=4,
    )
    job = saved(configure(folder, threads=2, formats=["parquet", "png"], **options), tmp_path)
    planned = forecast(load_config(job)).projection
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", PEAK, job]))
    written = sum(entry.size for entry in pipeline.load(tmp_path / "out").place.files().values())
    assert planned.memory / 4 < peak < planned.memory
    assert planned.output / 10 < written < planned.output


@pytest.mark.parametrize(
    ("content", "settings", "means"),
    [
        ("gbifID,decimalLatitude,decimalLongitude\n1,50,10\n2,52,12\n", [], [11, 51]),
        ("event-id,location-long,location-lat\n1,10,50\n2,12,52\n", [], [11, 51]),
        ('town,count\na,"1,137"\nb,863\n', [], [1000]),
        (
            "Titel\n\nort;höhe\nKöln;1,5\nJena;2,5\n".encode("latin-1"),
            ["input.csv.encoding=latin-1"],
            [2],
        ),
        ("a,b\n1,5\n2,7\n", ["input.columns=b", "estimate.bandwidth=2", "incremental=true"], [6]),
    ],
)
def test_init_gives_a_config_that_runs_as_it_is(lake, tmp_path, capsys, content, settings, means):
    overrides = [f"--set={setting}" for setting in (*settings, "output.statistics=true")]
    assert main(["init", str(lake({"a.csv": content})), *overrides]) == 0
    (tmp_path / "job.yaml").write_text(capsys.readouterr().out)
    assert pipeline.run(tmp_path / "job.yaml").summary["mean"].to_pylist() == pytest.approx(means)


def test_plan_gives_a_time_and_what_must_be_fetched(configure, write, bucket, rng):
    (path,) = write({"x": rng.normal(size=100_000), "unused": rng.normal(size=100_000)}).iterdir()
    (bucket / "a.parquet").write(path.read_bytes())
    planned = forecast(load_config(configure(str(bucket), columns="x")))
    assert planned.seconds > 0
    assert re.fullmatch(r"about [\d.]+ s on .* to fetch 1(\.\d+)? MB", planned.lines["Time"])
