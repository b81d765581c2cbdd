"""Compile hot loops without the GIL, and once per installation."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import overload

from pipeline.kde.compiled.cache import LoopCache

Function = TypeVar("Function", bound=Callable[..., Any])

_FEW_STEPS = 20_000  # Python takes up to some ten milliseconds over them.


def jit(
    *, reorder: bool = False, inline: bool = False, variant: object = ""
) -> Callable[[Function], Function]:
    """Compile a function on first use.

    `reorder` lets sums and extremes vectorise, and promises that no value is NaN. `inline` is for
    helpers that only compiled code calls, which then need no entry from Python. `variant` tells
    apart the closures that one factory makes.

    Leave allocations and whole-array operations to the caller: each takes long to compile.
    """
    options = {
        "error_model": "numpy",
        "fastmath": {"contract", "reassoc", "nsz", "nnan"} if reorder else {"contract"},
        # A callee that stays a call has two copies, which may order a sum differently. Which
        # one runs would depend on whether this process compiled it or loaded it.
        "forceinline": inline or reorder,
        "no_cfunc_wrapper": True,
    }

    def compile_lazily(function: Function) -> Function:
        function.__qualname__ = f"{function.__name__}{variant}"
        if inline:
            # A helper that takes a kernel's index must see it as a constant.
            literal = "profile" in inspect.signature(function).parameters
            register = overload(function, jit_options=options, strict=False, prefer_literal=literal)
            register(lambda *_: function)
            return function
        compiled = numba.njit(nogil=True, **options)(function)
        compiled._cache = LoopCache(function)
        return cast(Function, compiled)

    return compile_lazily


def unless_short(loop: Function, steps: int) -> Function:
    """Return a compiled loop or, for so few steps that compiling cannot pay, the plain function."""
    plain: Any = np.errstate(all="ignore")(loop.py_func)  # type: ignore[attr-defined]
    return loop if steps > _FEW_STEPS else cast(Function, plain)


@contextlib.contextmanager
def compiler_seconds() -> Iterator[list[float]]:
    """Yield a list that afterwards holds the time spent compiling or loading loops, if any was."""
    with event.install_timer("numba:compiler_lock", (seconds := list[float]()).append):
        yield seconds
