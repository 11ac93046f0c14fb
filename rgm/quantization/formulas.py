"""Symmetric quantisation, and the plain layout in which users and checkpoints see it."""

import numpy as np
from numpy.typing import ArrayLike

from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Quantization
from rgm.ragged.value import Array

BITS_BY_NAME = {"int8": 8, "int4": 4, "weight_only_int8": 8, "weight_only_int4": 4}
GROUP_SIZES = (-1, 32, 64, 128)
ACTIVATIONS = ("float32", "int8")
# A scale for each column costs int8 nothing in accuracy. int4 needs groups, and 64 rows keep it 7 times smaller.
DEFAULT_GROUP_SIZES = {8: -1, 4: 64}


def bits_of(weight_dtype: str) -> int:
    """The bits of `weight_dtype`, which is 'int8' or 'int4', with or without 'weight_only_' before it."""
    if not isinstance(weight_dtype, str) or weight_dtype not in BITS_BY_NAME:
        raise ConfigError(f"weights can be 'int8' or 'int4', not {weight_dtype!r}")
    return BITS_BY_NAME[weight_dtype]


def check_format(bits: int, group_size: int, activations: str = "float32") -> None:
    """Raise a `ConfigError` unless the kernels support a format.

    Args:
        bits: 8 or 4.
        group_size: One of `GROUP_SIZES`.
        activations: One of `ACTIVATIONS`.
    """
    if bits not in (8, 4):
        raise ConfigError(f"weights can have 8 or 4 bits, not {bits!r}")
    if not isinstance(group_size, int | np.integer) or group_size not in GROUP_SIZES:
        raise ConfigError(f"group_size can be 32, 64, 128, or -1 for a scale for each column, not {group_size!r}")
    if not isinstance(activations, str) or activations not in ACTIVATIONS:
        raise ConfigError(f"activations can be 'float32' or 'int8', not {activations!r}")


def chosen_form(bits: int, group_size: int | None, activations: str = "float32") -> Quantization:
    """The checked form for a user's choice.

    Args:
        bits: 8 or 4.
        group_size: One of `GROUP_SIZES`, or None for the default with those bits.
        activations: One of `ACTIVATIONS`.
    """
    size = DEFAULT_GROUP_SIZES.get(bits, -1) if group_size is None else group_size
    check_format(bits, size, activations)
    return Quantization(int(bits), int(size), activations=activations)


def described(form: Quantization) -> str:
    """A `form` in words, as in 'int4, groups of 64 in a column'."""
    line = "row" if form.by_row else "column"
    groups = f"by {line}" if form.group_size == -1 else f"groups of {form.group_size} in a {line}"
    return f"int{form.bits}, {groups}" + (", int8 activations" if form.activations == "int8" else "")


def weight_quantize(weight: ArrayLike, algo: str = "int8", group_size: int = -1) -> tuple[Array, Array]:
    """Quantise a matrix symmetrically to `(q, scale)`, where a weight is about `q * scale`.

    Each group of rows in each column has `scale = max |w| / B`, with B 127 for int8 and 7 for int4. Ties round away
    from zero, a group of zeros has `q = 0`, and the last group may be short.

    Args:
        weight: Finite numbers, [K, N].
        algo: 'int8' or 'int4'; or 'weight_only_int8' or 'weight_only_int4', which mean the same.
        group_size: The rows that share a scale in each column: 32, 64, 128, or -1 for all.

    Returns:
        `q` is int8 [K, N], or for 'int4' uint8 [K, ceil(N / 2)] with even columns in the low half of a byte, in two's
        complement. `scale` is float32 [N], or [ceil(K / group_size), N] with groups.

    Example:
        q, scale = weight_quantize(weight, "int4", group_size=64)
        approximate = weight_dequantize(q, scale, "int4", group_size=64)
    """
    bits = bits_of(algo)
    levels, scale = to_levels(weight, bits, group_size)
    return to_bytes(levels, bits), scale[0] if group_size == -1 else scale


def weight_dequantize(q: ArrayLike, scale: ArrayLike, algo: str = "int8", group_size: int = -1) -> Array:
    """The float32 [K, N] weights that a result of `weight_quantize` stands for.

    Args:
        q: The quantised weights.
        scale: Their scales.
        algo: As it was given to `weight_quantize`.
        group_size: As it was given to `weight_quantize`.
    """
    return to_floats(*from_bytes(q, scale, bits_of(algo), group_size), group_size)


