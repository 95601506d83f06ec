"""Operations for kernels on 32 neighbouring scores at once, with a bit for each.

They are written as vector code, since LLVM reorders no sum of floats, and has no vector `exp`.
Scores of any format are read as float32. Where its bit is set a score is made finite, with NaN as
the highest, and elsewhere it is -inf.
"""

import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastguide.native.intrinsics import define_intrinsic, splat
from fastguide.native.lowering import INT64

FLOAT32, BFLOAT16, FLOAT16, FLOAT64 = range(4)

_LANES = 32
_FLOAT = ir.FloatType()
_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, _LANES)
_INTEGERS = ir.VectorType(_INT32, _LANES)
_HIGHEST = float(np.finfo(np.float32).max)
_LEAST_EXPONENT = -80.0  # A weight below e to this power is 0. Subnormal ones would be slow.
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in a float's last bits.


def _all(kind: ir.VectorType, value: float) -> ir.Constant:
    return kind([value] * _LANES)


def _load(builder: ir.IRBuilder, address: ir.Value, item: ir.Type) -> ir.Value:
    pointer = builder.inttoptr(address, ir.VectorType(item, _LANES).as_pointer())
    return builder.load(pointer, align=1)


def _load_float32(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return _load(builder, address, _FLOAT)


def _load_bfloat16(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    bits = builder.zext(_load(builder, address, ir.IntType(16)), _INTEGERS)
    return builder.bitcast(builder.shl(bits, _all(_INTEGERS, 16)), _FLOATS)


def _load_float16(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Load float16 by its bits, since not every CPU has an instruction for it."""
    bits = builder.sext(_load(builder, address, ir.IntType(16)), _INTEGERS)
    size = builder.shl(builder.and_(bits, _all(_INTEGERS, 0x7FFF)), _all(_INTEGERS, 13))
    finite = builder.fmul(builder.bitcast(size, _FLOATS), _all(_FLOATS, 2.0**112))
    special = builder.bitcast(builder.or_(size, _all(_INTEGERS, 0x7F800000)), _FLOATS)
    is_special = builder.icmp_signed(">=", size, _all(_INTEGERS, 0x7C00 << 13))
    positive = builder.select(is_special, special, finite)
    is_negative = builder.icmp_signed("<", bits, _all(_INTEGERS, 0))
    return builder.select(is_negative, builder.fneg(positive), positive)


def _load_float64(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.fptrunc(_load(builder, address, ir.DoubleType()), _FLOATS)


_LOADERS = {
    FLOAT32: _load_float32,
    BFLOAT16: _load_bfloat16,
    FLOAT16: _load_float16,
    FLOAT64: _load_float64,
}


def _scores(builder: ir.IRBuilder, address: ir.Value, form: ir.Value, bits: ir.Value) -> ir.Value:
    cell = cgutils.alloca_once(builder, _FLOATS)
    for number, load in _LOADERS.items():
        with builder.if_then(builder.icmp_signed("==", form, INT64(number))):
            builder.store(load(builder, address), cell)
    scores = builder.load(cell)
    highest = _all(_FLOATS, _HIGHEST)
    scores = builder.select(builder.fcmp_ordered("<", scores, highest), scores, highest)
    scores = _greater(builder, scores, _all(_FLOATS, -_HIGHEST))
    is_set = builder.bitcast(builder.trunc(bits, _INT32), ir.VectorType(ir.IntType(1), _LANES))
    return builder.select(is_set, scores, _all(_FLOATS, -math.inf))


def _greater(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _spread(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    return splat(builder, _FLOATS, builder.fptrunc(number, _FLOAT))


def _reduce(builder: ir.IRBuilder, vector: ir.Value, join: Callable[..., ir.Value]) -> ir.Value:
    while (half := vector.type.count // 2) > 0:
        lanes = (ir.VectorType(_INT32, half)([*range(n, n + half)]) for n in (0, half))
        vector = join(*(builder.shuffle_vector(vector, vector, each) for each in lanes))
    return builder.fpext(builder.extract_element(vector, _INT32(0)), ir.DoubleType())


def _exp(builder: ir.IRBuilder, exponents: ir.Value) -> ir.Value:
    """Compute `exp` for exponents up to 0: a power of two, times a Taylor series for the rest."""
    least = _all(_FLOATS, _LEAST_EXPONENT)
    bounded = _greater(builder, exponents, least)
    rounder = _all(_FLOATS, _ROUNDER)
    shifted = builder.fadd(builder.fmul(bounded, _all(_FLOATS, 1 / math.log(2))), rounder)
    whole = builder.fmul(builder.fsub(shifted, rounder), _all(_FLOATS, math.log(2)))
    rest = builder.fsub(bounded, whole)
    series = _all(_FLOATS, 1 / math.factorial(6))
    for degree in range(5, -1, -1):
        product = builder.fmul(series, rest, flags=["contract"])
        series = builder.fadd(
            product, _all(_FLOATS, 1 / math.factorial(degree)), flags=["contract"]
        )
    power = builder.shl(builder.bitcast(shifted, _INTEGERS), _all(_INTEGERS, 23))
    result = builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), power), _FLOATS)
    return builder.select(builder.fcmp_ordered(">", exponents, least), result, _all(_FLOATS, 0.0))


def _peak_of(builder: ir.IRBuilder, address: ir.Value, form: ir.Value, bits: ir.Value) -> ir.Value:
    """The highest score."""
    scores = _scores(builder, address, form, bits)
    return _reduce(builder, scores, lambda first, second: _greater(builder, first, second))


def _weight_of(
    builder: ir.IRBuilder,
    address: ir.Value,
    form: ir.Value,
    bits: ir.Value,
    peak: ir.Value,
    scale: ir.Value,
) -> ir.Value:
    """The sum of `exp((score - peak) * scale)`. No score may be above the peak."""
    gaps = builder.fsub(_scores(builder, address, form, bits), _spread(builder, peak))
    weights = _exp(builder, builder.fmul(gaps, _spread(builder, scale)))
    return _reduce(builder, weights, builder.fadd)


def _reaching(
    builder: ir.IRBuilder, address: ir.Value, form: ir.Value, bits: ir.Value, floor: ir.Value
) -> ir.Value:
    """A bit for each score that is at least `floor`, as an unsigned word."""
    scores = _scores(builder, address, form, bits)
    reaches = builder.fcmp_ordered(">=", scores, _spread(builder, floor))
    return builder.zext(builder.bitcast(reaches, _INT32), INT64)


def _rank_of(builder: ir.IRBuilder, score: ir.Value) -> ir.Value:
    """A float32 as an integer, such that neighbouring floats have neighbouring ranks."""
    bits = builder.bitcast(builder.fptrunc(score, _FLOAT), _INT32)
    return builder.sext(_mirror_negatives(builder, bits), INT64)


def _score_of(builder: ir.IRBuilder, rank: ir.Value) -> ir.Value:
    bits = _mirror_negatives(builder, builder.trunc(rank, _INT32))
    return builder.fpext(builder.bitcast(bits, _FLOAT), ir.DoubleType())


def _mirror_negatives(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Convert between a sign and a size, and two's complement. Both zeros become 0."""
    is_negative = builder.icmp_signed("<", bits, _INT32(0))
    return builder.select(is_negative, builder.sub(_INT32(-(2**31)), bits), bits)


_INT = types.int64
_REAL = types.float64
peak_of: Callable[[int, int, int], float] = define_intrinsic(_peak_of, _REAL, _INT, _INT, _INT)
weight_of: Callable[[int, int, int, float, float], float] = define_intrinsic(
    _weight_of, _REAL, _INT, _INT, _INT, _REAL, _REAL
)
reaching: Callable[[int, int, int, float], int] = define_intrinsic(
    _reaching, _INT, _INT, _INT, _INT, _REAL
)
rank_of: Callable[[float], int] = define_intrinsic(_rank_of, _INT, _REAL)
score_of: Callable[[int], float] = define_intrinsic(_score_of, _REAL, _INT)
