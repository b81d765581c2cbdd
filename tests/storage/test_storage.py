"""Object storage for input and output, and runs that survive whatever happens to another."""

import errno
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import numpy as np
import pytest
import stores
from crashes import killed_at_every_step
from processes import command, saved

import pipeline
from pipeline.cli import main
from pipeline.errors import TransientError
from pipeline.outputs.runs import publishing
from pipeline.outputs.text.closing import closing_summary
from pipeline.storage import place_at, remote


def upload(folder, place):
    for path in folder.rglob("*"):
        if path.is_file():
            (place / str(path.relative_to(folder))).write(path.read_bytes())
    return str(place)


def count_runs(output):
    """SeaweedFS goes on listing an emptied prefix for a while."""
    runs = output / "runs"
    return len({name.split("/")[0] for name in runs.files()} if output.remote else runs.names())


def whole(output):
    """The latest run, checked against its manifest and against `latest/`."""
    result = pipeline.load(str(output))
    assert result.damaged() == []
    assert (output / "latest/density.parquet").read() == (result.place / "density.parquet").read()
    return result


@pytest.fixture
def job(configure, output, write):
    folder = write({"x": np.arange(10.0), "t": [datetime(2026, 1, day) for day in range(1, 11)]})

    def job(**options):
        config = configure(folder, columns="x", **options)
        config["output"]["path"] = str(output)
        return config

    return job


def test_a_lake_on_s3_gives_the_same_bytes(run, lake, bucket, rng):
    files = {
        f"k={k}/part{end}": {"x": rng.normal(size=200_000)}
        for k, end in enumerate(["", ".parquet"])
    }
    folder = lake(
        files | {"_SUCCESS": b"", "_temporary/0/p.parquet": b"", "k=1/p.parquet.tmp": b""}
    )
    url, options = upload(folder, bucket / "la[k]e"), {"columns": "x", "group_by": "k"}
    assert run(url, **options).density == run(folder, **options).density
    url = upload(folder, bucket / "lake")
    for path, files in [
        (f"{url}/k=*", 2),
        (f"{url}/**/*.parquet", 1),
        (f"{url}/k=0/part", 1),
        (f"{url}/", 2),
    ]:
        assert run(path, **options).manifest["files_read"] == files
    (bucket / "t.csv").write(b"x;y\n1,5;2\n2,5;3\n")
    assert run(str(bucket / "*.csv"), columns="x").summary["mean"].to_pylist() == [2]