def to_levels(weight: ArrayLike, bits: int, group_size: int) -> tuple[Array, Array]:
    """Quantise a matrix to integer levels, int8 [K, N], and their scales, float32 [groups, N].

    Args:
        weight: Finite numbers, [K, N].
        bits: 8 or 4.
        group_size: The rows that share a scale, or -1 for all.
    """
    check_format(bits, group_size)
    given = np.asarray(weight)
    if given.ndim != 2 or not given.size or given.dtype.kind not in "iuf":
        raise DataError(f"weights must be a matrix of numbers, not {given.dtype} {list(given.shape)}")
    if not (usable := np.abs(given) <= np.finfo(np.float32).max).all():
        row, column = np.argwhere(~usable)[0]
        raise DataError(f"weights must be finite to be quantised, but [{row}, {column}] is {given[row, column]}")
    values, highest = given.astype(np.float32), 2 ** (bits - 1) - 1
    starts = np.arange(0, len(values), len(values) if group_size == -1 else group_size)
    scale = np.maximum.reduceat(np.abs(values), starts) / np.float32(highest)
    exact = values / _for_each_row(np.where(scale > 0, scale, np.float32(1)), len(values), group_size)
    whole = np.trunc(exact)
    rounded = whole + np.trunc(2 * (exact - whole))  # ties go away from zero; adding 0.5 would round up 0.49999997
    return np.clip(rounded, -highest, highest).astype(np.int8), scale


def to_floats(levels: Array, scale: Array, group_size: int) -> Array:
    """The float32 matrix that a result of `to_levels` stands for.

    Args:
        levels: int8 [K, N].
        scale: float32 [groups, N].
        group_size: The rows that share a scale, or -1 for all.
    """
    return np.asarray(levels * _for_each_row(scale, len(levels), group_size), np.float32)


def to_bytes(levels: Array, bits: int) -> Array:
    """Levels in the layout of `weight_quantize`'s `q`.

    Args:
        levels: int8 [K, N].
        bits: 8 or 4.
    """
    if bits == 8:
        return np.ascontiguousarray(levels)
    halves = np.pad(levels, ((0, 0), (0, levels.shape[1] % 2))).view(np.uint8) & 15
    return np.ascontiguousarray(halves[:, ::2] | halves[:, 1::2] << 4)


def from_bytes(q: ArrayLike, scale: ArrayLike, bits: int, group_size: int) -> tuple[Array, Array]:
    """The levels and [groups, N] scales in a result of `weight_quantize`. Raises `DataError` if it is malformed.

    Args:
        q: The quantised weights.
        scale: Their scales.
        bits: 8 or 4.
        group_size: The rows that share a scale, or -1 for all.
    """
    check_format(bits, group_size)
    stored, scales, wanted = np.asarray(q), np.asarray(scale), np.dtype(np.int8 if bits == 8 else np.uint8)
    if stored.ndim != 2 or not stored.size or stored.dtype != wanted:
        raise DataError(f"int{bits} weights must be a matrix of {wanted}, not {stored.dtype} {list(stored.shape)}")
    width = scales.shape[-1] if scales.ndim else 0
    groups = () if group_size == -1 else (-(-len(stored) // group_size),)
    if scales.shape != (*groups, width) or stored.shape[1] != -(-width * bits // 8) or scales.dtype.kind != "f":
        found = f"{scales.dtype} {list(scales.shape)}"
        raise DataError(
            f"a scale of {found} does not match int{bits} weights {list(stored.shape)} with group_size {group_size}"
        )
    if not ((scales >= 0) & (scales <= np.finfo(np.float32).max)).all():
        raise DataError("a scale must be finite and not negative")
    if bits == 4:
        high_halves = np.stack([stored << 4, stored], axis=2).view(np.int8).reshape(len(stored), -1)
        stored = np.right_shift(high_halves, 4, out=high_halves)[:, :width]
    return stored, scales.astype(np.float32).reshape(-1, width)


def _for_each_row(scale: Array, count: int, group_size: int) -> Array:
    """The [groups, N] scales, repeated so that they broadcast against `count` rows."""
    return scale if group_size == -1 else scale[np.arange(count) // group_size]
