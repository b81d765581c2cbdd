"""Compile hot loops without the GIL, and once per installation."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache watches only the file that defines a function, not the files of its callees.
_REVISION = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
)


def jit(
    *, reorder: bool = False, inline: bool = False, variant: object = ""
) -> Callable[[Function], Function]:
    """Compile a function on first use.

    `reorder` lets sums and extremes vectorise, and promises that no value is NaN. `inline` is for
    small helpers of vectorised loops. `variant` tells apart the closures that one factory makes.
    """

    def compile_lazily(function: Function) -> Function:
        function.__qualname__ = f"{function.__name__}{variant}_{_REVISION:x}"
        compiled = numba.njit(
            nogil=True,
            error_model="numpy",
            fastmath={"contract", "reassoc", "nsz", "nnan"} if reorder else {"contract"},
            # A callee that stays a call has two copies, which may order a sum differently. Which
            # one runs would depend on whether this process compiled it or loaded it.
            forceinline=inline or reorder,
        )(function)
        with contextlib.suppress(RuntimeError):  # No cache folder is writable.
            compiled.enable_caching()
        return cast(Function, compiled)

    return compile_lazily
