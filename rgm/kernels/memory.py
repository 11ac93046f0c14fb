"""Arrays that kernels may read a whole vector at a time."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64
SLACK = 1024  # the widest tile of the product reads this far past its last column
WORKSPACE = 2**18  # the floats that each thread has for a kernel to work in


def allocate(count: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array of `count` zeros, aligned to a cache line and followed by `SLACK`. Untouched pages take no memory."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype)


def round_up(count: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
