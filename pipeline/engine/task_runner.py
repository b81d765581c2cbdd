"""Map over chunks of work and merge the results, as a Dask graph."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask.system
from dask.task_spec import Task, TaskRef

from pipeline.config import Cluster
from pipeline.engine.executors import Executor, Threads, keep_freed_memory
from pipeline.engine.thread_pool import ThreadPool
from pipeline.progress import Progress, Silence

Value = TypeVar("Value")


def _call_all(work: Callable[..., Value], arguments: Sequence[tuple[Any, ...]]) -> list[Value]:
    return [work(*call) for call in arguments]


@dataclass(frozen=True)
class TaskRunner:
    workers: Executor
    local: Threads  # Shares this process's memory.
    progress: Progress

    def starmap(
        self, label: str, work: Callable[..., Value], calls: Sequence[tuple[Any, ...]], size: int
    ) -> list[Value]:
        """Call `work` with each tuple of arguments, `size` to a task, and return the results."""
        chunks = [calls[k : k + size] for k in range(0, len(calls), size)]
        return self.fold(label, partial(_call_all, work), chunks, list.__add__) if chunks else []

    def fold(
        self,
        label: str,
        work: Callable[[Any], Value],
        chunks: Sequence[Any],
        merge: Callable[[Value, Value], Value],
        locally: bool = False,
    ) -> Value:
        """Map and merge in a fixed binary tree, which holds few states and always rounds alike."""
        executor = self.local if locally else self.workers
        progress = self.progress if label else Silence()
        with progress.step(label, len(chunks)) as advance:
            token = uuid.uuid4().hex
            level = leaves = [f"chunk-{token}-{k:08d}" for k in range(len(chunks))]
            graph = {key: Task(key, work, chunks[k]) for k, key in enumerate(leaves)}
            while len(level) > 1:
                merged = []
                for first, second in zip(level[::2], level[1::2], strict=False):
                    key = f"merge-{token}-{len(graph):08d}"
                    graph[key] = Task(key, merge, TaskRef(first), TaskRef(second))
                    merged.append(key)
                level = merged + level[2 * len(merged) :]
            return executor.run(graph, level[0], set(leaves), advance)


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
