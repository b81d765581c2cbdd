"""Run graphs on Dask's distributed scheduler, with local processes or a running cluster."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, Self, cast

import dask.config
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError, FatalCommClosedError

from pipeline import __version__
from pipeline.config import Cluster
from pipeline.engine.executors import Graph, Leaves, threads_per_process
from pipeline.engine.readiness import check_access, check_versions, other_version, with_version
from pipeline.errors import ConfigError, PipelineError, TransientError
from pipeline.sources.tables.files import DataFile
from pipeline.storage import Place
from pipeline.storage.spool import Spool, StoredObject

_SECONDS_TO_ANSWER = 5


class _Client(Client):
    def __del__(self) -> None:
        """Do nothing: Dask would wait twice the timeout to close a client that never connected."""


def _no_workers_error(states: set[str], seconds: float) -> TransientError:
    if "paused" in states:
        return TransientError(
            f"Every Dask worker has been paused for {seconds:g} s, for want of memory. Give the "
            "workers more memory or fewer threads; `kde-pipeline plan` says how much a job needs."
        )
    return TransientError(
        f"The Dask cluster has had no workers for {seconds:g} s. Start some, or raise "
        "cluster.timeout."
    )


class Workers:
    """The workers connect on first use, so that a retry of a stage also retries the connection."""

    def __init__(self, cluster: Cluster, spool: Spool | None) -> None:
        self.cluster, self._spool = cluster, spool
        if spool:
            spool.ask_others = self._fetched_by_a_worker
        self._resources = contextlib.ExitStack()
        self._client: Any = None
        self._local: Any = None  # The cluster of our own processes, if we started one.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, Exception) and self._local:
            # An interrupt. Asked to close, a worker would first finish the loop that it is in.
            for nanny in self._local.workers.values():
                nanny.auto_restart = False
                with contextlib.suppress(OSError, TypeError):  # It may not be running.
                    os.kill(nanny.pid, signal.SIGKILL)
        elif self._spool and self._client and not self._local:
            with contextlib.suppress(Exception):  # A worker that misses this clears its own, later.
                self._client.run(Spool.clear, self._spool, callback_timeout=_SECONDS_TO_ANSWER)
        self.close()

    def close(self) -> None:
        self._resources.close()
        self._client = self._local = None

    def run(self, graph: Graph, root: str, leaves: Leaves, advance: Callable[[], None]) -> Any:
        with self._connected() as client:
            graph = {
                key: Task(key, with_version, __version__, task.func, *task.args)
                for key, task in graph.items()
            }
            others = sorted(leaves.keys() - {root})
            result, *started = client.get(self._placed(graph, leaves), [root, *others], sync=False)
            # Holding a leaf's future would keep its state in a worker's memory.
            pending = as_completed([result, *started], loop=client.loop)
            del started
            while not pending.is_empty():
                self._await(pending.has_ready)
                finished = next(pending)
                if finished.status != "finished":
                    finished.result()
                if finished.key in leaves:
                    advance()
                del finished
            return result.result()

    def _placed(self, graph: Graph, leaves: Leaves) -> Any:
        """Give each worker one stretch of a remote input. An idle worker may still take a task."""
        if not self._spool or None in leaves.values():
            return graph
        if not (
            running := sorted(name for name, state in self._states().items() if state == "running")
        ):
            return graph
        homes = {key: [running[int((start or 0) * len(running))]] for key, start in leaves.items()}
        annotations = {"workers": homes.get, "allow_other_workers": True}
        layer = MaterializedLayer(graph, annotations=annotations)
        return HighLevelGraph({"scan": layer}, {"scan": set()})

    def _fetched_by_a_worker(self, source: StoredObject, start: int, end: int) -> bytes | None:
        """Return a range from a worker's spool, for this process's own read of the rows."""
        with contextlib.suppress(Exception):  # The store still has it.
            peek = Spool.peek, self._spool, source, start, end
            answers = self._client.run(*peek, callback_timeout=_SECONDS_TO_ANSWER)
            return next(filter(None, answers.values()), None)
        return None

    def check(self, files: Sequence[DataFile], shared: Callable[[], Place] | None) -> None:
        if self.cluster.address:
            with self._connected() as client:
                # An adaptive cluster starts workers only for a task, and keeps them for its result.
                first_task = client.submit(int, pure=False)
                self._await(first_task.done)
                with contextlib.suppress(CommClosedError):  # One that has just died is no obstacle.
                    check_versions(client)
                    check_access(client, files, shared() if shared else None)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            self._client = self._client or self._connect()
            yield self._client
        except (KilledWorker, CommClosedError, CancelledError, ClosedClientError) as error:
            self.close()
            # Dask's own message may show a task's arguments.
            cause = (
                "its workers kept dying, perhaps for want of memory"
                if isinstance(error, KilledWorker)
                else "the scheduler went away, or cancelled it"
            )
            raise TransientError(f"The Dask cluster lost the work: {cause}.") from None
        except ModuleNotFoundError as error:
            if error.name != "pipeline":
                raise
            raise other_version("A Dask worker that joined late", None) from None

    def _await(self, ready: Callable[[], bool]) -> None:
        """Wait, but not for ever, as Dask would while no worker takes tasks."""
        checked = last_running = time.monotonic()
        while not ready():
            time.sleep(0.01)
            if (now := time.monotonic()) - checked > 0.5:
                checked, states = now, set(self._states().values())
                if "running" in states:
                    last_running = now
                elif now - last_running > self.cluster.timeout:
                    raise _no_workers_error(states, self.cluster.timeout)

    def _states(self) -> dict[str, str]:
        if self._client.status != "running":
            return {}
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        return {address: worker["status"] for address, worker in workers.items()}

    def _connect(self) -> Any:
        if not self.cluster.address:
            self._local = self._resources.enter_context(self._start_local())
        target = self.cluster.address or self._local
        try:
            client = cast(Any, _Client)(target, timeout=self.cluster.timeout, set_as_default=False)
        except ValueError as error:
            message = f"cluster.address {target!r} is not a Dask address: {error}"
            raise ConfigError(message) from None
        except (TypeError, RuntimeError, FatalCommClosedError) as error:
            raise ConfigError(
                f"Cannot make a secure connection to {target}: {error} Check the certificates "
                "under distributed.comm.tls in Dask's config."
            ) from None
        except OSError as error:
            raise TransientError(
                f"No Dask scheduler answered at {target} within {self.cluster.timeout:g} s. Check "
                "cluster.address, and that the scheduler is running."
            ) from error
        self._resources.callback(client.close)
        return client

    def _start_local(self) -> Any:
        # Dask's defaults would serve HTTP on every interface.
        routes = ["distributed.scheduler.http.routes", "distributed.worker.http.routes"]
        try:
            with dask.config.set({key: [] for key in routes}):
                return LocalCluster(
                    n_workers=self.cluster.workers or 1,
                    threads_per_worker=threads_per_process(self.cluster),
                    host="127.0.0.1",
                    protocol="tcp://",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=logging.CRITICAL,
                )
        except RuntimeError as error:
            raise PipelineError(
                "The worker processes did not start. In a script, call the pipeline under "
                f'`if __name__ == "__main__":`. ({error})'
            ) from error
