"""The kernels that add up gradients after an exchange."""

from __future__ import annotations

from rgm.kernels.jit import kernel
from rgm.kernels.rows import put, sparse_row
from rgm.kernels.simd import matrix
from rgm.kernels.types import Doubles, Floats, Ints
from rgm.runtime.gradients import BLOCK, add_squares


@kernel
def add_parts(own: Floats, count: int, theirs: Floats, stride: int, others: int, squares: Doubles) -> None:
    """Add the other ranks' parts to this one's in order of rank, and the result's squared norm to `squares`."""
    for first in range(0, count, BLOCK):
        size = min(BLOCK, count - first)
        for other in range(others):
            put(own + first, True, theirs + other * stride + first, size)
        add_squares(squares, own + first, size)


@kernel
def add_rows_by_id(values: Floats, used: Ints, height: int, width: int, rows: Floats, ids: Ints, count: int) -> None:
    """Make a table's gradient the sum of these rows, in their order."""
    for slot in range(used[0]):
        used[1 + used[1 + height + slot]] = 0
    used[0] = 0
    for row in range(count):
        put(sparse_row(matrix(values, width), used, height, width, ids[row]), True, rows + row * width, width)


@kernel
def add_row_squares(values: Floats, used: Ints, width: int, part: int, parts: int, squares: Doubles) -> None:
    """Add to `squares` the squared norm of one of `parts` equal parts of a table's used rows."""
    stop = used[0] * (part + 1) // parts * width
    for first in range(used[0] * part // parts * width, stop, BLOCK):
        add_squares(squares, values + first, min(BLOCK, stop - first))
