"""A running cluster whose workers die, pause, come late or are set up wrongly."""

import contextlib
import os
import signal
import threading

import psutil
import pytest
from certificates import tls_environment
from distributed import Client, LocalCluster
from processes import COMMAND, background, command, dask_scheduler, dask_worker, saved, wait_for

import pipeline
from pipeline.config import load_config
from pipeline.engine import scanner, tiles
from pipeline.errors import TransientError
from pipeline.job import run_job
from pipeline.kde.summary.reductions import quantiles
from pipeline.progress import Progress

STAGES = [
    *("Reading footers", "Listing groups", "Reading rows", "Measuring the spread"),
    *("Finding quantiles", "Sorting rows by tile", "Finishing tiles"),
]
LARGE = {"lon": "lon", "lat": "lat", "bounds": [[-20, 20], [-20, 20]], "size": 4200}


@pytest.fixture(scope="module")
def scheduler():
    with dask_scheduler() as address:
        yield address


@pytest.fixture
def hire(scheduler):
    """Starts a worker, and waits until the scheduler has it."""
    with Client(scheduler, set_as_default=False) as client, contextlib.ExitStack() as workers:
        wait_for(lambda: not client.nthreads())

        def hire(*arguments, wait=True, **options):
            known = set(client.nthreads())
            worker = workers.enter_context(dask_worker(scheduler, *arguments, **options))
            wait_for(lambda: not wait or set(client.nthreads()) - known)
            return worker

        yield hire


@pytest.fixture
def job(configure, rng, monkeypatch):
    """A tiled map of two groups under a rule, in many tasks."""
    monkeypatch.setattr(scanner, "_LEAST_ROWS", 1000)
    monkeypatch.setattr(tiles, "CELLS_PER_TASK", 1)
    monkeypatch.setattr(quantiles, "KEPT_VALUES", 8000)
    monkeypatch.setattr(quantiles, "_LEAST_DRAWS", 100)
    data = {
        "lon": rng.normal(0, 1, 16_000),
        "lat": rng.normal(0, 1, 16_000),
        "g": rng.integers(2, size=16_000),
    }
    return configure(data, files=8, adjust=0.1, formats=["parquet", "zarr"], **LARGE)


