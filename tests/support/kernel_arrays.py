"""Operands for calling kernels directly, and the roundings of the narrow products in plain numpy."""

import numpy as np

from rgm.kernels.memory import allocate

SENTINEL = 12345.0


def padded(values):
    """The values as rows of a wider matrix, whose other elements no kernel may change."""
    rows, width = values.shape
    whole = allocate((rows + 1) * (width + 3)).reshape(rows + 1, width + 3)
    whole[:] = SENTINEL
    whole[:rows, :width] = values
    return whole, whole[:rows, :width]


def assert_intact(whole):
    assert (whole[-1] == SENTINEL).all()
    assert (whole[:, -3:] == SENTINEL).all()


def in_bfloat16(values):
    """The nearest numbers with 8 significant bits, ties to even, as float64."""
    fraction, exponent = np.frexp(np.asarray(values, np.float32).astype(np.float64))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def in_int8(values, block):
    """The nearest multiples of 1/127 of the largest magnitude in each block of each row, as float64."""
    parts = np.split(np.asarray(values, np.float32), range(block, values.shape[1], block), axis=1)
    tops = [np.abs(part).max(axis=1, keepdims=True, initial=1e-30) for part in parts]
    levels = [np.rint(part * (np.float32(127) / top)) for part, top in zip(parts, tops, strict=True)]
    return np.hstack([each * top.astype(np.float64) / 127 for each, top in zip(levels, tops, strict=True)])
