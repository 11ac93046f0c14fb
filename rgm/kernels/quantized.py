"""Products with quantised weights, none of which makes a float copy of more than a small block.

Levels lie in 32-bit words, [panel][depth / levels per word][PANEL], with successive rows in successive fields. Every
field but the top one has its sign bit flipped, which makes it the level plus a constant. A mask alone then leaves a
multiple of that, so one row is multiplied with three operations a vector: mask, convert, multiply-add. The multiple
is divided out of the input beforehand, and the constant is taken off once a block.
"""

# mypy: no-warn-return-any
from __future__ import annotations

from typing import Any

from llvmlite import ir

from rgm.kernels.activations import LINEAR, activate
from rgm.kernels.jit import Builder, inline, kernel, primitive, routine
from rgm.kernels.product import multiply, rows_from
from rgm.kernels.rows import clear, put
from rgm.kernels.simd import LANE_BITS, deposit, fma, load, present, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.tiles import PANEL
from rgm.kernels.types import LANE, VECTOR, WORD, Floats, Ints, Matrix, StoredIds, Vector, repeat

FLIPS = {8: 0x00808080, 4: 0x08888888}  # the sign bits that are flipped in a word, by the bits of a level
FEW_ROWS = 3  # above this, it pays to widen a block once for all rows
SUMMED_ROWS = 128  # the constant is taken off at least this often, so that it costs no precision
DEPTH_BLOCK, WIDTH_BLOCK = 256, 128


def _load_words(builder: Builder, at: Any) -> Any:
    return builder.load(builder.bitcast(at, LANE_BITS.as_pointer()), align=4)


@primitive
def _masked(builder: Builder, at: StoredIds, mask: int) -> Vector:
    """Successive words under a mask, as floats."""
    return builder.sitofp(builder.and_(_load_words(builder, at), repeat(builder, builder.trunc(mask, LANE))), VECTOR)


def _signed_fields(builder: Builder, words: Any, flips: Any, left: Any, right: Any) -> Any:
    return builder.sitofp(builder.ashr(builder.shl(builder.xor(words, flips), left), right), VECTOR)


@primitive
def _row_levels(builder: Builder, at: StoredIds, place: int, bits: int) -> Vector:
    """The quantised levels of one row in successive columns: field `place` of each word."""
    flips = builder.select(builder.icmp_signed("==", bits, WORD(8)), WORD(FLIPS[8]), WORD(FLIPS[4]))
    right = builder.sub(WORD(32), bits)
    left = builder.sub(right, builder.mul(place, bits))
    spread = (repeat(builder, builder.trunc(each, LANE)) for each in (flips, left, right))
    return _signed_fields(builder, _load_words(builder, at), *spread)


