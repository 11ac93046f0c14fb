"""Matrix products whose factors are rounded to bfloat16, and whose sums are float32.

A 32-bit word holds two successive steps of the depth, the first in its low half. Words travel as floats, so packing,
blocking and tiles are those of `rgm.kernels.product` at half the depth. Weights are rounded as they are packed, and the
other factors on their way into the workspace. Without `IS_NATIVE`, plain arithmetic stands in for the instructions.
"""

# mypy: no-warn-return-any
from __future__ import annotations

from typing import Any

from llvmlite import ir

from rgm.kernels import target
from rgm.kernels.activations import LINEAR
from rgm.kernels.jit import Builder, inline, kernel, primitive, routine
from rgm.kernels.memory import WORKSPACE
from rgm.kernels.product import DEPTH_BLOCK, ROW_BLOCK, block_multiplier, gradient_adder, row_packer, rows_from
from rgm.kernels.simd import LANE_BITS, call, emit_fma, keep, load, matrix, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.tiles import PANEL, TILE_ROWS, Strip, transpose_square
from rgm.kernels.types import LANE, VECTOR, WORD, Floats, Matrix, Vector

ON_DEMAND = True  # see `rgm.kernels.cache.load`
HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)
assert ROW_BLOCK * DEPTH_BLOCK <= WORKSPACE


def is_native(cpu: str, features: str, lanes: int) -> bool:
    """Whether to use the instructions. All AMD's processors with AVX-512 have them; Intel's gain nothing by them."""
    is_amd = cpu.startswith("znver") or "+sse4a" in features  # which tells one that is newer than LLVM
    return is_amd and lanes == 16 and "-avx512bf16" not in features


IS_NATIVE = is_native(target.CPU, target.FEATURES, LANES)


def _emit_round(builder: Builder, first: Any, second: Any, order: list[int]) -> Any:
    """IR that rounds the numbers of two vectors to nearest, ties to even, and lays them in one in the given order."""
    shuffle = ir.Constant(ir.VectorType(LANE, 2 * LANES), order)
    if IS_NATIVE:
        both = call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", HALVES, second, first)
        return builder.bitcast(builder.shuffle_vector(both, both, shuffle), VECTOR)

    def upper_halves(numbers: Any) -> Any:
        bits = builder.bitcast(numbers, LANE_BITS)
        is_odd = builder.and_(builder.lshr(bits, LANE_BITS(16)), LANE_BITS(1))
        rounded = builder.lshr(builder.add(builder.add(bits, LANE_BITS(0x7FFF)), is_odd), LANE_BITS(16))
        kept = builder.select(builder.fcmp_unordered("uno", numbers, numbers), LANE_BITS(0x7FC0), rounded)
        return builder.trunc(kept, ir.VectorType(HALVES.element, LANES))

    return builder.bitcast(builder.shuffle_vector(upper_halves(first), upper_halves(second), shuffle), VECTOR)


@primitive
def _in_sequence(builder: Builder, first: Vector, second: Vector) -> Vector:
    """Words of the numbers in `first` and then in `second`."""
    return _emit_round(builder, first, second, list(range(2 * LANES)))


