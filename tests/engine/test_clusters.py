"""Threads, worker processes and a running scheduler."""

import os

import psutil
import pytest
from processes import (
    COMMAND,
    background,
    command,
    dask_scheduler,
    dask_worker,
    free_port,
    listening,
    saved,
    wait_for,
)

import pipeline
from pipeline.engine import scanner
from pipeline.errors import TransientError


@pytest.fixture
def job(write, run, rng, monkeypatch):
    """Runs one job of many tasks with the given cluster settings, and returns its table's bytes."""
    monkeypatch.setattr(scanner, "_LEAST_ROWS", 1000)
    monkeypatch.setattr(scanner, "_ROWS_PER_NUMBER_HELD", [(0, 1)])
    rows = 200_000
    columns = {
        "lon": rng.normal(0, 9, rows),
        "lat": rng.normal(0, 9, rows),
        "w": rng.random(rows),
        "g": rng.integers(2, size=rows),
    }
    folder = write(columns, files=3, row_group_size=20_000)

    def job(**cluster):
        result = run(folder, lon="lon", lat="lat", weight="w", group_by="g", **cluster)
        return (result.path / "density.parquet").read_bytes()

    return job


def test_any_number_of_threads_gives_the_same_bytes(job):
    assert job(threads=1) == job(threads=5) == job()


def test_any_number_of_workers_gives_the_same_bytes_and_no_noise(job, capfd):
    assert job(workers=1) == job(workers=2) == job()
    assert "could lead to crashes" not in capfd.readouterr().err


def test_scores_and_samples_on_workers(write, run, rng):
    folder = write({"x": rng.normal(size=30_000), "y": rng.standard_cauchy(30_000)}, files=3)
    options = {"columns": ["x", "y"], "grid": False, "score": {"leave_one_out": True}, "sample": {}}
    here, there = run(folder, **options), run(folder, workers=2, **options)
    assert there.manifest["score"]["by_spline"] and there.manifest["score"]["by_exact_sums"]
    assert here.scores == there.scores and here.samples == there.samples


def test_local_workers_stay_on_loopback_and_end_with_the_run(configure, tmp_path):
    config = configure({"x": [1, 2, 4]}, workers=2)
    addresses, children = set(), set()
    with background([*COMMAND, saved(config, tmp_path)]) as process:

        def watch():
            addresses.update(listening(process))
            children.update(process.children(recursive=True))
            return process.poll() is not None

        wait_for(watch)
        assert process.returncode == 0
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    wait_for(
        lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children), 20
    )


def test_a_running_scheduler(job, run):
    with pytest.raises(TransientError, match="No Dask scheduler answered"):
        job(address=f"tcp://127.0.0.1:{free_port()}", timeout=0.3)
    with dask_scheduler() as address:
        with pytest.raises(TransientError, match="no workers"):
            job(address=address, timeout=1)
        with dask_worker(address):
            assert job(address=address) == job()
            with pytest.raises(pipeline.DataError, match="swapped"):
                run({"lon": [1.0], "lat": [151.2]}, address=address)


def test_a_process_that_compiles_gives_the_same_bytes_as_one_that_loads(configure, rng, tmp_path):
    data = {"lon": rng.normal(0, 1, 40_000), "lat": rng.normal(0, 1, 40_000), "g": [0, 1] * 20_000}
    job, checksums = saved(configure(data, files=4), tmp_path), []
    for _ in range(2):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
        assert command(job, "--force", env=env).returncode == 0
        checksums.append(pipeline.load(tmp_path / "out").manifest["checksums"])
    assert checksums[0] == checksums[1]
