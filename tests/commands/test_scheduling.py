"""What a scheduler relies on: variables, JSON, empty nights, and secrets that stay secret."""

import json
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from processes import command, saved

import pipeline
from pipeline.cli import main

SECRET = "c0rrect-h0rse"


@pytest.fixture
def job(lake, tmp_path):
    lake({"prod/a.parquet": {"x": [1.0, 2, 4, 8], "tenant": [SECRET] * 3 + ["other"]}})

    def job(source="", rest="", output="out"):
        (path := tmp_path / "job.yaml").write_text(
            f"input: {{path: lake/${{STAGE:-prod}}, columns: x, {source}}}\n"
            f"output: {{path: {output}, formats: [parquet, report]}}\n{rest}"
        )
        return str(path)

    return job


def test_variables_are_filled_in(job, monkeypatch, tmp_path):
    monkeypatch.setenv("WIDTH", "0.25")
    monkeypatch.setenv("TEAM", "a: b, #c")
    result = pipeline.run(job(rest="estimate: {bandwidth: ${WIDTH}}", output="out/${TEAM}/$${X}"))
    assert result.summary["bandwidth"].to_pylist() == [0.25]
    assert result.path.parents[1] == tmp_path / "out" / "a: b, #c" / "${X}"
    assert main(["verify", str(result.path)]) == 0


@pytest.mark.parametrize(
    ("output", "message"),
    [("out/${UNSET_4711}", "UNSET_4711 is not set"), ("out/${DB_PASSWORD}", "like a secret")],
)
def test_a_variable_that_cannot_be_used_is_named(job, monkeypatch, output, message):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    with pytest.raises(pipeline.ConfigError, match=message):
        pipeline.run(job(output=output))


def test_a_secret_reaches_no_file_and_no_log(job, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TENANT", SECRET)
    path = job('filter: [[tenant, "==", "${TENANT}"]]', "incremental: true")
    assert main(["run", path]) == main(["verify", str(tmp_path / "out")]) == 0
    assert pipeline.load(tmp_path / "out").manifest["rows"]["used"] == 3
    assert main(["run", job('derive: {x: "x + ${TENANT}"}')]) == 2
    files = [file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert SECRET not in "".join(capsys.readouterr()) and SECRET.encode() not in b"".join(files)


def test_json_is_all_that_is_printed(configure, tmp_path):
    path = saved(configure({"x": [1.0, 2, 4]}, on_empty="skip"), tmp_path)
    first, again = command(path, "--json"), command(path, "--json")
    run = str(pipeline.load(tmp_path / "out").path)
    facts = {"path": run, "latest": True, "rows": 3, "warnings": [], "alerts": []}
    assert json.loads(first.stdout) == facts | {"status": "published"}
    assert json.loads(again.stdout) == facts | {"status": "unchanged"}
    assert all(re.match(r"\d{4}-\d\d-\d\d.\d\d:", line) for line in first.stderr.splitlines())
    empty = command(path, "--json", '--set=input.filter=[[x, ">", 9]]')
    assert empty.returncode == 0 and str(pipeline.load(tmp_path / "out").path) == run
    assert json.loads(empty.stdout) == facts | {
        "status": "empty",
        "path": None,
        "latest": False,
        "rows": 0,
    }


def test_only_a_lack_of_rows_is_skipped(run):
    assert run({"x": [np.nan]}, on_empty="skip") is None
    with pytest.raises(pipeline.DataError, match="No rows"):
        run({"x": [np.nan]})
    with pytest.raises(pipeline.DataError, match="'y' is not in"):
        run({"x": [1.0]}, columns="y", on_empty="skip")


def test_years_start_in_the_given_zone(run):
    times = ["2025-06-01T00:00:00Z", "2025-12-31T23:30:00Z", "2026-12-31T22:30:00Z"]
    time = {"column": "t", "bucket": "year", "timezone": "Europe/Paris"}
    summary = run({"x": [1.0, 2, 3], "t": times}, columns="x", time=time, bandwidth=1).summary
    starts = [datetime(year, 1, 1, tzinfo=ZoneInfo("Europe/Paris")) for year in (2025, 2026)]
    assert summary["period"].to_pylist() == starts and summary["rows"].to_pylist() == [1, 2]


@pytest.mark.parametrize("rows", [7, 600_000])
@pytest.mark.parametrize("job", [{}, {"incremental": True}, {"transform": "log"}, {"w": True}])
def test_quantiles_are_exact(run, rng, rows, job):
    x, keys, counts = rng.lognormal(size=rows), np.arange(rows) % 2, rng.integers(1, 4, rows)
    shares, columns = [0, 0.05, 0.95, 0.99, 0.999, 1], {"x": x, "g": keys}
    if "w" in job:
        job, columns["w"] = {"weight_kind": "count"}, counts
        x, keys = x.repeat(counts), keys.repeat(counts)
    found = run(columns, files=3, quantiles=shares, **job).summary["quantiles"].to_pylist()
    np.testing.assert_allclose(found, [np.quantile(x[keys == k], shares) for k in (0, 1)], 1e-12)
