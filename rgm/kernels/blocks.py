"""Products of small matrices that stay in cache, where neither factor is weights and so packing would not pay.

`(+)=` adds if `accumulate` is set, or else stores. The result must not overlap a factor.
"""

from __future__ import annotations

from rgm.kernels.jit import inline, routine
from rgm.kernels.product import rows_from, strip_height
from rgm.kernels.simd import load, matrix, null_matrix, store, stride
from rgm.kernels.target import LANES
from rgm.kernels.tiles import transpose_square, unpacked_strip
from rgm.kernels.types import Floats, Matrix

MAX_HEAD_SIZE = 256  # so that a head's matrices fit into a thread's workspace


@routine
def _multiply(
    out: Matrix, accumulate: bool, x: Matrix, x_step: int, y: Matrix, rows: int, depth: int, width: int
) -> None:
    row = 0
    while row < rows:
        height, block = strip_height(rows - row), rows_from(out, row, 0)
        base = block if accumulate else null_matrix()
        unpacked_strip(height, rows_from(x, row, 0), x_step, depth, y, base, block, width)
        row += height


@inline
def matmul(out: Matrix, accumulate: bool, x: Matrix, y: Matrix, rows: int, depth: int, width: int) -> None:
    """out[rows, width] (+)= x[rows, depth] @ y[depth, width]."""
    _multiply(out, accumulate, x, 1, y, rows, depth, width)


@inline
def matmul_transposed(out: Matrix, accumulate: bool, x: Matrix, y: Matrix, rows: int, depth: int, width: int) -> None:
    """out[rows, width] (+)= x[depth, rows].T @ y[depth, width]."""
    _multiply(out, accumulate, matrix(x[0], 1), stride(x), y, rows, depth, width)


@routine
def transposed(out: Floats, x: Matrix, rows: int, width: int) -> Matrix:
    """The transpose of x[rows, width], which is written at `out` with its rows padded to whole vectors."""
    result = matrix(out, (rows + LANES - 1) // LANES * LANES)
    whole_rows, whole_columns = rows - rows % LANES, width - width % LANES
    for row in range(0, whole_rows, LANES):
        for column in range(0, whole_columns, LANES):
            transpose_square(rows_from(result, column, row), rows_from(x, row, column))
    for row in range(rows):
        for column in range(whole_columns if row < whole_rows else 0, width):
            result[column][row] = x[row][column]
    return result


@inline
def scale_row(out: Floats, x: Floats, factor: float, width: int) -> None:
    """out[:width] = factor * x[:width]. `out` may be `x`."""
    for column in range(0, width, LANES):
        store(out + column, load(x + column) * factor, width - column)
