"""Products of quantised weights and inputs that are rounded to 8 bits, with integer sums.

Each row of the input is rounded by itself, in blocks with a scale each, so a result depends on no other row. The
weights are read where they lie, in the layout of `rgm.kernels.quantized`.

With weights of 8 bits, a scale also covers the sum of each pair of neighbouring inputs. That is up to twice as
coarse, and lets AVX2 multiply exactly with no work on signs. Every processor rounds so, to give the same predictions.
"""

# mypy: no-warn-return-any
from __future__ import annotations

from llvmlite import ir

from rgm.kernels.activations import LINEAR, activate
from rgm.kernels.integer_tiles import most_rows, multiply_integer_strip
from rgm.kernels.jit import Builder, inline, kernel, primitive
from rgm.kernels.memory import WORKSPACE
from rgm.kernels.product import ROW_BLOCK, rows_from, span_of, strip_height
from rgm.kernels.quantized import panel_words
from rgm.kernels.simd import (
    LANE_BITS,
    absolute,
    if_less,
    keep,
    lane_maximum,
    lane_sum,
    load,
    matrix,
    maximum,
    splat,
    stride,
)
from rgm.kernels.target import LANES
from rgm.kernels.tiles import PANEL
from rgm.kernels.types import LANE, WORD, Floats, Matrix, StoredIds, Vector

ON_DEMAND = True  # see `rgm.kernels.cache.load`
BLOCK = 256  # the most inputs that share a scale
DEPTH_BLOCK = 8 * BLOCK
STRIP_ROWS = most_rows()
HIGHEST = 127  # level
SMALLEST = 1e-30  # the least maximum of a block, so that its inverse is finite
ROUNDER = 1.5 * 2**23  # adding this leaves no fraction
assert ROW_BLOCK * (DEPTH_BLOCK // 4 + 2 * DEPTH_BLOCK // 32) <= WORKSPACE


@primitive
def _store_levels(builder: Builder, at: Floats, first: Vector, second: Vector, bits: int) -> None:
    """Store two vectors of whole numbers as bytes. For weights of 4 bits, the even ones of each eight come first."""
    halves = [
        builder.trunc(builder.fptosi(each, LANE_BITS), ir.VectorType(ir.IntType(8), LANES)) for each in (first, second)
    ]
    orders = list(range(PANEL)), [at // 8 * 8 + at % 4 * 2 + at % 8 // 4 for at in range(PANEL)]
    plain, even_first = (builder.shuffle_vector(*halves, ir.VectorType(LANE, PANEL)(order)) for order in orders)
    levels = builder.select(builder.icmp_signed("==", bits, WORD(8)), plain, even_first)
    builder.store(levels, builder.bitcast(at, levels.type.as_pointer()), align=1)


@primitive
def _pair_sums(builder: Builder, x: Vector) -> Vector:
    """The sum of each even lane and the one after it, in both."""
    return builder.fadd(x, builder.shuffle_vector(x, x, LANE_BITS([lane ^ 1 for lane in range(LANES)])))


@inline
def _levels(x: Floats, remaining: int, factor: float) -> Vector:
    """`x * factor`, rounded to nearest. It is 0 after the `remaining` numbers, and where it is not finite."""
    scaled = keep(load(x), remaining, 0.0) * factor
    return if_less(absolute(scaled), 128.0, scaled + ROUNDER - ROUNDER, 0.0)


@inline
def _round_block(levels: Floats, scale_and_sum: Floats, x: Floats, count: int, bits: int) -> None:
    """Round x[:count] to levels, with zeros up to a multiple of PANEL. A NaN or an infinity makes the scale NaN."""
    largest, faults, total = splat(SMALLEST), splat(0.0), splat(0.0)
    for at in range(0, count, LANES):
        half = keep(load(x + at), count - at, 0.0) * 0.5  # so that a pair's sum is finite
        largest, faults = maximum(largest, absolute(half)), faults + half * 0.0
        if bits == 8:
            largest = maximum(largest, absolute(_pair_sums(half)))
    top = lane_maximum(largest)
    factor = HIGHEST / 2 / top
    for at in range(0, count, PANEL):
        first, second = _levels(x + at, count - at, factor), _levels(x + at + LANES, count - at - LANES, factor)
        _store_levels(levels + at // 4, first, second, bits)
        total += first + second
    scale_and_sum[0], scale_and_sum[1] = top / (HIGHEST / 2) + lane_sum(faults), lane_sum(total)


@kernel
def integer_linear(
    start: int,
    stop: int,
    out: Matrix,
    initial: Matrix,
    x: Matrix,
    words: StoredIds,
    scales: Matrix,
    depth: int,
    width: int,
    group: int,
    bits: int,
    first: int,
    count: int,
    code: int,
    workspace: Floats,
) -> None:
    """out = activation(initial + rounded(x) @ weights). The arguments are those of `quantized_linear`."""
    panel_size, block = panel_words(depth, bits), min(group, BLOCK)
    for top in range(start, stop, ROW_BLOCK):
        rows = min(ROW_BLOCK, stop - top)
        for step in range(0, depth, DEPTH_BLOCK):
            steps = min(DEPTH_BLOCK, depth - step)
            levels = matrix(workspace, (steps + PANEL - 1) // PANEL * PANEL // 4)
            x_scales = matrix(levels[rows], 2 * ((steps + block - 1) // block))
            for row in range(rows):
                for at in range(0, steps, block):
                    source, size = x[top + row] + step + at, min(block, steps - at)
                    _round_block(levels[row] + at // 4, x_scales[row] + 2 * at // block, source, size, bits)
            span = span_of(rows, stride(levels), count)
            for column in range(0, count, span):
                weights = words + (first + column) // PANEL * panel_size + step * bits // 32 * PANEL
                by_block = matrix(scales[step // group] + first + column, stride(scales) if block == group else 0)
                columns, row = min(span, count - column), 0
                while row < rows:
                    height, part = min(strip_height(rows - row), STRIP_ROWS), rows_from(out, top + row, column)
                    base = part if step else rows_from(initial, top + row, column)
                    inputs, factors = rows_from(levels, row, 0), rows_from(x_scales, row, 0)
                    multiply_integer_strip(
                        height,
                        inputs,
                        factors,
                        stride(levels),
                        block // 4,
                        weights,
                        by_block,
                        panel_size,
                        bits,
                        base,
                        part,
                        columns,
                    )
                    if code != LINEAR and step + steps == depth:
                        for each in range(height):
                            activate(code, part[each], part[each], columns)
                    row += height
