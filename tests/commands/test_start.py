"""A new process starts quickly, and compiles nothing that `warm` has."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from processes import command, saved

import pipeline
from pipeline import progress
from pipeline.kde.compiled.cache import portable_targets


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_warmed_install_compiles_nothing_and_other_loops_go_to_the_users_cache(
    configure, rng, tmp_path
):
    package = shutil.copytree(
        Path(pipeline.__file__).parent,
        tmp_path / "image/pipeline",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    env = os.environ | {"XDG_CACHE_HOME": str(cache := tmp_path / "cache")}
    env.pop("NUMBA_CACHE_DIR", None)
    if targets := portable_targets():  # One level is enough. The runs below are for this model.
        level = dict(zip(("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"), targets[-1], strict=True))
    config = configure({"x": rng.lognormal(size=700_000).round(2)})
    absent = config | {"input": config["input"] | {"path": "s3://not-there/yet"}}
    warm = "-m", "pipeline", "warm", saved(absent, tmp_path)
    assert str(package) in python(*warm, cwd=package.parent, env=env | (level if targets else {}))

    def compiled(folder):
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*.nbc")}

    warmed, job = compiled(package), saved(config, tmp_path)
    assert command(job, cwd=package.parent, env=env).returncode == 0
    assert compiled(package) == warmed and not compiled(cache)

    # A file in the place of the folder stops even root from writing there.
    shutil.rmtree(package / "kde/compiled/__pycache__")
    (package / "kde/compiled/__pycache__").touch()
    job, states = saved(configure({"x": [1, 2, 4]}, method="histogram"), tmp_path), []
    for _ in range(2):
        assert command(job, "--force", cwd=package.parent, env=env).returncode == 0
        states.append(compiled(cache))
    assert states[0] and states[0] == states[1]


def test_a_run_loads_only_what_it_needs_and_leaves_the_process_as_it_was(configure, tmp_path):
    config = configure({"x": [1.0, 2.0, 4.0]})
    pipeline.run(config)  # So that the other process has nothing to compile.
    script = """if True:
        import gc, sys, pipeline
        before = gc.get_threshold()
        result = pipeline.run(sys.argv[1], force=True)
        print([name for name in ("pandas", "scipy.fft", "distributed") if name in sys.modules])
        import pandas, pyarrow
        assert gc.get_threshold() == before
        assert pyarrow.array(pandas.Series([1.0, None])).null_count == 1
        assert result.summary.to_pandas()["rows"].tolist() == [3]
    """
    assert python("-c", script, saved(config, tmp_path)).strip() == "[]"


@pytest.mark.parametrize(
    ("in_step", "line"), [(False, "Waiting: under way"), (True, "Adding: 1 of 2")]
)
def test_a_long_stage_is_never_silent(monkeypatch, in_step, line):
    monkeypatch.setattr(progress, "_HEARTBEAT_SECONDS", 0.01)
    heard = threading.Event()
    reporter = progress.Progress(lambda text: text.startswith(line) and heard.set())
    with reporter.stage("Waiting"):
        if in_step:
            with reporter.step("Adding", 2) as advance:
                advance()
                assert heard.wait(30)
        assert heard.wait(30)