@primitive
def _column_levels(builder: Builder, first: StoredIds, row: int, bits: int) -> Vector:
    """The levels of successive rows in one column, whose first word is given. `row` is a multiple of LANES."""

    def widen(size: int) -> Any:
        per_word = 32 // size
        at = builder.gep(first, [builder.mul(builder.udiv(row, WORD(per_word)), WORD(PANEL))])
        words = repeat(builder, builder.load(at))
        for number in range(1, LANES // per_word):
            is_later = [lane >= number * per_word for lane in range(LANES)]
            later = ir.Constant(ir.VectorType(ir.IntType(1), LANES), is_later)
            words = builder.select(later, repeat(builder, builder.load(builder.gep(at, [WORD(number * PANEL)]))), words)
        left = LANE_BITS([32 - size - lane % per_word * size for lane in range(LANES)])
        if per_word > LANES:  # a word fills more than one vector
            skipped = builder.trunc(builder.mul(builder.urem(row, WORD(per_word)), WORD(size)), LANE)
            left = builder.sub(left, repeat(builder, skipped))
        return _signed_fields(builder, words, LANE_BITS(FLIPS[size]), left, LANE_BITS(32 - size))

    results = []
    with builder.if_else(builder.icmp_signed("==", bits, WORD(8))) as branches:
        for branch, size in zip(branches, (8, 4), strict=True):
            with branch:
                results.append((widen(size), builder.block))
    merged = builder.phi(VECTOR)
    for result in results:
        merged.add_incoming(*result)
    return merged


@inline
def panel_words(depth: int, bits: int) -> int:
    """The number of words in a panel."""
    return ((depth * bits + 31) >> 5) * PANEL


@inline
def _add_scaled(out: Floats, sums: Vector, constant: float, scales: Floats, column: int, width: int) -> None:
    if column < width:
        deposit(out + column, (sums - constant) * load(scales + column), width - column, True)


@routine
def _add_row_product(
    out: Floats,
    x: Floats,
    words: StoredIds,
    scales: Matrix,
    depth: int,
    width: int,
    group: int,
    bits: int,
    spare: Floats,
) -> None:
    """out += x @ weights for one row, four panels at a time. `spare` has room for the row and a sum for each block."""
    per_word, panel_size, last = 32 // bits, panel_words(depth, bits), (width - 1) // PANEL
    block, padded = min(group, SUMMED_ROWS), panel_size // PANEL * per_word
    for top in range(0, padded, block):
        total = 0.0
        for row in range(top, min(top + block, padded)):
            value = x[row] if row < depth else 0.0
            place = row & (per_word - 1)
            spare[row] = value * (1.0 / (1 << (place * bits)))
            total += value if place < per_word - 1 else 0.0
        spare[padded + top // block] = total * (1 << (bits - 1))
    for panel in range(0, last + 1, 4):
        # Past the last panel, that one is read again, and the sums are dropped.
        first, second = words + panel * panel_size, words + min(panel + 1, last) * panel_size
        third, fourth = words + min(panel + 2, last) * panel_size, words + min(panel + 3, last) * panel_size
        for top in range(0, padded, block):
            a = b = c = d = e = f = g = h = splat(0.0)
            # One flat loop: with an inner one over a word's fields, LLVM keeps the words in registers and spills sums.
            for row in range(top, min(top + block, padded)):
                at, mask = (row * bits >> 5) * PANEL, ((1 << bits) - 1) << (row * bits & 31)
                factor = splat(spare[row])
                a, b = fma(_masked(first + at, mask), factor, a), fma(_masked(first + at + LANES, mask), factor, b)
                c, d = fma(_masked(second + at, mask), factor, c), fma(_masked(second + at + LANES, mask), factor, d)
                e, f = fma(_masked(third + at, mask), factor, e), fma(_masked(third + at + LANES, mask), factor, f)
                g, h = fma(_masked(fourth + at, mask), factor, g), fma(_masked(fourth + at + LANES, mask), factor, h)
            constant, column = spare[padded + top // block], panel * PANEL
            for sums in (a, b, c, d, e, f, g, h):
                _add_scaled(out, sums, constant, scales[top // group], column, width)
                column += LANES


@routine
def _widen(
    packed: Floats,
    words: StoredIds,
    scales: Matrix,
    panel_size: int,
    group: int,
    bits: int,
    top: int,
    rows: int,
    columns: int,
) -> None:
    """Dequantise the rows from `top` on of some whole panels, packed as the float product reads them."""
    per_word = 32 // bits
    for column in range(0, columns, PANEL):
        source, out = words + column // PANEL * panel_size + top // per_word * PANEL, packed + column * rows
        for first in range(0, rows, 32):
            scale = scales[(top + first) // group] + column
            left, right = load(scale), load(scale + LANES)
            for row in range(first, min(first + 32, rows), per_word):
                for place in range(min(per_word, rows - row)):
                    store(out, _row_levels(source, place, bits) * left, LANES)
                    store(out + LANES, _row_levels(source + LANES, place, bits) * right, LANES)
                    out += PANEL
                source += PANEL


@routine
def _widen_transposed(
    packed: Floats,
    words: StoredIds,
    scales: Matrix,
    panel_size: int,
    group: int,
    bits: int,
    top: int,
    rows: int,
    columns: int,
) -> None:
    """Dequantise the same block as `_widen` for the product with the transpose, whose panels run along our rows."""
    for row in range(0, rows, PANEL):
        scale, out = scales[(top + row) // group], packed + row * columns
        for column in range(columns):
            source = words + column // PANEL * panel_size + column % PANEL
            store(out + column * PANEL, _column_levels(source, top + row, bits) * scale[column], LANES)
            store(out + column * PANEL + LANES, _column_levels(source, top + row + LANES, bits) * scale[column], LANES)


@kernel
def quantized_linear(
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
    transposed: bool,
    first: int,
    count: int,
    code: int,
    workspace: Floats,
) -> None:
    """out = activation(initial + x @ weights), or with the transpose, which is the gradient of the input.

    `out` and `initial` are `count` of the result's columns, from `first` on, which is a multiple of PANEL.
    """
    panel_size = panel_words(depth, bits)
    if transposed:  # the result's columns are the weights' rows
        first_row, steps = first, width
        depth = first + count
    else:
        first_row, steps = 0, depth
        words, scales, width = words + first // PANEL * panel_size, scales + first, count
    if stop - start <= FEW_ROWS and not transposed and depth <= DEPTH_BLOCK * WIDTH_BLOCK:
        for row in range(start, stop):
            if present(initial):
                put(out[row], False, initial[row], width)
            else:
                clear(out[row], width)
            _add_row_product(out[row], x[row], words, scales, depth, width, group, bits, workspace)
            if code != LINEAR:
                activate(code, out[row], out[row], width)
        return
    for column in range(0, width, WIDTH_BLOCK):
        columns, source = min(WIDTH_BLOCK, width - column), words + column // PANEL * panel_size
        for top in range(first_row, depth, DEPTH_BLOCK):
            rows = min(DEPTH_BLOCK, depth - top)
            if transposed:
                _widen_transposed(workspace, source, scales + column, panel_size, group, bits, top, rows, columns)
                step, taken, at, size = column, columns, top - first_row, rows
            else:
                _widen(workspace, source, scales + column, panel_size, group, bits, top, rows, columns)
                step, taken, at, size = top, rows, column, columns
            block = rows_from(out, start, at)
            finish = code if step + taken == steps else LINEAR
            base = block if step else rows_from(initial, start, at)
            multiply(stop - start, block, base, rows_from(x, start, step), workspace, taken, size, finish)


@kernel
def gather_quantized(
    start: int,
    stop: int,
    out: Matrix,
    ids: Ints,
    words: StoredIds,
    scales: Matrix,
    depth: int,
    width: int,
    group: int,
    bits: int,
) -> None:
    """Embedding lookup: out = table[ids], from a quantised table that is held transposed. Id -1 gives zeros."""
    for row in range(start, stop):
        column = ids[row]
        if column < 0:
            clear(out[row], depth)
            continue
        source = words + column // PANEL * panel_words(depth, bits) + column % PANEL
        for at in range(0, depth, LANES):
            store(out[row] + at, _column_levels(source, at, bits) * scales[at // group][column], depth - at)
