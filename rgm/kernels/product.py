"""Matrix products: the fused linear layer, and the gradient of its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rgm.kernels.activations import LINEAR, activate
from rgm.kernels.jit import Kernel, inline, kernel, routine
from rgm.kernels.memory import WORKSPACE
from rgm.kernels.simd import keep, load, matrix, present, store, stride
from rgm.kernels.target import LANES
from rgm.kernels.tiles import PANEL, TILE_ROWS, add_transposed_strip, multiply_strip, transpose_square
from rgm.kernels.types import Floats, Matrix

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


@routine
def pack_rows(packed: Floats, weights: Matrix, depth: int, width: int) -> None:
    """Pack weights of [depth, width] into panels, with zeros to fill the last."""
    for step in range(depth):
        for column in range(0, width, PANEL):
            source, out = weights[step] + column, packed + column * depth + step * PANEL
            if column + PANEL <= width:
                store(out, load(source), LANES)
                store(out + LANES, load(source + LANES), LANES)
            else:
                store(out, keep(load(source), width - column, 0.0), LANES)
                store(out + LANES, keep(load(source + LANES), width - column - LANES, 0.0), LANES)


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
    part = min(depth, DEPTH_BLOCK)
    span = width if rows <= TILE_ROWS else max(WEIGHT_BLOCK // part // (4 * PANEL), 1) * 4 * PANEL
    for top in range(0, rows, ROW_BLOCK):
        bottom = min(top + ROW_BLOCK, rows)
        for step in range(0, depth, part):
            for column in range(0, width, span):
                columns, weights = min(span, width - column), packed + column * depth + step * PANEL
                row = top
                while row < bottom:
                    # Seven to nine rows go as four and the rest: a tile of one row leaves the multipliers idle.
                    height = 4 if TILE_ROWS < bottom - row <= TILE_ROWS + 3 else min(TILE_ROWS, bottom - row)
                    block = rows_from(out, row, column)
                    base = block if step else rows_from(initial, row, column)
                    inputs, steps = rows_from(x, row, step), min(part, depth - step)
                    multiply_strip(height, inputs, steps, weights, depth * PANEL, base, block, columns)
                    if code != LINEAR and step + part >= depth:
                        for each in range(height):
                            activate(code, block[each], block[each], columns)
                    row += height


@kernel
def fused_linear(
    start: int, stop: int, out: Matrix, initial: Matrix, x: Matrix, packed: Floats, depth: int, width: int, code: int
) -> None:
    """out = activation(initial + x @ weights). `initial` is null, a bias, other rows, or `out` itself."""
    out, initial, x = rows_from(out, start, 0), rows_from(initial, start, 0), rows_from(x, start, 0)
    multiply(stop - start, out, initial, x, packed, depth, width, code)


@routine
def _add_strip(strip: Floats, rows: int, packed: Floats, out: Matrix, width: int) -> None:
    add_transposed_strip(matrix(strip, 1), rows, packed, rows * PANEL, out, width)


@kernel
def add_weight_gradient(
    start: int, stop: int, d_weights: Matrix, x: Matrix, d_out: Matrix, height: int, width: int, workspace: Floats
) -> None:
    """d_weights[height, width] += x.T @ d_out, in place, as one term for each `GRADIENT_ROWS` rows.

    `workspace` holds `WORKSPACE` floats.
    """
    spare = workspace + GRADIENT_ROWS * GRADIENT_WIDTH
    strips = spare + TILE_ROWS * GRADIENT_WIDTH
    for first in range(start, stop, GRADIENT_ROWS):
        rows = min(GRADIENT_ROWS, stop - first)
        for top in range(0, height, GRADIENT_HEIGHT):
            count = min(GRADIENT_HEIGHT, height - top)
            for row in range(rows):
                source, out = x[first + row] + top, strips + row * TILE_ROWS
                for at in range(0, count, TILE_ROWS):
                    for lane in range(0, TILE_ROWS, LANES):  # what spills over is overwritten by the next row
                        store(out + lane, load(source + at + lane), LANES)
                    out += STRIP_SIZE
            for column in range(0, width, GRADIENT_WIDTH):
                columns = min(GRADIENT_WIDTH, width - column)
                pack_rows(workspace, rows_from(d_out, first, column), rows, columns)
                for at in range(0, count, TILE_ROWS):
                    strip, block = strips + at // TILE_ROWS * STRIP_SIZE, rows_from(d_weights, top + at, column)
                    if at + TILE_ROWS <= count:
                        _add_strip(strip, rows, workspace, block, columns)
                        continue
                    # A short last strip runs at full height into spare rows, of which the real ones are kept.
                    for lane in range(0, TILE_ROWS * GRADIENT_WIDTH, LANES):
                        store(spare + lane, 0.0, LANES)
                    _add_strip(strip, rows, workspace, matrix(spare, GRADIENT_WIDTH), columns)
                    for row in range(count - at):
                        for lane in range(0, columns, LANES):
                            total = load(block[row] + lane) + load(spare + row * GRADIENT_WIDTH + lane)
                            store(block[row] + lane, total, columns - lane)
