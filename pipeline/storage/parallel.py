"""Make many calls to a store at once, since each mostly waits."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from pipeline.storage.place import Place
from pipeline.thread_pool import ThreadPool

Item = TypeVar("Item")
Value = TypeVar("Value")

CALLS_AT_ONCE = 16


def for_each(place: Place, call: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Return the results in order. On a disk, the calls are simply made in turn."""
    if not place.remote:
        return list(map(call, items))
    with ThreadPool(CALLS_AT_ONCE) as pool:
        return [future.result() for future in [pool.submit(call, item) for item in items]]
