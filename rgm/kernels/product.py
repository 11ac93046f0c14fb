"""Matrix products: the fused linear layer, and the gradient of its weights.

The loops around the tiles are made by functions, since `rgm.kernels.bfloat16` wants the same around its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rgm.kernels.activations import LINEAR, activate
from rgm.kernels.jit import Kernel, inline, kernel, routine
from rgm.kernels.memory import WORKSPACE
from rgm.kernels.rows import clear, is_zero, put
from rgm.kernels.simd import keep, load, matrix, present, store, stride
from rgm.kernels.target import LANES
from rgm.kernels.tiles import PANEL, TILE_ROWS, add_transposed_strip, multiply_strip, transpose_square
from rgm.kernels.types import Floats, Matrix, Vector

# A strip of inputs stays in the first cache, while a block of weights streams past it from the second.
DEPTH_BLOCK = 512
WEIGHT_BLOCK = 32768
ROW_BLOCK = 40 * TILE_ROWS
GRADIENT_ROWS, GRADIENT_HEIGHT, GRADIENT_WIDTH = 192, 44 * TILE_ROWS, 128
STRIP_SIZE = GRADIENT_ROWS * TILE_ROWS + 16
assert (GRADIENT_ROWS + TILE_ROWS) * GRADIENT_WIDTH + GRADIENT_HEIGHT // TILE_ROWS * STRIP_SIZE <= WORKSPACE


class Product(NamedTuple):
    """A call of a matrix product's kernel, which threads can divide by columns of the result.

    Args:
        kernel: The kernel to call.
        depth: The inner dimension of the product.
        width: The number of columns of the result.
        operands: Given the first column, the count of columns and a workspace, gives the operands that follow the
            range of rows.
    """

    kernel: Kernel
    depth: int
    width: int
    operands: Callable[[int, int, Any], Sequence[Any]]


@inline
def rows_from(rows: Matrix, first: int, column: int) -> Matrix:
    """The submatrix whose corner is [first, column]. A null matrix stays null."""
    return matrix(rows[first] + column, stride(rows)) if present(rows) else rows


@inline
def span_of(rows: int, depth: int, width: int) -> int:
    """The columns of weights, each of `depth` words, that all rows are multiplied by before the next are read."""
    return width if rows <= TILE_ROWS else max(WEIGHT_BLOCK // depth // (4 * PANEL), 1) * 4 * PANEL


@inline
def strip_height(rows: int) -> int:
    """How many of the remaining rows the next strip takes."""
    # Seven to nine rows go as four and the rest: a tile of one row leaves the multipliers idle.
    return 4 if TILE_ROWS < rows <= TILE_ROWS + 3 else min(TILE_ROWS, rows)


def row_packer(per_word: int, load_step: Callable[[Matrix, int, int], Vector]) -> Callable[..., None]:
    """Make `pack_rows` for a format.

    Args:
        per_word: The steps of the depth in one word.
        load_step: Given a matrix, a row and its number of rows, gives a vector of the words that start at that row.
    """

    @routine
    def pack_rows(packed: Floats, weights: Matrix, depth: int, width: int) -> None:
        """Pack weights of [depth, width] into panels, with zeros to fill the last."""
        words = (depth + per_word - 1) // per_word
        for step in range(words):
            for column in range(0, width, PANEL):
                out = packed + column * words + step * PANEL
                left = load_step(weights + column, step * per_word, depth)
                right = load_step(weights + column + LANES, step * per_word, depth)
                store(out, left, LANES)
                store(out + LANES, right, LANES)
                if column + PANEL > width:
                    store(out, keep(left, width - column, 0.0), LANES)
                    store(out + LANES, keep(right, width - column - LANES, 0.0), LANES)

    return pack_rows


def block_multiplier(multiply_strip: Callable[..., None]) -> Callable[..., None]:
    """Make `multiply_block` from a format's `multiply_strip`."""

    @inline
    def multiply_block(
        rows: int,
        out: Matrix,
        initial: Matrix,
        x: Matrix,
        packed: Floats,
        panel_depth: int,
        depth: int,
        width: int,
        code: int,
    ) -> None:
        """As `multiply`, for one block of rows and of the depth. That is `depth` of each panel's words."""
        span = span_of(rows, depth, width)
        for column in range(0, width, span):
            columns, weights, row = min(span, width - column), packed + column * panel_depth, 0
            while row < rows:
                height, block = strip_height(rows - row), rows_from(out, row, column)
                base = rows_from(initial, row, column)
                multiply_strip(height, rows_from(x, row, 0), depth, weights, panel_depth * PANEL, base, block, columns)
                if code != LINEAR:
                    for each in range(height):
                        activate(code, block[each], block[each], columns)
                row += height

    return multiply_block


