"""The command, as a user runs it."""

import contextlib
import os
import pty
import subprocess
import sys

import psutil
import pytest
from checkout import ROOT
from processes import COMMAND, background, command, saved, wait_for

import pipeline
from pipeline.cli import main

CONFIGS = ROOT / "configs"


def test_the_world_example(tmp_path):
    done = command(CONFIGS / "world_cities.yaml", "--set", "output.path=out", cwd=tmp_path)
    result = pipeline.load(tmp_path / "out")
    assert done.returncode == 0
    for text in (
        "34,003 used, 3 dropped",
        "30 km (auto",
        "100.00%",
        str(result.path),
        "density.png",
    ):
        assert text in done.stdout
    assert "Reading rows: done" in done.stderr and "\x1b" not in done.stderr
    people = result.to_xarray()
    assert people.sel(lon=139.7, lat=35.7, method="nearest") > 500  # Tokyo
    assert people.sel(lon=-130, lat=-40, method="nearest") == 0  # The South Pacific


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_runs(path, tmp_path):
    assert main(["run", str(path), f"--set=output.path={tmp_path}"]) == 0
    manifest = pipeline.load(tmp_path).manifest
    assert not manifest["warnings"] and "report.html" in manifest["checksums"]


def test_the_flights_example(tmp_path):
    assert main(["run", str(CONFIGS / "flight_delays.yaml"), f"--set=output.path={tmp_path}"]) == 0
    assert pipeline.load(tmp_path).summary["carrier"].to_pylist() == [
        "AA",
        "B6",
        "DL",
        "EV",
        "MQ",
        "UA",
    ]


@pytest.mark.parametrize(
    ("overrides", "status", "message"),
    [
        (["estimate.bandwith=1"], 2, "Did you mean 'bandwidth'"),
        (["grid.size=1e10"], 2, "the limit is"),
        (["input.columns=[z]"], 3, "Its columns are: x, same, far, empty"),
        (["input.path=job.yaml"], 3, "job.yaml: it is truncated, damaged or not Parquet"),
        (["input.columns=[empty]"], 3, "No rows are left"),
        (["input.columns=[same]"], 3, "'same' is constant"),
        (["input.columns=", "input.lon=x", "input.lat=far"], 3, "swapped"),
    ],
)
def test_bad_input_has_its_status_and_leaves_the_previous_run(
    configure, tmp_path, capsys, monkeypatch, overrides, status, message
):
    monkeypatch.chdir(tmp_path)
    data = {"x": [1, 2], "same": [3, 3], "far": [10, 151.2], "empty": [None, None]}
    job = saved(configure(data, columns=["x"]), tmp_path)
    assert main(["run", job]) == 0

    def snapshot():
        return {
            path: path.is_file() and path.read_bytes() for path in (tmp_path / "out").rglob("*")
        }

    before = snapshot()
    assert main(["run", job, *(f"--set={override}" for override in overrides)]) == status
    assert message in capsys.readouterr().err
    assert snapshot() == before


def test_a_terminal_gets_a_progress_bar(configure, tmp_path):
    ours, theirs = pty.openpty()
    job = saved(configure({"x": [1, 2, 4]}), tmp_path)
    with subprocess.Popen(
        [*COMMAND, job], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # Linux signals the end with an error.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert "━".encode() in screen and b"3 used" in screen and b"done in" not in screen


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("pipeline.cli.main(['run', 'missing.yaml'])", "numpy dask prefect"),
        ("pipeline.cli.main(['run', 'job.yaml'])", "prefect matplotlib distributed"),
    ],
)
def test_heavy_libraries_load_only_when_needed(configure, tmp_path, code, absent):
    saved(configure({"x": [1, 2, 4]}), tmp_path)
    script = f"import sys, pipeline.cli; {code}; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert not set(absent.split()) & set(done.stdout.split())


def test_sigterm_ends_a_run_and_its_children_even_if_the_exit_hangs():
    script = """if True:
        import subprocess, time
        from pipeline import cli
        def stuck(_):
            try:
                subprocess.Popen(["sleep", "100"])
                time.sleep(100)
            finally:
                time.sleep(100)
        cli.SECONDS_TO_STOP, cli._schema = 1, stuck
        cli.main(["schema"])
    """
    with background([sys.executable, "-c", script]) as process:
        children = wait_for(process.children)
        process.terminate()
        assert process.wait(20) == 143
    assert not [c for c in psutil.wait_procs(children, timeout=5)[1] if c.status() != "zombie"]


def test_a_failure_that_no_check_foresaw_is_one_line(monkeypatch, capsys):
    monkeypatch.delenv("KDE_PIPELINE_DEBUG")
    monkeypatch.setattr("pipeline.config.json_schema.json_schema", lambda: 1 / 0)
    assert main(["schema"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: Unexpected ZeroDivisionError at test_cli.py:")
