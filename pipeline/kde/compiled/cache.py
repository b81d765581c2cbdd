"""Keep compiled loops on disk, in place of Numba's own cache.

That one does not notice a change to a callee in another file, is not read where it cannot be
written, serves one model of processor, and loads the whole compiler before the first loop.
"""

import contextlib
import hashlib
import inspect
import os
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_V3 = {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# The levels of x86-64, best first: LLVM's name and options for each, and the features it needs.
_LEVELS = {("x86-64-v4", "-prefer-256-bit"): _V4, ("x86-64-v3", ""): _V3}


@cache
def portable_targets() -> list[tuple[str, str]]:
    """Return the levels whose code this processor can run, whichever model compiled it."""
    features = {name for name, on in llvmlite.binding.get_host_cpu_features().items() if on}
    return [target for target, needed in _LEVELS.items() if needed <= features]


@cache
def cache_folders() -> list[Path]:
    """Return the folders that are searched. A new loop is saved in the first that allows it."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    revision = zlib.crc32(b"".join(path.read_bytes() for path in sources))
    name = f"loops-{revision:x}-{numba.__version__}-{sys.implementation.cache_tag}"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, name)]
    of_user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(__file__).parent / "__pycache__" / name, Path(of_user, "kde-pipeline", name)]


class LoopCache(NullCache):  # type: ignore[misc]
    """This cache holds one function's compiled forms, each in a file of its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        _, cpu, features = context.codegen().magic_tuple()
        targets = [(cpu, features), *([] if numba.config.CPU_NAME else portable_targets())]
        for name in (self._file_name(signature, target) for target in targets):
            for folder in cache_folders():
                with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                    stored = pickle.loads((folder / name).read_bytes())
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *stored)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds an address of this process.
            return
        name = self._file_name(signature, compiled.codegen.magic_tuple()[1:])
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (draft := folder / f"{uuid.uuid4().hex}.tmp").write_bytes(dumps(compiled._reduce()))
                draft.replace(folder / name)
                return

    def _file_name(self, signature: Any, target: tuple[str, str]) -> str:
        function = self._function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        digest = hashlib.sha256(Path(inspect.getfile(function)).read_bytes())
        digest.update(repr((signature, target, closure)).encode())
        return f"{function.__qualname__}-{digest.hexdigest()[:24]}.nbc"
