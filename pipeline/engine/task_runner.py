"""Map over chunks of work and merge the results, as a Dask graph."""

import contextlib
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import dask.system
from dask.task_spec import Task, TaskRef

from pipeline.config import Cluster
from pipeline.engine.executors import Executor, Threads, keep_freed_memory
from pipeline.progress import Progress, Silence
from pipeline.sources.tables.files import is_in_store
from pipeline.storage.spool import Spool, spool_of
from pipeline.thread_pool import ThreadPool

Value = TypeVar("Value")


def starts_of(sizes: Sequence[int]) -> list[float]:
    """Return the share of the total that comes before each size."""
    total = sum(sizes) or 1
    return [before / total for before in itertools.accumulate(sizes, initial=0)][:-1]


@dataclass(frozen=True)
class TaskRunner:
    workers: Executor
    local: Threads  # Shares this process's memory.
    progress: Progress
    spool: Spool

    def fold(
        self,
        label: str,
        work: Callable[[Any], Value],
        chunks: Sequence[Any],
        merge: Callable[[Value, Value], Value],
        starts: Sequence[float] = (),
        locally: bool = False,
    ) -> Value:
        """Map and merge in a fixed binary tree, which holds few states and always rounds alike.

        `starts` says where in the input each chunk begins, as a share of it. Chunks of the same
        stretch then go to the same worker, which may have their bytes from an earlier scan.
        """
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
            return executor.run(
                graph, level[0], dict(itertools.zip_longest(leaves, starts)), advance
            )


@contextlib.contextmanager
def open_runner(
    cluster: Cluster, progress: Progress, paths: Sequence[str] = ()
) -> Iterator[TaskRunner]:
    """Yield a runner whose tasks go to the cluster, or to threads here if there is none."""
    keep_freed_memory()
    threads = None if cluster.distributed else cluster.threads
    waiting = 2 if any("://" in path for path in paths) else 1  # On a network, threads mostly wait.
    spool = spool_of(uuid.uuid4().hex)
    with contextlib.ExitStack() as resources:
        resources.callback(spool.clear)
        pool = resources.enter_context(ThreadPool(threads or waiting * dask.system.CPU_COUNT))
        workers: Executor
        workers = local = Threads(pool)
        if cluster.distributed:
            from pipeline.engine.workers import Workers  # Importing distributed is slow.

            fetches = any(map(is_in_store, paths))
            workers = resources.enter_context(Workers(cluster, spool if fetches else None))
        yield TaskRunner(workers, local, progress, spool)
