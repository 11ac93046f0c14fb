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


def in_int8(values, block, bits=8):
    """Each block of each row in multiples of 1/127 of its largest magnitude, as float64.

    For weights of 8 `bits`, the sums of the first two values, the next two and so on count towards that.
    """

    def rounded(part):
        sums = np.add.reduceat(part, range(0, part.shape[1], 2), axis=1) if bits == 8 else part
        top = np.abs(np.hstack([part, sums])).max(axis=1, keepdims=True, initial=1e-30)
        return np.rint(part * (np.float32(127) / top)) * top.astype(np.float64) / 127

    parts = np.split(np.asarray(values, np.float32), range(block, values.shape[1], block), axis=1)
    return np.hstack(list(map(rounded, parts)))
