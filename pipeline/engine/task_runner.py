"""Map and merge as a Dask graph."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import dask.system
from dask.task_spec import Task, TaskRef

from pipeline.config import Cluster
from pipeline.engine.executors import Executor, Threads, keep_freed_memory
from pipeline.engine.thread_pool import ThreadPool
from pipeline.progress import Progress, Silence

Value = TypeVar("Value")


@dataclass(frozen=True)
class TaskRunner:
    workers: Executor
    local: Threads  # Shares this process's memory.
    progress: Progress

    def each(
        self, label: str, work: Callable[[Any], list[Value]], lots: Sequence[Any]
    ) -> list[Value]:
        """The lots' lists, end to end."""
        return self.fold(label, work, lots, list.__add__) if lots else []

    def fold(
        self,
        label: str,
        work: Callable[[Any], Value],
        lots: Sequence[Any],
        merge: Callable[[Value, Value], Value],
        locally: bool = False,
    ) -> Value:
        """Merging in a fixed tree of pairs holds few states at a time, and always rounds alike."""
        executor = self.local if locally else self.workers
        progress = self.progress if label else Silence()
        with progress.step(label, len(lots)) as advance:
            token = uuid.uuid4().hex
            level = leaves = [f"chunk-{token}-{k:08d}" for k in range(len(lots))]
            graph = {key: Task(key, work, lot) for key, lot in zip(leaves, lots, strict=True)}
            while len(level) > 1:
                merged = []
                for first, second in zip(level[::2], level[1::2], strict=False):
                    key = f"merge-{token}-{len(graph):08d}"
                    graph[key] = Task(key, merge, TaskRef(first), TaskRef(second))
                    merged.append(key)
                level = merged + level[2 * len(merged) :]
            return executor.compute(graph, level[0], leaves, advance)


@contextlib.contextmanager
def open_runner(
    cluster: Cluster, progress: Progress, paths: Sequence[str] = ()
) -> Iterator[TaskRunner]:
    """Yield a runner whose tasks go to the cluster, or to threads here if there is none."""
    keep_freed_memory()
    threads = None if cluster.distributed else cluster.threads
    waiting = 3 if any("://" in path for path in paths) else 1  # On a network, threads mostly wait.
    with ThreadPool(threads or waiting * dask.system.CPU_COUNT) as pool:
        local = Threads(pool)
        if not cluster.distributed:
            yield TaskRunner(local, local, progress)
            return
        from pipeline.engine.workers import Workers  # Importing distributed takes half a second.

        with Workers(cluster) as workers:
            yield TaskRunner(workers, local, progress)
