"""Each byte of an input on S3 is fetched once, within a budget, and only of the listed version."""

import os
import tempfile
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from misbehaving import passed_on, serving

import pipeline
from pipeline.engine import scanner
from pipeline.kde.estimators.kde import KernelEstimator
from pipeline.sources import dataset, read_ahead
from pipeline.storage import spool

JOBS = {
    "plain": {},
    "groups": {"group_by": ["g"]},
    "filter": {"filter": [["g", "!=", 1]]},
    "cv": {"bandwidth": "cv"},
    "transform": {"transform": "boxcox"},
    "scores": {"score": {"keep": ["g"]}},
    "samples": {"sample": {"rows": 5}},
    "incremental": {"incremental": True, "group_by": ["g"]},
}


@pytest.fixture
def table(write, bucket, rng, monkeypatch):
    """Return a folder of several files and row groups, and the URL of its copy."""
    monkeypatch.setattr(dataset, "CACHED_BYTES", 0)
    monkeypatch.setattr(scanner, "_LEAST_ROWS", 20_000)
    columns = {"x": rng.lognormal(size=120_000), "g": rng.integers(3, size=120_000)}
    folder = write(columns | {"unused": rng.random(120_000)}, files=3, row_group_size=20_000)
    for path in folder.iterdir():
        (bucket / "in" / path.name).write(path.read_bytes())
    return folder, str(bucket / "in")


@pytest.fixture
def fetched(table, s3_endpoint, monkeypatch):
    """Return the ranges that are asked of each object from now on, or None for a HEAD."""
    ranges = defaultdict(list)

    def answer(request):
        if request.path.endswith(".parquet"):
            asked = request.headers.get("Range", "").removeprefix("bytes=")
            ranges[request.path].append(tuple(map(int, asked.split("-"))) if asked else None)
        return passed_on(request, s3_endpoint)

    with serving(answer) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        yield ranges


def times_fetched(ranges):
    """Return how often the most fetched byte was."""
    changes = sorted(change for a, b in ranges for change in ((a, 1), (b + 1, -1)))
    return np.cumsum([step for _, step in changes]).max()


@pytest.mark.parametrize("job", JOBS)
def test_each_byte_is_fetched_once_and_the_result_is_a_disks(run, table, fetched, job):
    remote, local = (run(path, columns="x", **JOBS[job]) for path in table[::-1])
    assert len(fetched) == 3
    for ranges in fetched.values():
        assert len(ranges) == 3  # The footer, and each row group's columns together.
        assert times_fetched(ranges) == 1
        assert sum(b - a for a, b in ranges) < 0.7 * next(table[0].iterdir()).stat().st_size
    assert remote.density == local.density and remote.summary == local.summary


def test_workers_keep_what_they_fetched_and_share_it_with_the_caller(run, table, fetched):
    options = {"columns": "x", "group_by": ["g"], "score": {}}
    remote = run(table[1], workers=1, **options)
    assert [times_fetched(ranges) for ranges in fetched.values()] == [1, 1, 1]
    assert remote.scores == run(table[0], **options).scores


@pytest.mark.parametrize("disk", [0, 1 << 30])
def test_past_the_memory_comes_the_disk_and_then_the_store_again(
    run, table, fetched, monkeypatch, tmp_path, disk
):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(spool, "DISK_BYTES", disk)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    os.mkdir(tempfile.tempdir)
    fit, left = KernelEstimator.fit, []
    monkeypatch.setattr(
        KernelEstimator,
        "fit",
        lambda *given: left.extend(os.listdir(tempfile.tempdir)) or fit(*given),
    )
    remote, local = (run(path, columns="x", group_by=["g"]) for path in table[::-1])
    assert remote.density == local.density
    assert (max(map(times_fetched, fetched.values())) == 1) == bool(disk)
    assert left == []  # The file has no name, so a crash could not leave it behind.


def test_a_column_chunk_too_long_for_one_request_is_streamed(run, table, monkeypatch):
    monkeypatch.setattr(read_ahead, "LONGEST_REQUEST", 1000)
    assert run(table[1], columns="x").density == run(table[0], columns="x").density


@pytest.mark.parametrize("rows", [2, 90_000])
@pytest.mark.parametrize("kept", [True, False])
def test_a_replaced_object_is_never_mixed_in(run, table, bucket, monkeypatch, kept, rows):
    options, fit = {"columns": "x", "kernel": "quartic"}, KernelEstimator.fit
    expected = run(table[0], **options).density

    def replace_and_fit(*given):
        pq.write_table(
            pa.table({"x": np.arange(rows, dtype=float)}), sink := pa.BufferOutputStream()
        )
        (bucket / "in/part-001.parquet").write(sink.getvalue().to_pybytes())
        return fit(*given)

    monkeypatch.setattr(KernelEstimator, "fit", replace_and_fit)
    if kept:
        assert run(table[1], **options).density == expected
        return
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "DISK_BYTES", 0)
    with pytest.raises(pipeline.DataError, match="changed during the run"):
        run(table[1], **options)


@dataclass(frozen=True)
class Counted:
    content: bytes
    asked: Counter = field(default_factory=Counter, compare=False)
    failures: list = field(default_factory=list, compare=False)

    def fetch(self, start, end):
        if self.failures:
            raise self.failures.pop()
        self.asked.update(range(start, end))
        return self.content[start:end]


def test_random_reads_from_many_threads(rng, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(spool, "BYTES_IN_FLIGHT", 300)
    source, kept, wrong = Counted(rng.bytes(5000)), spool.spool_of("random"), []

    def read(starts):
        for start in starts.tolist():
            end = start + 1 + start % 400
            if kept.read(source, start, end) != source.content[start:end]:
                wrong.append(start)

    threads = [threading.Thread(target=read, args=[s]) for s in rng.integers(4500, size=(4, 100))]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    kept.clear()
    assert wrong == [] and set(source.asked.values()) == {1}


def test_a_failed_fetch_is_made_again():
    source, kept = Counted(b"abc", failures=[OSError("down")]), spool.spool_of("failing")
    with pytest.raises(OSError, match="down"):
        kept.read(source, 0, 3)
    assert kept.read(source, 0, 3) == b"abc"
    kept.clear()


def test_a_worker_lets_go_once_the_caller_has_gone_quiet(monkeypatch):
    monkeypatch.setattr(spool, "IDLE_SECONDS", 0.3)
    source = Counted(b"abc")
    spool.spool_of("abandoned").read(source, 0, 3)
    assert spool.spool_of("abandoned").peek(source, 0, 3) == b"abc"
    deadline = time.monotonic() + 30
    while "abandoned" in spool._SPOOLS and time.monotonic() < deadline:
        time.sleep(0.05)
    assert spool.spool_of("abandoned").peek(source, 0, 3) is None


def test_a_role_that_may_not_list_can_still_read_one_file(run, table, s3_endpoint, monkeypatch):
    def answer(request):
        if "list-type" in request.path:
            return 403, {}, b"<Error><Code>AccessDenied</Code><Message>Denied</Message></Error>"
        return passed_on(request, s3_endpoint)

    with serving(answer) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        assert run(f"{table[1]}/part-000.parquet", columns="x").manifest["rows"]["used"] == 40_000
        with pytest.raises(pipeline.DataError, match="Cannot list"):
            run(table[1], columns="x")
