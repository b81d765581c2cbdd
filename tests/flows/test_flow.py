"""The Prefect flow, on the embedded server and on a configured one."""

import json
import os
import re
import subprocess
import sys
import textwrap
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil
import pytest
from processes import COMMAND, background, command, free_port, listening, saved, wait_for

import pipeline

STAGES = ["list-partitions", "summarise", "choose-bandwidth", "evaluate", "publish"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A real server's API address."""
    port = free_port()
    start = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--no-ui",
    ]
    with background(
        start, env=os.environ | {"PREFECT_HOME": str(tmp_path_factory.mktemp("server"))}
    ):
        url = f"http://127.0.0.1:{port}/api"

        def healthy():
            try:
                return httpx.get(f"{url}/health").is_success
            except httpx.TransportError:
                return False

        wait_for(healthy)
        yield url


def newest_run(server, tasks):
    """The last flow run's state, and its tasks' names and attempts once all have ended."""
    (flow,) = httpx.post(
        f"{server}/flow_runs/filter", json={"sort": "START_TIME_DESC", "limit": 1}
    ).json()
    query = {"flow_runs": {"id": {"any_": [flow["id"]]}}, "sort": "EXPECTED_START_TIME_ASC"}

    def ended():
        runs = httpx.post(f"{server}/task_runs/filter", json=query).json()
        return (
            runs
            if sum(run["state_type"] in ("COMPLETED", "FAILED") for run in runs) == tasks
            else None
        )

    return flow["state_type"], [
        (run["name"].rsplit("-", 1)[0], run["run_count"]) for run in wait_for(ended)
    ]


def test_a_configured_server_gets_a_task_for_each_stage(server, configure, tmp_path):
    config = configure({"x": [1, 2, 4]})
    (tmp_path / "prefect.toml").write_text(f'[api]\nurl = "{server}"\n')
    assert command(saved(config, tmp_path), cwd=tmp_path).returncode == 0
    assert newest_run(server, 5) == ("COMPLETED", [(stage, 1) for stage in STAGES])
    by_flow = pipeline.load(tmp_path / "out")
    assert by_flow.density == pipeline.run(config).density


def test_bad_data_fails_the_flow_at_once_without_a_traceback(server, configure, tmp_path):
    done = command(
        saved(configure({"x": [1, 1]}), tmp_path), env=os.environ | {"PREFECT_API_URL": server}
    )
    assert done.returncode == 3
    assert "is constant" in done.stderr and "Traceback" not in done.stderr
    assert newest_run(server, 3) == ("FAILED", [(stage, 1) for stage in STAGES[:3]])


def test_a_passing_fault_is_retried(server, configure):
    script = """
        import errno, json, sys
        from pipeline.flows import density, density_flow
        from pipeline.sources.tables.files import DataFile

        density.RETRY_DELAYS_SECONDS[:] = [0.01] * 3
        check, calls = DataFile.check_unchanged, []

        def flaky(*arguments):
            calls.append(None)
            if len(calls) == 3:
                raise OSError(errno.ESTALE, "Stale file handle")
            check(*arguments)

        DataFile.check_unchanged = flaky
        assert density_flow(json.loads(sys.argv[1])).manifest["rows"]["used"] == 3
    """
    arguments = [
        sys.executable,
        "-c",
        textwrap.dedent(script),
        json.dumps(configure({"x": [1, 2, 4]})),
    ]
    subprocess.run(arguments, env=os.environ | {"PREFECT_API_URL": server}, check=True)
    assert newest_run(server, 5) == ("COMPLETED", [(s, 1 + (s == "summarise")) for s in STAGES])


def test_an_unreachable_server_is_named_and_can_be_bypassed(configure, tmp_path):
    job, url = (
        saved(configure({"x": [1, 2, 4]}), tmp_path),
        f"http://me:hunter2@127.0.0.1:{free_port()}/api",
    )
    env = os.environ | {"PREFECT_API_URL": url}
    done = command(job, env=env)
    assert done.returncode == 1
    assert "--no-prefect" in done.stderr and "hunter2" not in done.stderr
    assert command(job, "--no-prefect", env=env).returncode == 0


def test_the_embedded_server_is_private_and_ends_with_the_run(configure, tmp_path):
    job = saved(configure({"x": [1, 2, 4]}), tmp_path)
    env = {k: v for k, v in os.environ.items() if k != "PREFECT_SERVER_ANALYTICS_ENABLED"}
    with background([*COMMAND, job, "--prefect"], env=env) as process:

        def serving():
            return next((child for child in process.children() if listening(child)), None)

        embedded = wait_for(serving)
        process.suspend()  # So that the server is still there to ask.
        ((host, port),) = listening(embedded)
        assert host == "127.0.0.1"
        assert httpx.post(f"http://{host}:{port}/api/flow_runs/filter").status_code == 401
        assert embedded.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"].lower() == "false"
        process.resume()
        assert process.wait(120) == 0
    assert not embedded.is_running()
    assert pipeline.load(tmp_path / "out").manifest["rows"]["used"] == 3


