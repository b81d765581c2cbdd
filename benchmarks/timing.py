"""Timing a call in a process of its own, warm, with its peak memory. Needs Linux's /proc."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    result: Any


def _best_of(call, repeats):
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    # Not getrusage: its peak is inherited from the parent process.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Measured(min(times[1:]), int(peak[1]) * 1024 / 1e6, result)


def measure(call, repeats):
    """The best of several calls, after one to warm up."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_best_of, call, repeats).result()


def measure_compiled(call, repeats):
    """The same, once the loops are in Numba's cache: compiling takes memory, once per install."""
    measure(call, 1)
    return measure(call, repeats)
