"""Give eight floats in one vector register (its SIMD lanes) the arithmetic of a float.

Numba vectorises only an innermost loop. With these, the vector can run along one axis while the
loop runs along another. The functions below also take plain floats, so one formula serves both.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from pipeline.kde.compiled.simd import call_llvm, intrinsic, pointer_to, vector_of

Real = Any  # A float, or lanes of them.

LANES = 8


class _Lanes(types.Type):  # type: ignore[misc]
    """This is the Numba type of a vector of `LANES` floats, in double or single precision."""

    def __init__(self, element: Any) -> None:
        super().__init__(f"lanes of {element}")
        self.vector = ir.VectorType(element, LANES)


_OF_DTYPE = {types.float64: _Lanes(ir.DoubleType()), types.float32: _Lanes(ir.FloatType())}
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Return an intrinsic's signature and code. A float beside a vector fills every lane."""
    result = next((kind for kind in kinds if isinstance(kind, _Lanes)), types.float64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def filled(value: Any) -> Any:
            return vector_of(builder, [builder.fptrunc(value, result.vector.element)] * LANES)

        if isinstance(result, _Lanes):
            args = [a if a.type == result.vector else filled(a) for a in args]
        return emit(builder, *args)

    return result(*(result if kind == result else types.float64 for kind in kinds)), generate


def _define(symbol: Callable[[Any, Any], Any], emit: Callable[..., Any]) -> None:
    operation = intrinsic(lambda typing, first, second: _elementwise(emit, first, second))

    def typed(first: Any, second: Any) -> Any:
        if isinstance(first, _Lanes) or isinstance(second, _Lanes):
            return lambda first, second: operation(first, second)
        return None

    overload(symbol, jit_options={"forceinline": True}, strict=False)(typed)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=("contract",)))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=("contract",)))
# With these flags, LLVM turns a power of 0.5 into a square root.
_define(operator.pow, lambda builder, a, b: call_llvm(builder, "pow", a, b, flags=("ninf", "nsz")))


@intrinsic
def floor(typing: Any, x: Any) -> Any:
    return _elementwise(lambda builder, x: call_llvm(builder, "floor", x), x)


@intrinsic
def if_below(typing: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, limit), then, otherwise)

    return _elementwise(emit, x, limit, then, otherwise)


@intrinsic
def two_to_the(typing: Any, whole: Any) -> Any:
    """Return 2 to the power of a whole number from -1022 to 1023."""

    def emit(builder: Any, whole: Any) -> Any:
        wide = isinstance(whole.type, ir.VectorType)
        bits = ir.VectorType(ir.IntType(64), LANES) if wide else ir.IntType(64)
        # Beside 2^52, a whole number is the low bits of the float.
        biased = builder.fadd(whole, ir.Constant(whole.type, 2.0**52 + 1023))
        shifted = builder.shl(builder.bitcast(biased, bits), ir.Constant(bits, 52))
        return builder.bitcast(shifted, whole.type)

    return _elementwise(emit, whole)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """Load a vector from the flat index `at`. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = pointer_to(
            context, builder, array, args[0], args[1], _OF_DTYPE[array.dtype].vector
        )
        return builder.load(source, align=array.dtype.bitwidth // 8)

    return _OF_DTYPE[array.dtype](array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = pointer_to(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], target, align=array.dtype.bitwidth // 8)

    return types.void(array, types.int64, _OF_DTYPE[array.dtype]), generate
