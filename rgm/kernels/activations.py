"""Activation functions over contiguous floats, and their derivatives. Kernels name one by its number in `CODES`."""

from __future__ import annotations

from rgm.kernels.functions import bounded_exp, exp, expm1, log, log1p, logistic, sigmoid, sine, tanh
from rgm.kernels.jit import inline, routine
from rgm.kernels.simd import absolute, deposit, fma, if_less, load, maximum, minimum, splat, sqrt, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Vector

# Those before ABS find their slope from their output, so they can overwrite their input and fuse with a product.
NAMES = ("linear", "tanh", "sigmoid", "relu", "brelu", "softrelu", "stanh", "exp", "sqrt", "reciprocal", "softplus")
NAMES_NEEDING_INPUT = ("abs", "square", "log", "gelu", "silu", "sin")
CODES = {name: code for code, name in enumerate(NAMES + NAMES_NEEDING_INPUT)}
LINEAR, TANH, SIGMOID, RELU, BRELU, SOFTRELU, STANH, EXP, SQRT, RECIPROCAL, SOFTPLUS = range(len(NAMES))
ABS, SQUARE, LOG, GELU, SILU, SIN = range(len(NAMES), len(CODES))

STANH_SCALE = 1.7159
GELU_SCALE, GELU_CUBE = 0.7978845608028654, 0.044715


@inline
def _rare(code: int, x: Vector) -> Vector:
    """The activations that have no loop of their own in `activate`."""
    if code == BRELU:
        return minimum(maximum(x, 0.0), 24.0)
    if code == SOFTRELU:
        return log1p(bounded_exp(minimum(maximum(x, -40.0), 40.0)))
    if code == STANH:
        return STANH_SCALE * tanh(x * (2 / 3))
    if code == EXP:
        return exp(x)
    if code == SQRT:
        return sqrt(x)
    if code == RECIPROCAL:
        return 1.0 / x
    if code == SOFTPLUS:
        return maximum(x, 0.0) + log1p(exp(0.0 - absolute(x)))
    if code == ABS:
        return absolute(x)
    if code == SQUARE:
        return x * x
    if code == LOG:
        return log(x)
    if code == GELU:
        return 0.5 * x * (1.0 + tanh(GELU_SCALE * fma(GELU_CUBE * x * x, x, x)))
    if code == SILU:
        return x * logistic(x)
    if code == SIN:
        return sine(x, 0.0)
    return x


@routine
def activate(code: int, out: Floats, x: Floats, count: int) -> None:
    """out[:count] = activation(x[:count]). `out` may be `x`."""
    if code == TANH:
        for at in range(0, count, LANES):
            store(out + at, tanh(load(x + at)), count - at)
    elif code == SIGMOID:
        for at in range(0, count, LANES):
            store(out + at, sigmoid(load(x + at)), count - at)
    elif code == RELU:
        for at in range(0, count, LANES):
            store(out + at, maximum(load(x + at), 0.0), count - at)
    else:
        for at in range(0, count, LANES):
            store(out + at, _rare(code, load(x + at)), count - at)


@routine
def _rare_slope(code: int, seen: Vector) -> Vector:
    if code == BRELU:
        return if_less(0.0, seen, if_less(seen, 24.0, 1.0, 0.0), 0.0)
    if code == SOFTRELU:
        return 0.0 - expm1(0.0 - seen)
    if code == STANH:
        return (2 / 3) * (STANH_SCALE - seen * seen / STANH_SCALE)
    if code == EXP:
        return seen
    if code == SQRT:
        return 0.5 / seen
    if code == RECIPROCAL:
        return 0.0 - seen * seen
    if code == SOFTPLUS:
        return 0.0 - expm1(maximum(0.0 - seen, -87.0))
    if code == ABS:
        return if_less(0.0, seen, 1.0, if_less(seen, 0.0, -1.0, 0.0))
    if code == SQUARE:
        return seen + seen
    if code == LOG:
        return 1.0 / seen
    if code == GELU:
        curve = tanh(GELU_SCALE * fma(GELU_CUBE * seen * seen, seen, seen))
        inner = GELU_SCALE * fma(3 * GELU_CUBE * seen, seen, 1.0)
        return 0.5 * (1.0 + curve + seen * (1.0 - curve * curve) * inner)
    if code == SILU:
        gate = logistic(seen)
        return gate * fma(seen, 1.0 - gate, 1.0)
    if code == SIN:
        return sine(seen, 0.5)
    return splat(1.0)


@inline
def slope(code: int, seen: Vector) -> Vector:
    """The derivative of an activation. `seen` is its output, or its input for `NAMES_NEEDING_INPUT`."""
    if code == SIGMOID:
        return seen * (1.0 - seen)
    if code == TANH:
        return 1.0 - seen * seen
    if code == RELU:
        return if_less(0.0, seen, 1.0, 0.0)
    return _rare_slope(code, seen)


@inline
def _times_slope(code: int, d_x: Floats, accumulate: bool, d_out: Floats, seen: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        deposit(d_x + at, load(d_out + at) * slope(code, load(seen + at)), count - at, accumulate)


@routine
def activate_backward(code: int, d_x: Floats, accumulate: bool, d_out: Floats, seen: Floats, count: int) -> None:
    """d_x[:count] (+)= d_out * slope(seen)."""
    # With a constant code, the common ones get loops that neither branch nor call.
    if code == TANH:
        _times_slope(TANH, d_x, accumulate, d_out, seen, count)
    elif code == SIGMOID:
        _times_slope(SIGMOID, d_x, accumulate, d_out, seen, count)
    elif code == RELU:
        _times_slope(RELU, d_x, accumulate, d_out, seen, count)
    else:
        _times_slope(code, d_x, accumulate, d_out, seen, count)
