"""Evaluate the kernels' shapes inside compiled loops.

A loop names a profile by its index, which must be a constant. Numba cannot cache a loop that is
handed the function itself.
"""

from typing import Any

import numba
from numba.extending import overload

from pipeline.kde.compiled.elementary import exp_of_minus
from pipeline.kde.compiled.lanes import Real, if_below
from pipeline.kde.kernels.profiles import PROFILES


def shape_at(index: int, r2: Real) -> Real:
    """Return `Profile.shape` at a squared distance."""
    raise NotImplementedError("Only compiled loops can call this.")


def value_at(index: int, r2: Real) -> Real:
    """Return the kernel at a squared distance, with its peak at 1."""
    raise NotImplementedError("Only compiled loops can call this.")


_INLINED = {"forceinline": True, "fastmath": {"contract"}, "error_model": "numpy"}
_UNWRAPPED = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _compiled_shape(index: Any, r2: Any) -> Any:
    shape = numba.njit(**_INLINED, **_UNWRAPPED)(list(PROFILES.values())[index.literal_value].shape)

    def compiled(index: Any, r2: Any) -> Any:
        return shape(r2)

    return compiled


def _compiled_value(index: Any, r2: Any) -> Any:
    constant = index.literal_value
    profile = list(PROFILES.values())[constant]
    compact, edge = profile.compact, profile.edge

    def compiled(index: Any, r2: Any) -> Any:
        if compact:
            return if_below(r2, edge, shape_at(constant, r2), 0.0)
        return exp_of_minus(shape_at(constant, r2))

    return compiled


overload(shape_at, jit_options=_INLINED, prefer_literal=True)(_compiled_shape)
overload(value_at, jit_options=_INLINED, prefer_literal=True)(_compiled_value)
