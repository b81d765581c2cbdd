"""Reading configs, and what is said about bad ones."""

import contextlib
import itertools
from datetime import datetime

import pytest

from pipeline import ConfigError
from pipeline.cli import main
from pipeline.config import load_config
from pipeline.config.loading import without_secrets

TEXT = "input:\n  path: data\n  columns: [x]\nestimate:\n  tolerance: 1e-6\noutput:\n  path: out\n"
SPHERE = ["input.columns=", "input.lon=x", "input.lat=y"]


@pytest.fixture
def job(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.yaml").write_text(TEXT)
    return tmp_path / "jobs/job.yaml"


def test_paths_are_relative_to_the_file_or_to_the_working_directory(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config("jobs/job.yaml", ["output.path=elsewhere"])
    assert config.input.path == [str(tmp_path / "jobs/data")]
    assert config.output.path == str(tmp_path / "elsewhere")
    assert load_config(job, ["input={path: [a], columns: y}"]).input.path == [str(tmp_path / "a")]
    as_dict = {"input": {"path": "a", "columns": ["x"]}, "output": {"path": "b"}}
    assert load_config(as_dict).input.path == [str(tmp_path / "a")]


def test_a_resolved_config_loads_as_itself(job):
    config = load_config(job, [*SPHERE, "estimate.bandwidth=50 KM", "grid.cell=1"])
    assert load_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(job, encoding):
    clean = load_config(job)
    job.write_bytes((TEXT + "grid:\n").replace("\n", "\r\n").encode(encoding))
    assert load_config(job) == clean
    assert clean.estimate.tolerance == 1e-6


def test_a_job_with_no_grid_stays_so_when_resolved(job):
    config = load_config(job, ["grid=false", "score=true", "input.columns=[a, b, c, d]"])
    assert config.grid is None and load_config(config.model_dump(mode="json")) == config


def test_column_names_that_look_like_other_things(job):
    assert load_config(job, ["input.columns=[no, 2020]"]).input.columns == ["no", "2020"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["estimate.bandwith=1"], "unknown key 'bandwith'. Did you mean 'bandwidth'"),
        (["bandwidth=1"], "belongs under 'estimate'"),
        (["estimate.bandwidth=silvermann"], "Did you mean 'silverman'"),
        (["estimate.bandwidth=0"], "positive"),
        (["estimate.bandwidth=.nan"], "positive"),
        (["estimate.bandwidth=true"], "expected a rule"),
        (["estimate.bandwidth=[1, 2]"], "2 values for 1 column"),
        (["estimate.bandwidth=5km"], "needs input.lon"),
        (["estimate.tolerance=0.5"], "0 .exact. to 1e-2"),
        (["input.lon=a"], "either `columns`, or both"),
        (["input.columns=[a, b, c, d]"], "at most 3 columns"),
        (["input.group_by=x"], "named twice"),
        (["input.group_by=rows"], "output.rename"),
        (["input.columns=density"], "output.rename"),
        (["output.path="], "output.path is required"),
        (["output.formats=[gif]"], "'gif'"),
        (["grid.bounds=[5, 1]"], "low to high"),
        (["grid.bounds=[[0, 1], [0, 1]]"], "one .low, high. pair"),
        (["grid.size=0"], "grid.size = 0"),
        (["grid.size=4", "grid.cell=1"], "not both"),
        (["cluster.address=tcp://127.0.0.1:1", "cluster.workers=2"], "leave out"),
        ([*SPHERE, "estimate.bandwidth=50"], "bare number"),
        ([*SPHERE, "grid.bounds=[[-90, 90], [-180, 180]]"], "west, east"),
        ([*SPHERE, "input.group_by=lat"], "collide"),
        (["grid=false"], "nothing to do"),
        (["score={path: a, leave_one_out: true}"], "own rows"),
        (["score.keep=log_density"], "output.rename"),
        (["estimate"], "section.key=VALUE"),
        (["estimate.adjust=["], "not valid YAML"),
    ],
)
def test_mistakes_are_named(job, overrides, message):
    with pytest.raises(ConfigError, match=message):
        load_config(job, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "output:\n  path: b\n", "line 8.*duplicate"),
        ("", "mapping"),
        ("a: !!python/name:os.system\n", "not valid YAML"),
    ],
)
def test_bad_files_are_named(job, text, message):
    job.write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(job)


@pytest.mark.parametrize(
    "override",
    [
        "input.path=s3://me:hunter2@bucket/x",
        "cluster.address=tcp://me:hunter2@127.0.0.1:1",
        "input.storage_options=[secret, hunter2]",
        "input.storage_option={secret: hunter2}",
        "output.path=https://host/x?token=hunter2",
    ],
)
def test_errors_do_not_repeat_secrets(job, override):
    with pytest.raises(ConfigError) as caught:
        load_config(job, [override])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "simplecache::http://127.0.0.1:8000/a.parquet?token=SECRET",
        " http://127.0.0.1:8000/a.parquet?token=SECRET",
        "HTTPS://127.0.0.1/a.parquet?SECRET",
        "zip://a.csv::https://SECRET@127.0.0.1/a.zip",
        "s3://lake/a.parquet?X-Amz-Signature=SECRET",
        "127.0.0.1:8000/a.parquet?token=SECRET",
        "sftp://me:SECRET@127.0.0.1/a.parquet",
    ],
)
def test_a_url_with_a_secret_is_refused_however_it_is_written(url, capsys):
    for section in ("input", "score", "output"):
        config = {"input": {"path": "a", "columns": "x"}, "score": {}, "output": {"path": "b"}}
        config[section]["path"] = url
        with pytest.raises(ConfigError, match="credentials") as raised:
            load_config(config)
        assert "SECRET" not in f"{raised.value} {without_secrets(config)}"
    assert main(["init", url]) == main(["verify", url]) == main(["run", url]) == 2
    assert "SECRET" not in capsys.readouterr().err


def test_a_cron_is_read_as_prefect_reads_it_or_is_refused():
    from cronsim import CronSim
    from prefect._vendor.croniter import croniter

    def accepted(cron):
        job = {"input": {"path": "a", "columns": "x"}, "output": {"path": "b"}}
        with contextlib.suppress(ConfigError):
            return bool(load_config(job | {"schedule": {"cron": cron}}))
        return False

    assert not any(map(accepted, ["0 0 3 * * *", "@daily", "0 3 30 2 1", "H 3 * * *"]))
    days = ["*", "1", "*/2", "1-7", "L", "LW", "1,15", "31", "2/5"]
    weekdays = ["*", "0", "7", "MON-FRI", "5L", "1#2", "*/2", "6-7", "1/2", "1-5/2", "1,5#2"]
    crons = [f"5/20 3 {day} * {weekday}" for day in days for weekday in weekdays]
    crons = list(filter(accepted, crons))
    assert len(crons) > 40
    for cron in crons:
        theirs, start = croniter(cron, datetime(2027, 1, 1), day_or=True), datetime(2027, 1, 1)
        for moment in itertools.islice(CronSim(cron, start), 60):
            assert theirs.get_next(datetime) == moment, cron