@pytest.mark.parametrize("path", ["t", "t/data", "t/data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_table_formats_are_refused_on_s3(run, lake, bucket, path, marker, kind):
    upload(lake({"data/p.parquet": {"x": [1.0, 2.0]}, marker: b"{}"}), bucket / "t")
    with pytest.raises(pipeline.DataError, match=kind):
        run(str(bucket / path), columns="x")


def test_an_incremental_job_whose_output_is_inside_its_input(configure, lake, bucket, rng):
    config = configure(str(bucket), columns="x", incremental=True)
    config["output"]["path"] = str(bucket / "out")
    for k in range(3):
        upload(lake({"p.parquet": {"x": rng.normal(size=2000)}}), bucket / f"day={k}")
        manifest = pipeline.run(config).manifest
        assert (manifest["rows"]["read"], manifest["warnings"]) == (2000 * (k + 1), [])
    assert manifest["files_read"] == 1
    assert main(["verify", str(bucket / "out")]) == 0


def test_secrets_are_used_and_not_kept(configure, lake, bucket, s3_endpoint, tmp_path):
    config = configure(upload(lake({"p.parquet": {"x": [1.0, 2.0]}}), bucket / "in"), columns="x")
    options = {
        "key": stores.KEY,
        "secret": stores.SECRET,
        "client_kwargs": {"endpoint_url": s3_endpoint},
    }
    config["input"]["storage_options"] = config["output"]["storage_options"] = options
    config["output"]["path"] = str(bucket / "out")
    keys = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
    done = command(
        saved(config, tmp_path), env={k: v for k, v in os.environ.items() if k not in keys}
    )
    assert done.returncode == 0
    stored = b"".join((bucket / "out" / name).read() for name in (bucket / "out").files())
    assert stores.SECRET not in done.stdout + done.stderr + stored.decode("latin-1")
    assert s3_endpoint.encode() in stored


def test_missing_buckets_and_stalled_servers(run, configure, bucket, monkeypatch):
    with pytest.raises(pipeline.DataError, match=r"No Parquet or CSV|does not exist"):
        run("s3://no-such-bucket/x", columns="x")
    with pytest.raises(pipeline.ConfigError, match="Check the scheme"):
        run("nowhere://bucket/x", columns="x")
    monkeypatch.setattr(remote, "READ_SECONDS", 0.05)
    monkeypatch.setattr(remote, "TRIES", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(TransientError, match="Cannot list s3://"):
            run(str(bucket), columns="x")


def test_an_unchanged_job_does_nothing_unless_forced_or_damaged(job, output):
    first = pipeline.run(job())
    again = pipeline.run(job())
    assert (first.reused, again.reused, again.path) == (False, True, first.path)
    forced = pipeline.run(job(), force=True)
    (forced.place / "density.parquet").write(b"damaged")
    paths = [first.path, forced.path, pipeline.run(job()).path, pipeline.run(job(adjust=2)).path]
    assert len({*paths, pipeline.run(job()).path}) == 5
    assert whole(output).manifest["config"]["estimate"]["adjust"] == 1


def test_a_late_run_for_an_older_window_is_not_the_latest(job, output):
    config = job(time={"column": "t", "window": "3d"}, keep_runs=2)
    newer = pipeline.run(config, as_of="2026-01-09")
    for day in (5, 6):
        late = pipeline.run(config, as_of=f"2026-01-0{day}")
        assert late.superseded and late.summary["max"].to_pylist() == [day - 2]
    assert pipeline.run(config, as_of="2026-01-06").reused
    assert whole(output).path == newer.path
    assert count_runs(output) == 2


def test_keep_runs_keeps_the_newest_windows_and_says_what_went(job, output):
    config = job(time={"column": "t", "window": "3d"}, keep_runs=3, bandwidth=1)
    runs = {day: pipeline.run(config, as_of=f"2026-01-0{day}") for day in (7, 8, 9, 2, 3)}
    assert [day for day, run in runs.items() if (run.place / "manifest.json").exists()] == [
        7,
        8,
        9,
        3,
    ]
    assert runs[3].deleted_runs == [runs[2].manifest["run_id"]] and not runs[2].deleted_runs
    assert runs[2].manifest["run_id"] in closing_summary(runs[3]).partition("Deleted")[2]


def test_a_run_made_before_its_as_of_outranks_no_other(job, output):
    config, ahead = job(time={"column": "t", "window": "90y"}), datetime.now() + timedelta(days=30)
    early = pipeline.run(config, as_of=ahead)
    assert whole(output).path == early.path and pipeline.run(config, as_of=ahead).reused
    nightly = pipeline.run(config, as_of="2026-01-09")
    assert whole(output).path == nightly.path
    early = pipeline.run(config, as_of=ahead, force=True)
    assert whole(output).path == nightly.path and "has not yet come" in closing_summary(early)


def test_a_mount_with_no_links_gets_copies(configure, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    linked = pipeline.run(configure({"x": [1, 2]}))
    monkeypatch.setattr(os, "symlink", refuse)
    for rows in ([1, 2, 3], [1, 2, 3, 4]):
        pipeline.run(configure({"x": rows}))
        assert whole(place_at(f"{tmp_path}/out")).manifest["rows"]["used"] == len(rows)
    assert linked.damaged() == []


def test_the_local_scheme_is_the_disk(configure, tmp_path):
    config = configure({"x": [1, 2]})
    config["output"]["path"] = f"local://{tmp_path}/out"
    assert pipeline.run(config).path == (tmp_path / "out/latest").resolve()


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("*/*.parquet", None),
        ("p*/*.parquet", 3),
        ("plain/**.parquet", 3),
        ("plain/**/*.parquet", 7),
        ("plain/**", 7),
        ("plain/[a]*", 1),
        ("pl?in/deep", 4),
        ("spark", 5),
        ("spark/*.parquet", 5),
        ("unmarked", None),
    ],
)
def test_globs_and_markers_mean_the_same_on_every_store(run, lake, output, tmp_path, path, rows):
    files = {
        "plain/a.parquet": 1,
        "plain/b.parquet": 2,
        "plain/deep/c.parquet": 4,
        "delta/d.parquet": 8,
    }
    # One write was overwritten, two were committed, and one never was. A task ran twice, too.
    files |= {f"spark/part-0-tid-{k}-x.parquet": 2**k for k in range(4)}
    files |= {"spark/part-1-tid-2-x.parquet": 16, "unmarked/a.parquet": 1}
    markers = {f"spark/_started_{k}": "" for k in range(4)} | {"unmarked/_started_7": ""}
    for k, removed in {0: [], 1: [], 2: ["part-0-tid-1-x.parquet"]}.items():
        commit = {"added": [f"part-0-tid-{k}-x.parquet"], "removed": removed}
        markers[f"spark/_committed_{k}"] = json.dumps(commit)
    tables = {name: {"x": np.arange(float(count))} for name, count in files.items()}
    folder = lake(tables | markers | {"delta/_delta_log/0.json": "{}"})
    root = upload(folder, output / "lake") if output.remote else folder
    if rows is None:
        with pytest.raises(pipeline.DataError, match=r"Delta Lake|_started_7 marks a write"):
            run(f"{root}/{path}", columns="x")
    else:
        assert run(f"{root}/{path}", columns="x", bandwidth=1).manifest["rows"]["used"] == rows


def test_keep_runs_deletes_only_what_runs_wrote(job, output):
    first, second = (pipeline.run(job(adjust=k, formats=["parquet", "png"])) for k in (1, 2))
    theirs = [output / "notes.txt", output / "runs/mine/a.txt", first.place / "mine.txt"]
    theirs.append(output / "runs/20200101T000000.000000Z-abcdef/manifest.json")
    for place in theirs:
        place.write(b"mine")
    last = pipeline.run(job(keep_runs=1))
    assert [place.read() for place in theirs] == [b"mine"] * 4
    assert list(first.place.files()) == ["mine.txt"] and not second.place.exists()
    assert whole(output).path == last.path


def test_runs_at_once_leave_the_newest_window(job, output):
    config = job(time={"column": "t", "window": "3d"}, keep_runs=1)
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(lambda day: pipeline.run(config, as_of=f"2026-01-0{day}"), [9, 4, 5, 8, 6, 7])
        )
    assert whole(output).as_of.startswith("2026-01-09")


def test_a_storage_error_leaves_the_previous_run_and_no_litter(job, output, monkeypatch):
    before, files = pipeline.run(job()), set(output.files())
    step = "_upload" if output.remote else "_finish"
    working = getattr(publishing.Draft, step)

    def failing(draft, *arguments):
        if output.remote:
            (draft._final / "density.parquet").write(b"PAR1")
        else:
            working(draft, *arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(publishing.Draft, step, failing)
    with pytest.raises(pipeline.PipelineError, match="No space left"):
        pipeline.run(job(adjust=2))
    assert (whole(output).path, set(output.files())) == (before.path, files)


def test_kill_9_at_every_step_of_publishing(job, output, tmp_path):
    config = job(keep_runs=2, incremental=not output.remote)
    for _ in range(2):
        pipeline.run(config, force=True)
    for _ in killed_at_every_step(config, tmp_path):
        assert pipeline.load(str(output)).damaged() == []
        assert pipeline.run(config).reused
        whole(output)
    assert set(output.names()) - {".cache"} == {"latest", "latest.json", "runs"}
    assert count_runs(output) == 2
