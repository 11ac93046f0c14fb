"""The innermost loop of every matrix product, written out for each shape of tile.

Weights are packed in panels of `PANEL` columns: [panel][depth][PANEL]. A tile keeps some rows by some panels of the
result in registers. A frame of one or two rows takes more panels, so that there are still enough independent sums to
hide the latency of a multiply-add.

Narrower numbers use the same tiles. A 32-bit word then holds two or four successive steps of the depth.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numba.core import cgutils

from rgm.kernels.jit import Builder, primitive, routine
from rgm.kernels.simd import LANE_BITS, emit_fma, emit_load, emit_prefetch, emit_present, emit_store
from rgm.kernels.target import LANES, VECTOR_REGISTERS
from rgm.kernels.types import VECTOR, WORD, Floats, Matrix, repeat, row_of

PANEL = 2 * LANES
TILE_ROWS = 6
UNROLL = 4


def panels_for(height: int) -> int:
    """The panels in a tile of `height` rows: 4, 2 or 1, the most whose sums fit in three quarters of the registers."""
    return next(panels for panels in (4, 2, 1) if 2 * panels * height <= VECTOR_REGISTERS * 3 // 4)


Sums = dict[tuple[int, int], Any]  # a tile's variables, by row and by vector within the row


@dataclass
class Strip:
    """Writes the IR of `out = start + x @ weights` for a few rows. Apart from the builder, its fields are IR values."""

    builder: Builder
    x: Any
    x_step: Any
    depth: Any
    weights: Any
    weights_step: Any
    panel_size: Any
    start: Any
    out: Any
    width: Any

    def emit_any(self, height: Any, most: int = TILE_ROWS) -> None:
        """`emit` for a height from 1 to `most` that is known only at run time."""
        for rows in range(1, most + 1):
            with self.builder.if_then(self.builder.icmp_signed("==", height, WORD(rows))):
                self.emit(rows)

    def emit(self, height: int) -> None:
        """Cover the width with tiles of `height` rows: the widest that fit, then single panels."""
        builder, done = self.builder, WORD(0)
        padded = builder.and_(builder.add(self.width, WORD(PANEL - 1)), WORD(-PANEL))
        for panels in sorted({panels_for(height), 1}, reverse=True):
            stop = builder.and_(padded, WORD(-panels * PANEL))
            with cgutils.for_range_slice(builder, done, stop, WORD(panels * PANEL)) as (column, _):
                self._tile(height, panels, column)
            done = stop

    def _tile(self, height: int, panels: int, column: Any) -> None:
        builder = self.builder
        sums = {(row, at): cgutils.alloca_once(builder, VECTOR) for row in range(height) for at in range(2 * panels)}

        def place(rows: Any, row: int, at: int) -> Any:
            return builder.gep(row_of(builder, rows, WORD(row)), [builder.add(column, WORD(at * LANES))])

        for (row, at), total in sums.items():
            builder.store(VECTOR(None), total)
            if at * LANES % 16 == 0:
                emit_prefetch(builder, place(self.out, row, at))
        first = builder.gep(self.weights, [builder.mul(builder.udiv(column, WORD(PANEL)), self.panel_size)])
        self.accumulate(sums, first, column)
        with builder.if_then(emit_present(builder, self.start)):
            for (row, at), total in sums.items():
                builder.store(builder.fadd(builder.load(total), emit_load(builder, place(self.start, row, at))), total)
        remaining = builder.sub(self.width, column)
        for at in range(2 * panels):
            left = builder.sub(remaining, WORD(at * LANES)) if at >= 2 * panels - 2 else None
            for row in range(height):
                emit_store(builder, place(self.out, row, at), builder.load(sums[row, at]), left)

    def accumulate(self, sums: Sums, first: Any, column: Any) -> None:
        """Add the whole depth to the sums of the tile that starts at `column`, and whose weights start at `first`."""
        builder = self.builder
        unrolled = builder.and_(self.depth, WORD(-UNROLL))
        for begin, end, count in ((WORD(0), unrolled, UNROLL), (unrolled, self.depth, 1)):
            with cgutils.for_range_slice(builder, begin, end, WORD(count)) as (step, _):
                for ahead in range(count):
                    self.step(sums, first, builder.add(step, WORD(ahead)))

    def multiply_add(self, x: Any, weights: Any, total: Any) -> Any:
        """total + x * weights, for a word of the input in every lane and a vector of words of weights."""
        return emit_fma(self.builder, x, weights, total)

    def load_weights(self, first: Any, step: Any, at: int) -> Any:
        """Vector number `at` of a tile's weights, at one step of the depth."""
        builder = self.builder
        panel = builder.gep(first, [builder.mul(WORD(at // 2), self.panel_size)])
        within = builder.add(builder.mul(step, self.weights_step), WORD(at % 2 * LANES))
        return emit_load(builder, builder.gep(panel, [within]))

    def load_input(self, row: int, step: Any) -> Any:
        """A row's word at one step of the depth, in every lane."""
        builder = self.builder
        element = builder.gep(row_of(builder, self.x, WORD(row)), [builder.mul(step, self.x_step)])
        return repeat(builder, builder.load(element))

    def step(self, sums: Sums, first: Any, step: Any) -> None:
        """Add one step of the depth to each of a tile's sums."""
        builder = self.builder
        weights: dict[int, Any] = {}
        inputs: dict[int, Any] = {}
        for row, at in in_register_order(sums):
            if at not in weights:
                weights[at] = self.load_weights(first, step, at)
            if row not in inputs:
                inputs[row] = self.load_input(row, step)
            builder.store(self.multiply_add(inputs[row], weights[at], builder.load(sums[row, at])), sums[row, at])


def in_register_order(sums: Sums) -> list[tuple[int, int]]:
    """A tile's places, so that the side with fewer vectors stays in registers and the other passes through one."""
    height, vectors = (last + 1 for last in max(sums))
    return sorted(sums, key=lambda pair: pair if vectors == 2 or height > vectors else pair[::-1])


@primitive
def _strip(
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
    Strip(builder, x, WORD(1), depth, weights, WORD(PANEL), panel_size, start, out, width).emit_any(height)


@routine
def multiply_strip(
    height: int, x: Matrix, depth: int, weights: Floats, panel_size: int, start: Matrix, out: Matrix, width: int
) -> None:
    """out[:height, :width] = start + x[:height, :depth] @ weights, for up to TILE_ROWS rows. `start` may be null."""
    _strip(height, x, depth, weights, panel_size, start, out, width)


@primitive
def add_transposed_strip(
    builder: Builder, x: Matrix, depth: int, weights: Floats, panel_size: int, out: Matrix, width: int
) -> None:
    """out[:TILE_ROWS, :width] += x @ weights, where x has stride 1 and is stored as [depth][TILE_ROWS]."""
    Strip(builder, x, WORD(TILE_ROWS), depth, weights, WORD(PANEL), panel_size, out, out, width).emit(TILE_ROWS)


@primitive
def unpacked_strip(
    builder: Builder, height: int, x: Matrix, x_step: int, depth: int, y: Matrix, start: Matrix, out: Matrix, width: int
) -> None:
    """As `multiply_strip`, but `y` is a plain matrix, and the columns of `x` are `x_step` floats apart."""
    first, y_step = builder.extract_value(y, 0), builder.extract_value(y, 1)
    Strip(builder, x, x_step, depth, first, y_step, WORD(PANEL), start, out, width).emit_any(height)


@primitive
def transpose_square(builder: Builder, out: Matrix, source: Matrix) -> None:
    """Transpose LANES by LANES elements, by interleaving the halves of the rows log2(LANES) times."""
    rows, half = [emit_load(builder, row_of(builder, source, WORD(row))) for row in range(LANES)], LANES // 2
    orders = [LANE_BITS([first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, half)]
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[row], rows[row + half], order) for row in range(half) for order in orders]
    for row, value in enumerate(rows):
        emit_store(builder, row_of(builder, out, WORD(row)), value)
