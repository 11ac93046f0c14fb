"""Arrays that kernels may read a whole vector at a time."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64
SLACK = 1024  # the widest tile of the product reads this far past its last column


def allocate(count: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros, aligned to a cache line and followed by slack. Pages take no memory until they are touched."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
