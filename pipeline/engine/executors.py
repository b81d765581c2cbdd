"""Run Dask graphs on threads here, on local worker processes, or on a running cluster."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Protocol

import dask.local
import dask.system
import numpy as np
from dask.task_spec import Task
from threadpoolctl import ThreadpoolController

from pipeline.config import Cluster
from pipeline.sources.tables.files import DataFile
from pipeline.storage import Place
from pipeline.thread_pool import ThreadPool

Graph = dict[str, Task]
Leaves = Mapping[str, float | None]  # Where in the input each starts, if it reads the input.


class Executor(Protocol):
    def run(self, graph: Graph, root: str, leaves: Leaves, advance: Callable[[], None]) -> Any:
        """Return the root's value, and call `advance` as each leaf finishes."""

    def check(self, files: Sequence[DataFile], shared: Callable[[], Place] | None) -> None:
        """Check that every worker can read the files, and can read and write a shared one."""


_native_pools = cache(ThreadpoolController)


class Threads:
    """Run graphs on Dask's local scheduler, which needs no port or start-up and shares memory."""

    def __init__(self, pool: ThreadPool) -> None:
        self.pool = pool

    def check(self, files: Sequence[DataFile], shared: Callable[[], Place] | None) -> None:
        """Check nothing, since threads see what this process sees."""

    def run(self, graph: Graph, root: str, leaves: Leaves, advance: Callable[[], None]) -> Any:
        def finished(key: str, *_: object) -> None:
            if key in leaves:
                advance()

        callbacks = [(None, None, None, finished, None)]
        # Dask already fills the cores; BLAS threads on top of it halve the speed.
        with _native_pools().limit(limits=1, user_api="blas"):
            # A task waits in the pool's queue, so that no thread has to wait for the scheduler.
            running = self.pool.size + 1
            return dask.local.get_async(self.pool.submit, running, graph, root, callbacks=callbacks)


def threads_per_process(cluster: Cluster) -> int:
    return int(cluster.threads or max(1, dask.system.CPU_COUNT // (cluster.workers or 1)))


@cache
def keep_freed_memory() -> None:
    """Have glibc keep the arrays that a batch frees, as it does once it has freed a larger one.

    Otherwise it gives them back to the system, and page faults take a third of a short job's time.
    """
    np.empty(30 << 20, np.uint8)