def is_server(process):
    try:
        return "uvicorn" in process.cmdline()
    except psutil.NoSuchProcess:  # A short-lived child, which ended as we looked.
        return False


def test_sigterm_stops_the_embedded_server(configure, tmp_path):
    with background(
        [*COMMAND, saved(configure({"x": [1, 2, 4]}), tmp_path), "--prefect"]
    ) as process:
        children = wait_for(lambda: [c for c in process.children() if is_server(c)])
        process.terminate()
        process.wait(60)
    assert not psutil.wait_procs(children, timeout=20)[1]


def test_no_secret_reaches_the_server(server, configure, tmp_path):
    config = configure({"x": [1, 2, 4]})
    config["input"]["storage_options"] = {"secret": "hunter2", "anon": False}
    script = """
        import json, sys
        from pipeline.flows import density_flow

        config = json.loads(sys.argv[1])
        density_flow.with_options(name="renamed")(config)
        density_flow(config | {"secret": "hunter2", "score": {"path": "s3://me:hunter2@b/x"}})
    """
    env = os.environ | {"PREFECT_API_URL": server}
    arguments = [sys.executable, "-c", textwrap.dedent(script), json.dumps(config)]
    assert b"unknown key" in subprocess.run(arguments, env=env, capture_output=True).stderr
    config["input"] |= {"derive": {"k": "'a'"}, "filter": [["k", "!=", "${TENANT}"]]}
    assert command(saved(config, tmp_path), env=env | {"TENANT": "hunter2"}).returncode == 0
    stored = [
        httpx.post(f"{server}/{kind}/filter").text for kind in ("flow_runs", "logs", "artifacts")
    ]
    assert stored[0].count('"anon"') == 3 and "hunter2" not in "".join(stored)


def test_a_scheduled_run_fires_for_its_own_window_and_leaves_an_artifact(
    server, configure, tmp_path
):
    now = datetime.now(UTC)
    data = {"x": range(600), "t": [now + timedelta(seconds=k - 300) for k in range(600)]}
    schedule = {"cron": "* * * * *", "timezone": "Europe/Paris"}
    job = saved(
        configure(data, columns="x", time={"column": "t", "window": "2min"}, schedule=schedule),
        tmp_path,
    )
    serve = [Path(sys.executable).with_name("kde-pipeline"), "serve", job]
    serve.append("--set=input.time.window=1min")
    assert subprocess.run(serve, capture_output=True).returncode == 2  # No server is configured.
    env = os.environ | {"PREFECT_API_URL": server, "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    (tmp_path / "pipeline").mkdir()  # The user's own package of that name.
    (tmp_path / "pipeline/__init__.py").write_text("")
    with background(serve, env=env, cwd=tmp_path):
        scheduled = {"deployments": {"name": {"any_": ["job"]}}, "sort": "EXPECTED_START_TIME_ASC"}
        first, *_ = wait_for(
            lambda: httpx.post(f"{server}/flow_runs/filter", json=scheduled).json()
        )
        # To spare the wait for the full minute. The run's logical time stays as it is.
        soon = {"type": "SCHEDULED", "state_details": {"scheduled_time": now.isoformat()}}
        httpx.post(f"{server}/flow_runs/{first['id']}/set_state", json={"state": soon})
        scheduled["flow_runs"] = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        flow, *_ = wait_for(lambda: httpx.post(f"{server}/flow_runs/filter", json=scheduled).json())
    assert flow["state_type"] == "COMPLETED" and flow["auto_scheduled"], flow["state"]["message"]
    runs = [pipeline.load(path) for path in (tmp_path / "out/runs").iterdir()]
    due = datetime.fromisoformat(flow["expected_start_time"])
    (own,) = (run for run in runs if datetime.fromisoformat(run.as_of) == due)
    assert own.manifest["rows"]["used"] == 60
    (artifact,) = httpx.post(
        f"{server}/artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [flow["id"]]}}}
    ).json()
    assert "60 used" in artifact["data"] and artifact["key"].startswith("kde-pipeline-out-")
    deployment = httpx.get(f"{server}/deployments/{flow['deployment_id']}").json()
    assert deployment["global_concurrency_limit"]["limit"] == 1


def test_each_job_has_an_artifact_key_of_its_own():
    from pipeline.flows.density import artifact_key

    keys = set(map(artifact_key, ["/a/out", "/b/out", "s3://lake/Été 1", "/_"]))
    assert len(keys) == 4 and all(re.fullmatch("[a-z0-9-]+", key) for key in keys)