class Meddling(Progress):
    """Calls back as each step's first task ends."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle, self.met = meddle, []

    @contextlib.contextmanager
    def step(self, label, total):
        def advance():
            if label in STAGES and label not in self.met:
                self.met.append(label)
                self.meddle(label)

        yield advance


def on_cluster(job, address, meddle, **cluster):
    progress = Meddling(meddle)
    result = run_job(load_config(job | {"cluster": {"address": address, **cluster}}), progress)
    assert progress.met == STAGES and result.damaged() == []
    assert set(result.place.files()) == {*result.manifest["checksums"], "manifest.json"}
    return result.manifest["checksums"]


def test_a_worker_killed_in_each_stage_and_others_joining_late(job, scheduler, hire):
    workers = [hire(wait=False), hire()]

    def kill_the_oldest(_):
        workers.pop(0).kill()
        workers.append(hire(wait=False))

    assert on_cluster(job, scheduler, kill_the_oldest) == pipeline.run(job).manifest["checksums"]


def test_a_paused_worker(job, scheduler, hire):
    paused, _ = hire(), hire()

    def pause(label):
        if label in STAGES[-2:]:
            paused.suspend()
            threading.Timer(1.5, paused.resume).start()

    assert on_cluster(job, scheduler, pause) == pipeline.run(job).manifest["checksums"]


def test_a_worker_that_stays_paused_for_memory_is_a_clear_failure(run, scheduler, hire):
    hire("--memory-limit", "30MB")
    with pytest.raises(TransientError, match="paused for 2 s, for want of memory"):
        run({"x": [1, 2, 4]}, address=scheduler, timeout=2)


def test_an_adaptive_cluster_is_given_a_reason_to_scale_up(run):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        result = run({"x": [1, 2, 4]}, address=cluster.scheduler_address, timeout=20)
    assert result.manifest["rows"]["used"] == 3


@pytest.mark.parametrize("cluster", [{}, {"workers": 1}], ids=str)
def test_ctrl_c_does_not_wait_for_a_long_sum(configure, rng, tmp_path, cluster):
    options = {"bandwidth": 9, "tolerance": 0, "bounds": [[-3, 3]] * 2, "kernel": "exponential"}
    before = pipeline.run(configure({"x": [1], "y": [2]}, size=4, **options))
    data = dict(zip("xy", rng.normal(size=(2, 100_000)), strict=True))
    job = saved(configure(data, size=2000, **options, **cluster), tmp_path)
    with background(
        [*COMMAND, job], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:

        def summing():
            family = [process, *process.children(recursive=True)]
            return max(member.cpu_times().user for member in family) > 6 and family

        family = wait_for(summing)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130  # The sum itself would take many minutes.
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(family, 5)[1])
    assert pipeline.load(tmp_path / "out").path == before.path and before.damaged() == []
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"latest", "latest.json", "runs"}


def test_losing_every_worker_is_a_clear_failure_and_the_previous_run_stands(
    job, scheduler, hire, tmp_path
):
    before, worker = pipeline.run(job), hire()
    with pytest.raises(TransientError, match="no workers"):
        on_cluster(job, scheduler, lambda label: label == STAGES[-1] and worker.kill(), timeout=1)
    assert pipeline.load(tmp_path / "out").path == before.path
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"latest", "latest.json", "runs"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_leaves_no_process_and_no_files(configure, rng, tmp_path, number):
    data = {"lon": rng.normal(0, 9, 2000), "lat": rng.normal(0, 9, 2000)}
    before = pipeline.run(configure(data, size=4))
    job = saved(configure(data, workers=2, **LARGE | {"size": 20_000}), tmp_path)
    # A shell may have started the tests with interrupts ignored.
    with background(
        [*COMMAND, job], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_for(lambda: list((tmp_path / "out").glob(".staging-*/run/density.parquet/*")))
        children = process.children(recursive=True)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert all(
        child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 10)[1]
    )
    assert pipeline.load(tmp_path / "out").path == before.path
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"latest", "latest.json", "runs"}


@pytest.mark.parametrize(
    ("preload", "words"),
    [
        ("import sys; sys.modules['pipeline'] = None", "worker at .* cannot import kde-pipeline"),
        ("import pipeline; pipeline.__version__ = '0.0.1'", r"worker at .* has version 0\.0\.1"),
    ],
)
def test_a_worker_without_this_version(run, scheduler, hire, preload, words):
    hire("--preload", preload)
    with pytest.raises(pipeline.ConfigError, match=words):
        run({"x": [1, 2, 4]}, address=scheduler)


def test_a_worker_that_cannot_see_the_input_or_the_output(
    configure, write, scheduler, hire, tmp_path, monkeypatch
):
    """The same path leads somewhere else for a process with another working directory."""
    folder = write({"lon": [1, 2], "lat": [1, 3]})
    hire(cwd=folder)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pipeline.DataError, match="cannot see the input"):
        pipeline.run(configure(f"/proc/self/cwd/{folder.name}", address=scheduler, **LARGE))
    config = configure(folder, address=scheduler, **LARGE)
    config["output"]["path"] = "/proc/self/cwd/out"
    with pytest.raises(pipeline.ConfigError, match="cannot see the output"):
        pipeline.run(config)


def test_separate_processes_with_tls_on_object_storage(job, bucket, tmp_path):
    for path in (tmp_path / "input0").iterdir():
        (bucket / "in" / path.name).write(path.read_bytes())
    assert command(saved(job, tmp_path)).returncode == 0
    job["input"]["path"], job["output"]["path"] = str(bucket / "in"), str(bucket / "out")
    env = os.environ | tls_environment(tmp_path)
    with (
        dask_scheduler("tls", env=env) as address,
        dask_worker(address, env=env),
        dask_worker(address, env=env),
    ):
        path = saved(job | {"cluster": {"address": address, "timeout": 20}}, tmp_path)
        refused, done = command(path), command(path, env=env)
    assert refused.returncode == 2 and "distributed.comm.tls" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert done.returncode == 0, done.stderr
    there = pipeline.load(str(bucket / "out"))
    assert there.manifest["checksums"] == pipeline.load(tmp_path / "out").manifest["checksums"]
    assert there.damaged() == [] and not any(
        name.startswith(".") for name in (bucket / "out").files()
    )
