"""The tiles of a product of 8-bit integers, and each processor's way to multiply the four bytes of a word and add them.

x86 multiplies unsigned bytes by signed ones. The weights then go in as level + 128, and a sum starts at -128 times the
sum of its inputs. Levels of 4 bits always go in as level + 8. All sums are exact, so every way gives the same ones.
"""

# mypy: no-warn-return-any
from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils

from rgm.kernels import target
from rgm.kernels.jit import Builder, primitive
from rgm.kernels.quantized import FLIPS
from rgm.kernels.simd import LANE_BITS, call, emit_fma, emit_load
from rgm.kernels.target import LANES
from rgm.kernels.tiles import PANEL, TILE_ROWS, Strip, Sums
from rgm.kernels.types import LANE, VECTOR, WORD, Matrix, StoredIds, repeat, row_of

BYTES, SHORTS = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
_PROBE = """
declare i32 @llvm.vector.reduce.add.v32i32(<32 x i32>)
define <64 x i8> @sum(<64 x i8> %x, <64 x i8> %y) { %z = add <64 x i8> %x, %y  ret <64 x i8> %z }
define i32 @dot(<32 x i8> %x, <32 x i8> %y) {
  %a = EXTEND <32 x i8> %x to <32 x i32>  %b = sext <32 x i8> %y to <32 x i32>  %c = mul <32 x i32> %a, %b
  %d = call i32 @llvm.vector.reduce.add.v32i32(<32 x i32> %c)  ret i32 %d
}
"""


class Dot(IntEnum):
    """A way to multiply bytes. `AVX2` is also that of AVX-512 without VNNI.

    `PLAIN` needs no special instruction, and emulates `NEON`. `PLAIN_UNSIGNED` emulates `VNNI` and `AVX2`.
    """

    PLAIN, PLAIN_UNSIGNED, VNNI, AVX2, NEON = range(5)

    @property
    def is_unsigned(self) -> bool:
        """Whether it takes the weights as unsigned bytes."""
        return self in (Dot.PLAIN_UNSIGNED, Dot.VNNI, Dot.AVX2)


def best_dot(triple: str, cpu: str, features: str, lanes: int) -> Dot:
    """The fastest way that a processor has for vectors of so many lanes, to judge by what LLVM emits for it."""
    probe = _PROBE.replace("EXTEND", "zext" if triple.startswith("x86_64") else "sext")
    assembly = target.machine(triple, cpu, features).emit_assembly(llvm.parse_assembly(probe))
    if "sdot" in assembly:
        return Dot.NEON if lanes == 4 else Dot.PLAIN
    widest = 16 if "vpaddb\t%zmm" in assembly else 8 if "vpaddb\t%ymm" in assembly else 0
    if not 8 <= lanes <= widest:
        return Dot.PLAIN
    return Dot.VNNI if "vpdpbusd" in assembly else Dot.AVX2


DOT = best_dot(target.TRIPLE, target.CPU, target.FEATURES, LANES)


def most_rows() -> int:
    """The height of the tallest tile. AVX2's way needs several registers beside the sums."""
    return 4 if DOT is Dot.AVX2 and target.VECTOR_REGISTERS == 16 else TILE_ROWS


def _emit_dot(builder: Builder, weights: Any, x: Any, total: Any) -> Any:
    """IR that adds to each lane of `total` the products of the four bytes in that lane of `weights` and of `x`.

    The bytes of `x` are signed. AVX2 adds each two products in 16 bits, which saturate. So unless the weights have only
    4 bits, each two bytes of `x` must add up to between -128 and 128.
    """
    if DOT is Dot.VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", LANE_BITS, total, weights, x)
    if DOT in (Dot.PLAIN, Dot.PLAIN_UNSIGNED):
        return builder.add(total, _plain_dot(builder, weights, x, DOT.is_unsigned))
    weights, x = builder.bitcast(weights, BYTES), builder.bitcast(x, BYTES)
    if DOT is Dot.NEON:
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", LANE_BITS, total, weights, x)
    names = ("avx2.pmadd.ub.sw", "avx2.pmadd.wd") if LANES == 8 else ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
    pairs = call(builder, f"llvm.x86.{names[0]}", SHORTS, weights, x)
    return builder.add(total, call(builder, f"llvm.x86.{names[1]}", LANE_BITS, pairs, SHORTS(1)))


