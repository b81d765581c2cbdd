"""Provide short-vector operations that Numba's own vectoriser does not find.

A tuple of floats stands for one vector register. LLVM lowers these to whatever the processor has.
None of them checks bounds.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba_intrinsic

_FUSED = ("contract",)
_INT32 = ir.IntType(32)


def vector_of(builder: Any, lanes: Sequence[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(lanes[0].type, len(lanes)), ir.Undefined)
    for index, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, _INT32(index))
    return vector


def _multiply_add(builder: Any, vector: Any, scalar: Any, addend: Any) -> Any:
    factor = vector_of(builder, [scalar] * vector.type.count)
    return builder.fadd(builder.fmul(vector, factor, flags=_FUSED), addend, flags=_FUSED)


def _tuple(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    lanes = [builder.extract_element(vector, _INT32(k)) for k in range(vector.type.count)]
    return context.make_tuple(builder, signature.return_type, lanes)


def pointer_to(context: Any, builder: Any, array_type: Any, array: Any, at: Any, kind: Any) -> Any:
    """Emit the address of `array[at]`, as a pointer to the LLVM type `kind`."""
    address = builder.gep(context.make_array(array_type)(context, builder, array).data, [at])
    return builder.bitcast(address, kind.as_pointer())


def call_llvm(builder: Any, name: str, value: Any, *more: Any, flags: tuple[str, ...] = ()) -> Any:
    """Emit a call of one of LLVM's functions of floats, or of vectors of them."""
    suffix = "f64"
    if isinstance(value.type, ir.VectorType):
        suffix = f"v{value.type.count}{value.type.element.intrinsic_name}"
    kind = ir.FunctionType(value.type, [value.type] * (1 + len(more)))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, [value, *more], fastmath=flags)


@intrinsic
def polynomials_at(typing: Any, coefficients: Any, x: Any) -> Any:
    """Evaluate several polynomials. `coefficients[k]` holds one power of each, highest first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        powers = [cgutils.unpack_tuple(builder, p) for p in cgutils.unpack_tuple(builder, args[0])]
        total, *lower = (vector_of(builder, power) for power in powers)
        for power in lower:
            total = _multiply_add(builder, total, args[1], power)
        return _tuple(context, builder, signature, total)

    return coefficients.dtype(coefficients, types.float64), generate


@intrinsic
def add_row(typing: Any, array: Any, at: Any, row: Any, scale: Any) -> Any:
    """Do `array[at : at + len(row)] += scale * row` with one load and one store."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = vector_of(builder, cgutils.unpack_tuple(builder, args[2]))
        target = pointer_to(context, builder, array, args[0], args[1], vector.type)
        total = _multiply_add(builder, vector, args[3], builder.load(target, align=8))
        builder.store(total, target, align=8)

    return types.void(array, types.int64, row, types.float64), generate


@intrinsic
def plus_row(typing: Any, total: Any, array: Any, at: Any, scale: Any) -> Any:
    """Return `total + scale * array[at : at + len(total)]`. The array may hold integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = vector_of(builder, cgutils.unpack_tuple(builder, args[0]))
        stored = ir.VectorType(context.get_data_type(array.dtype), vector.type.count)
        source = pointer_to(context, builder, array, args[1], args[2], stored)
        row = builder.load(source, align=array.dtype.bitwidth // 8)
        if isinstance(array.dtype, types.Integer):
            row = builder.sitofp(row, vector.type)
        return _tuple(context, builder, signature, _multiply_add(builder, row, args[3], vector))

    return total(total, array, types.int64, types.float64), generate


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start loading `array[at]` into the cache, for writing. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = pointer_to(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(1), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), generate


@intrinsic
def lowest_set_bit(typing: Any, mask: Any) -> Any:
    """Return the position of the lowest 1 in a mask, or 64 if it has none."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def float_from_bits(typing: Any, bits: Any) -> Any:
    """Return the float64 with this bit pattern."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), generate


@intrinsic
def bits_of_float(typing: Any, value: Any) -> Any:
    """Return a float64's bit pattern."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(64))

    return types.int64(types.float64), generate


@intrinsic
def smaller(typing: Any, first: Any, second: Any) -> Any:
    """Return the lesser of two numbers, neither NaN. Unlike `min`, it lets a loop vectorise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, "minnum", *args, flags=("nnan", "nsz"))

    return types.float64(types.float64, types.float64), generate


@intrinsic
def whole_number(typing: Any, value: Any) -> Any:
    """Return a whole float from 0 to 2^52 as an integer. Unlike `int`, AVX2 can vectorise it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Beside 2^52, a whole number is the low bits of the float.
        biased = builder.fadd(args[0], ir.Constant(ir.DoubleType(), 2.0**52))
        return builder.and_(builder.bitcast(biased, ir.IntType(64)), ir.IntType(64)((1 << 52) - 1))

    return types.int64(types.float64), generate