@primitive
def _interleaved(builder: Builder, first: Vector, second: Vector) -> Vector:
    """Words of a number from `first` and the one in the same lane of `second`."""
    return _emit_round(builder, first, second, [at // 2 + at % 2 * LANES for at in range(2 * LANES)])


@inline
def _along_row(at: Floats, remaining: int) -> Vector:
    """Words of the next PANEL numbers of a row, with zeros after the `remaining` ones."""
    if remaining >= PANEL:
        return _in_sequence(load(at), load(at + LANES))
    return _in_sequence(keep(load(at), remaining, 0.0), keep(load(at + LANES), remaining - LANES, 0.0))


@inline
def _across_rows(rows: Matrix, row: int, count: int) -> Vector:
    """Words of a row and the next, which is zeros if the matrix has no more than `count`."""
    return _interleaved(load(rows[row]), load(rows[row + 1]) if row + 1 < count else splat(0.0))


class _Strip(Strip):
    """A strip whose steps are words of two bfloat16."""

    def multiply_add(self, x: Any, weights: Any, total: Any) -> Any:
        """Add to each lane of `total` the products of the two numbers in that lane of `x` and of `weights`."""
        builder = self.builder
        factors = [builder.bitcast(each, LANE_BITS) for each in (weights, x)]
        if IS_NATIVE:
            return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, total, *factors)
        upper = [builder.bitcast(builder.and_(each, LANE_BITS(-1 << 16)), VECTOR) for each in factors]
        lower = [builder.bitcast(builder.shl(each, LANE_BITS(16)), VECTOR) for each in factors]
        return emit_fma(builder, lower[0], lower[1], emit_fma(builder, upper[0], upper[1], total))


@primitive
def _multiply_strip(
    builder: Builder,
    height: int,
    x: Matrix,
    depth: int,
    weights: Floats,
    panel_size: int,
    start: Matrix,
    out: Matrix,
    width: int,
) -> None:
    _Strip(builder, x, WORD(1), depth, weights, WORD(PANEL), panel_size, start, out, width).emit_any(height)


@primitive
def _add_transposed_strip(
    builder: Builder, x: Matrix, depth: int, weights: Floats, panel_size: int, out: Matrix, width: int
) -> None:
    _Strip(builder, x, WORD(TILE_ROWS), depth, weights, WORD(PANEL), panel_size, out, out, width).emit(TILE_ROWS)


_pack_rows = row_packer(2, _across_rows)
_multiply_block = block_multiplier(_multiply_strip)
_add_gradient = gradient_adder(2, _across_rows, _pack_rows, _add_transposed_strip)


def panel_depth(depth: int) -> int:
    """The words in a packed column of `depth` weights: whole vectors, so that the transpose is packed in squares."""
    return (depth + PANEL - 1) // PANEL * LANES


_panel_depth = inline(panel_depth)


@kernel
def pack_bfloat16(packed: Floats, weights: Matrix, depth: int, width: int, transposed: bool) -> None:
    """As `pack`, into panels of `panel_depth(depth)` words."""
    for first in range(0, width, PANEL):
        out, count = packed + first * _panel_depth(depth), min(PANEL, width - first)
        if not transposed:
            _pack_rows(out, weights + first, depth, count)
            continue
        for step in range(0, depth, PANEL):
            for lane in range(0, count, LANES):
                square = matrix(out + step * LANES + lane, PANEL)
                for row in range(LANES):  # past the last column, that one is repeated; its sums are dropped
                    source = weights[first + min(lane + row, count - 1)]
                    store(square[row], _along_row(source + step, depth - step), LANES)
                transpose_square(square, square)


@routine
def multiply_bfloat16(
    rows: int,
    out: Matrix,
    initial: Matrix,
    x: Matrix,
    packed: Floats,
    depth: int,
    width: int,
    code: int,
    workspace: Floats,
) -> None:
    """As `multiply`, for weights from `pack_bfloat16`. `workspace` holds `ROW_BLOCK * DEPTH_BLOCK` floats."""
    for top in range(0, rows, ROW_BLOCK):
        count, block = min(ROW_BLOCK, rows - top), rows_from(out, top, 0)
        for step in range(0, depth, 2 * DEPTH_BLOCK):
            base = block if step else rows_from(initial, top, 0)
            steps = min(2 * DEPTH_BLOCK, depth - step)
            words = matrix(workspace, _panel_depth(steps))
            for row in range(count):
                for at in range(0, steps, PANEL):
                    store(words[row] + at // 2, _along_row(x[top + row] + step + at, steps - at), LANES)
            weights = packed + step * LANES
            finish = code if step + steps == depth else LINEAR
            _multiply_block(count, block, base, words, weights, _panel_depth(depth), (steps + 1) // 2, width, finish)


@kernel
def fused_linear_bfloat16(
    start: int,
    stop: int,
    out: Matrix,
    initial: Matrix,
    x: Matrix,
    packed: Floats,
    depth: int,
    width: int,
    code: int,
    workspace: Floats,
) -> None:
    """As `fused_linear`, for weights from `pack_bfloat16`."""
    out, initial, x = rows_from(out, start, 0), rows_from(initial, start, 0), rows_from(x, start, 0)
    multiply_bfloat16(stop - start, out, initial, x, packed, depth, width, code, workspace)


@kernel
def add_weight_gradient_bfloat16(
    start: int, stop: int, d_weights: Matrix, x: Matrix, d_out: Matrix, height: int, width: int, workspace: Floats
) -> None:
    """As `add_weight_gradient`, with `x` and `d_out` rounded."""
    _add_gradient(start, stop, d_weights, x, d_out, height, width, workspace)
