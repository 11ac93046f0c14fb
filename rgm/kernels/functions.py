"""Vector exp, log, sigmoid, tanh and sine. The manual has their error bounds, under Precision."""

# mypy: no-warn-return-any
from __future__ import annotations

import math

from rgm.kernels.jit import Builder, inline, primitive
from rgm.kernels.simd import LANE_BITS, fma, if_less, maximum, minimum
from rgm.kernels.types import VECTOR, Vector

INFINITY = float("inf")
LOG2_E = 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469057e-4  # the high part times a small integer is exact
# Adding 1.5 * 2**23 rounds to an integer and leaves it in the low bits; 127 is the bias of the exponent.
ROUNDER = 12582912.0 + 127.0
PI_HIGH, PI_MIDDLE, PI_LOW = 3.140625, 9.67502593994140625e-4, 1.509957990978376e-7  # split as ln 2 is


@primitive
def _power_of_two(builder: Builder, rounded: Vector) -> Vector:
    """2**k, where `rounded` is k + ROUNDER."""
    return builder.bitcast(builder.shl(builder.bitcast(rounded, LANE_BITS), LANE_BITS(23)), VECTOR)


@inline
def _reduced_expm1(x: Vector, rounded: Vector) -> Vector:
    """exp(r) - 1 by its series, where x = k ln 2 + r."""
    k = rounded - ROUNDER
    r = fma(k, -LN2_LOW, fma(k, -LN2_HIGH, x))
    return fma(fma(fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6), r, 1 / 2), r * r, r)


@inline
def bounded_exp(x: Vector) -> Vector:
    """exp(x) for x from -87 to 88."""
    rounded = fma(x, LOG2_E, ROUNDER)
    scale = _power_of_two(rounded)
    return fma(_reduced_expm1(x, rounded), scale, scale)


@inline
def exp(x: Vector) -> Vector:
    """exp(x), which overflows to infinity and underflows to 0."""
    half = bounded_exp(minimum(maximum(x * 0.5, -87.0), 88.0))
    return half * half  # so that overflow and underflow come out by themselves


@inline
def sigmoid(x: Vector) -> Vector:
    """1 / (1 + exp(-x)).

    As in the original trainer, x is clipped to [-40, 13], so that log(p) and log(1 - p) stay finite.
    """
    return 1.0 / (1.0 + bounded_exp(minimum(maximum(0.0 - x, -13.0), 40.0)))


@inline
def logistic(x: Vector) -> Vector:
    """1 / (1 + exp(-x)), with no clipping."""
    return 1.0 / (1.0 + exp(0.0 - x))


@inline
def expm1(x: Vector) -> Vector:
    """exp(x) - 1, precise near zero, for x from -87 to 88."""
    rounded = fma(x, LOG2_E, ROUNDER)
    scale = _power_of_two(rounded)
    return fma(_reduced_expm1(x, rounded), scale, scale - 1.0)


@inline
def tanh(x: Vector) -> Vector:
    grown = expm1(minimum(maximum(x + x, -20.0), 20.0))
    return grown / (grown + 2.0)


@primitive
def _nearest_exponent(builder: Builder, x: Vector) -> Vector:
    """The k that puts x / 2**k between sqrt(1/2) and sqrt(2)."""
    above = builder.sub(builder.bitcast(x, LANE_BITS), LANE_BITS(0x3F3504F3))
    return builder.sitofp(builder.ashr(above, LANE_BITS(23)), VECTOR)


@primitive
def _without_exponent(builder: Builder, x: Vector, k: Vector) -> Vector:
    exponent = builder.shl(builder.fptosi(k, LANE_BITS), LANE_BITS(23))
    return builder.bitcast(builder.sub(builder.bitcast(x, LANE_BITS), exponent), VECTOR)


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm: minus infinity at 0, and NaN below it."""
    k = _nearest_exponent(x)
    mantissa = _without_exponent(x, k)
    s = (mantissa - 1.0) / (mantissa + 1.0)  # log(m) = 2 atanh(s)
    square = s * s
    series = fma(fma(fma(fma(square, 2 / 9, 2 / 7), square, 2 / 5), square, 2 / 3), square, 2.0)
    finite = fma(k, LN2_HIGH, fma(k, LN2_LOW, s * series))
    outside = (x - 1.0) * INFINITY  # minus infinity at 0, and infinity at infinity
    outside = if_less(x, 0.0, outside * 0.0, outside)
    return if_less(0.0, x, if_less(x, INFINITY, finite, outside), outside)


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x) for x >= 0, with the rounding error of the sum put back."""
    total = 1.0 + x
    return log(total) + (x - (total - 1.0)) / total


@primitive
def _negated_if_odd(builder: Builder, x: Vector, rounded: Vector) -> Vector:
    """x times (-1)**k, where `rounded` is k + ROUNDER."""
    sign = builder.shl(builder.not_(builder.bitcast(rounded, LANE_BITS)), LANE_BITS(31))
    return builder.bitcast(builder.xor(builder.bitcast(x, LANE_BITS), sign), VECTOR)


@inline
def sine(x: Vector, half_turns: float) -> Vector:
    """sin(x + half_turns * pi), by its series about the nearest multiple of pi. So 0.5 gives the cosine."""
    rounded = fma(x, 1 / math.pi, half_turns) + ROUNDER
    k = rounded - ROUNDER - half_turns
    r = fma(k, -PI_LOW, fma(k, -PI_MIDDLE, fma(k, -PI_HIGH, x)))
    square = r * r
    series = fma(fma(fma(fma(square, -1 / 39916800, 1 / 362880), square, -1 / 5040), square, 1 / 120), square, -1 / 6)
    return _negated_if_odd(fma(series * square, r, r), rounded)