def gradient_adder(
    per_word: int,
    load_step: Callable[[Matrix, int, int], Vector],
    pack_rows: Callable[..., None],
    add_transposed_strip: Callable[..., None],
) -> Callable[..., None]:
    """Make the body of `add_weight_gradient` for a format. The first two arguments are those of `row_packer`."""

    @routine
    def add_strip(strip: Floats, words: int, packed: Floats, out: Matrix, width: int) -> None:
        add_transposed_strip(matrix(strip, 1), words, packed, words * PANEL, out, width)

    @inline
    def add_gradient(
        start: int, stop: int, d_weights: Matrix, x: Matrix, d_out: Matrix, height: int, width: int, workspace: Floats
    ) -> None:
        spare = workspace + GRADIENT_ROWS * GRADIENT_WIDTH
        strips = spare + TILE_ROWS * GRADIENT_WIDTH
        for first in range(start, stop, GRADIENT_ROWS):
            rows = min(GRADIENT_ROWS, stop - first)
            words = (rows + per_word - 1) // per_word
            for top in range(0, height, GRADIENT_HEIGHT):
                count, source = min(GRADIENT_HEIGHT, height - top), rows_from(x, first, top)
                for step in range(words):
                    out = strips + step * TILE_ROWS
                    for at in range(0, count, TILE_ROWS):
                        for lane in range(0, TILE_ROWS, LANES):  # what spills over is overwritten by the next step
                            store(out + lane, load_step(source + at + lane, step * per_word, rows), LANES)
                        out += STRIP_SIZE
                for column in range(0, width, GRADIENT_WIDTH):
                    columns = min(GRADIENT_WIDTH, width - column)
                    pack_rows(workspace, rows_from(d_out, first, column), rows, columns)
                    for at in range(0, count, TILE_ROWS):
                        strip, block = strips + at // TILE_ROWS * STRIP_SIZE, rows_from(d_weights, top + at, column)
                        if at + TILE_ROWS <= count:
                            add_strip(strip, words, workspace, block, columns)
                            continue
                        # A short last strip runs at full height into spare rows, of which the real ones are kept.
                        clear(spare, TILE_ROWS * GRADIENT_WIDTH)
                        add_strip(strip, words, workspace, matrix(spare, GRADIENT_WIDTH), columns)
                        for row in range(count - at):
                            put(block[row], True, spare + row * GRADIENT_WIDTH, columns)

    return add_gradient


@inline
def _load_row(rows: Matrix, row: int, count: int) -> Vector:
    return load(rows[row])


pack_rows = row_packer(1, _load_row)
_multiply_block = block_multiplier(multiply_strip)
_add_gradient = gradient_adder(1, _load_row, pack_rows, add_transposed_strip)


@inline
def _first_nonzero(start: int, stop: int, x: Matrix, width: int) -> int:
    """The first row that is not all zeros, or `stop`. Most memories are zeros in their first frame."""
    for row in range(start, stop):
        if x[row][0] != 0 or not is_zero(x[row], width):
            return row
    return stop


@kernel
def pack(packed: Floats, weights: Matrix, depth: int, width: int, transposed: bool) -> None:
    """Pack weights that are stored as [depth, width], or as [width, depth] when transposed."""
    # A panel at a time: other cores hold these lines from the last batch, and only a run of writes is fetched ahead.
    for first in range(0, width, PANEL):
        out, count = packed + first * depth, min(PANEL, width - first)
        if not transposed:
            pack_rows(out, weights + first, depth, count)
            continue
        squares = depth - depth % LANES if count == PANEL else 0
        for step in range(0, squares, LANES):
            for lane in range(0, PANEL, LANES):
                transpose_square(matrix(out + step * PANEL + lane, PANEL), rows_from(weights, first + lane, step))
        for step in range(squares, depth):
            for lane in range(count):
                out[step * PANEL + lane] = weights[first + lane][step]


@routine
def multiply(
    rows: int, out: Matrix, initial: Matrix, x: Matrix, packed: Floats, depth: int, width: int, code: int
) -> None:
    """out[rows, width] = activation(initial + x[rows, depth] @ weights), blocked for the caches."""
    needed = depth if _first_nonzero(0, rows, x, depth) < rows else 1  # one step still adds `initial` and activates
    for top in range(0, rows, ROW_BLOCK):
        count, block = min(ROW_BLOCK, rows - top), rows_from(out, top, 0)
        for step in range(0, needed, DEPTH_BLOCK):
            base, steps = block if step else rows_from(initial, top, 0), min(DEPTH_BLOCK, needed - step)
            inputs, finish = rows_from(x, top, step), code if step + steps == needed else LINEAR
            _multiply_block(count, block, base, inputs, packed + step * PANEL, depth, steps, width, finish)


@kernel
def fused_linear(
    start: int, stop: int, out: Matrix, initial: Matrix, x: Matrix, packed: Floats, depth: int, width: int, code: int
) -> None:
    """out = activation(initial + x @ weights). `initial` is null, a bias, other rows, or `out` itself."""
    out, initial, x = rows_from(out, start, 0), rows_from(initial, start, 0), rows_from(x, start, 0)
    multiply(stop - start, out, initial, x, packed, depth, width, code)


@kernel
def add_weight_gradient(
    start: int, stop: int, d_weights: Matrix, x: Matrix, d_out: Matrix, height: int, width: int, workspace: Floats
) -> None:
    """d_weights[height, width] += x.T @ d_out, in place, as one term for each `GRADIENT_ROWS` rows.

    `workspace` holds `WORKSPACE` floats.
    """
    _add_gradient(_first_nonzero(start, stop, x, height), stop, d_weights, x, d_out, height, width, workspace)