def _plain_dot(builder: Builder, weights: Any, x: Any, is_unsigned: bool) -> Any:
    """The sums of `_emit_dot` from shifts and 16-bit products, which every processor has."""

    def halves(value: Any, kind: Any, extend: Any) -> list[Any]:
        value, half = builder.bitcast(value, kind), kind(kind.element.width // 2)
        return [extend(builder.shl(value, half), half), extend(value, half)]

    left = halves(weights, SHORTS, builder.lshr if is_unsigned else builder.ashr)
    right = halves(x, SHORTS, builder.ashr)
    products = map(builder.mul, left, right)
    return builder.add(*(builder.add(*halves(each, LANE_BITS, builder.ashr)) for each in products))


@dataclass
class _Strip(Strip):
    """A strip whose sums are integers within each block of the depth. A step is four levels of the input."""

    block: Any
    x_scales: Any
    scales: Any
    bits: int

    def accumulate(self, sums: Sums, first: Any, column: Any) -> None:
        builder = self.builder
        offset = 8 if self.bits == 4 else 128 if DOT.is_unsigned else 0
        exact = {place: cgutils.alloca_once(builder, LANE_BITS) for place in sums}
        with cgutils.for_range_slice(builder, WORD(0), self.depth, self.block) as (top, block):

            def of_input(row: int, which: int) -> Any:
                at = builder.add(builder.mul(block, WORD(2)), WORD(which))
                return repeat(builder, builder.load(builder.gep(row_of(builder, self.x_scales, WORD(row)), [at])))

            for (row, _), total in exact.items():
                builder.store(builder.fptosi(builder.fmul(of_input(row, 1), VECTOR(-float(offset))), LANE_BITS), total)
            bottom = call(builder, "llvm.smin.i64", WORD, builder.add(top, self.block), self.depth)
            steps = 8 // self.bits  # that read one word of weights, so that their shifts are constants
            words = (builder.udiv(each, WORD(steps)) for each in (top, bottom))
            with cgutils.for_range_slice(builder, *words, WORD(1)) as (word, _):
                for place in range(steps):
                    self.step(exact, first, builder.add(builder.mul(word, WORD(steps)), WORD(place)))
            scales = builder.gep(row_of(builder, self.scales, block), [column])
            for (row, at), total in sums.items():
                scale = builder.fmul(of_input(row, 0), emit_load(builder, builder.gep(scales, [WORD(at * LANES)])))
                term = builder.sitofp(builder.load(exact[row, at]), VECTOR)
                builder.store(emit_fma(builder, term, scale, builder.load(total)), total)

    def multiply_add(self, x: Any, weights: Any, total: Any) -> Any:
        return _emit_dot(self.builder, weights, self.builder.bitcast(x, LANE_BITS), total)

    def load_weights(self, first: Any, step: Any, at: int) -> Any:
        """Four rows of levels as bytes. A word of 4-bit levels serves two steps: its even rows, then its odd ones."""
        builder = self.builder
        word = step if self.bits == 8 else builder.lshr(step, WORD(1))
        words = builder.bitcast(super().load_weights(first, word, at), LANE_BITS)
        if self.bits == 8:
            return builder.xor(words, LANE_BITS(-(1 << 31) if DOT.is_unsigned else FLIPS[8]))
        shift = repeat(builder, builder.trunc(builder.shl(builder.and_(step, WORD(1)), WORD(2)), LANE))
        return builder.and_(builder.lshr(builder.xor(words, LANE_BITS(-(1 << 31))), shift), LANE_BITS(0x0F0F0F0F))


@primitive
def multiply_integer_strip(
    builder: Builder,
    height: int,
    x: Matrix,
    x_scales: Matrix,
    depth: int,
    block: int,
    words: StoredIds,
    scales: Matrix,
    panel_size: int,
    bits: int,
    start: Matrix,
    out: Matrix,
    width: int,
) -> None:
    """out[:height, :width] = start + x @ weights, for up to `most_rows()` rows. `start` may be null.

    `x` holds levels, four to a word. `depth` and `block` count its words. For each block, a row of
    `x_scales` holds the scale and the sum of the levels, and `scales` has a row of the weights' scales.
    """
    weights = builder.bitcast(words, ir.FloatType().as_pointer())
    common = (builder, x, WORD(1), depth, weights, WORD(PANEL), panel_size, start, out, width)
    for size in FLIPS:
        with builder.if_then(builder.icmp_signed("==", bits, WORD(size))):
            _Strip(*common, block, x_scales, scales, size).emit_any(height, most_rows())
