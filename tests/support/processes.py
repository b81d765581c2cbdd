"""Running the command, and servers of our own on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import psutil

COMMAND = [sys.executable, "-m", "pipeline", "run"]


def saved(config, folder):
    (folder / "job.yaml").write_text(json.dumps(config))
    return str(folder / "job.yaml")


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(process):
    """The addresses on which a process and its children accept connections."""
    found = set()
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            found |= {c.laddr for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def background(arguments, **options):
    process = psutil.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.Error):
            for member in (*process.children(recursive=True), process):
                member.kill()
        process.wait()


LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def dask_scheduler(protocol="tcp", **options):
    """Its address."""
    port = free_port()
    arguments = ["scheduler", "--protocol", protocol, "--port", str(port), *LOOPBACK]
    with background([sys.executable, "-m", "dask", *arguments], **options) as process:
        wait_for(lambda: port in {address.port for address in listening(process)})
        yield f"{protocol}://127.0.0.1:{port}"


def dask_worker(address, *arguments, **options):
    own = ["worker", address, "--no-nanny", "--nthreads", "1", *LOOPBACK, *arguments]
    own += ["--protocol", address.partition(":")[0]]
    return background([sys.executable, "-m", "dask", *own], **options)
