"""Kernels that clear, copy, add and gather whole rows. `(+)=` adds if `accumulate` is set, or else stores."""

from __future__ import annotations

from rgm.kernels.jit import inline, kernel
from rgm.kernels.memory import ALIGNMENT
from rgm.kernels.simd import absolute, deposit, fma, keep, lane_sum, load, prefetch, present, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix


@inline
def clear(out: Floats, width: int) -> None:
    """out[:width] = 0."""
    for column in range(0, width, LANES):
        store(out + column, 0.0, width - column)


@inline
def is_zero(x: Floats, width: int) -> bool:
    """Whether x[:width] is all zeros."""
    total = splat(0.0)
    for column in range(0, width, LANES):
        total += keep(absolute(load(x + column)), width - column, 0.0)
    return lane_sum(total) == 0


@inline
def fetch(row: Floats, width: int) -> None:
    """Prefetch a row that will soon be read. Any address is safe."""
    for column in range(0, width, ALIGNMENT // 4):
        prefetch(row + column)


@inline
def put(out: Floats, accumulate: bool, x: Floats, width: int) -> None:
    """out[:width] (+)= x[:width]."""
    for column in range(0, width, LANES):
        deposit(out + column, load(x + column), width - column, accumulate)


@inline
def add_multiple(out: Floats, x: Floats, factor: float, width: int) -> None:
    """out[:width] += factor * x[:width]."""
    for column in range(0, width, LANES):
        store(out + column, fma(load(x + column), factor, load(out + column)), width - column)


@kernel
def clear_rows(start: int, stop: int, out: Matrix, width: int) -> None:
    for row in range(start, stop):
        clear(out[row], width)


@kernel
def add_rows(
    start: int, stop: int, out: Matrix, accumulate: bool, x: Matrix, width: int, scale: float, shift: float
) -> None:
    """out (+)= scale * x + shift. Where `out` has stride 0, this sums the rows."""
    for row in range(start, stop):
        for column in range(0, width, LANES):
            deposit(out[row] + column, fma(load(x[row] + column), scale, shift), width - column, accumulate)


@kernel
def gather_rows(
    start: int,
    stop: int,
    out: Matrix,
    accumulate: bool,
    width: int,
    x: Matrix,
    index: Ints,
    other: Matrix,
    second: Ints,
) -> None:
    """out (+)= x[index]. A negative index takes other[second] instead, or zeros if that is null or negative too."""
    for row in range(start, stop):
        if index[row] >= 0:
            put(out[row], accumulate, x[index[row]], width)
        elif present(second) and second[row] >= 0:
            put(out[row], accumulate, other[second[row]], width)
        elif not accumulate:
            clear(out[row], width)


@inline
def slot_of(gradient: Matrix, used: Ints, height: int, width: int, row: int) -> int:
    """Where an embedding table's gradient keeps a row. A row-sparse gradient adds it, as zeros, on first use.

    `used` is null for a dense gradient. For a row-sparse one it is [count, each row's slot + 1 or 0, each slot's row].
    """
    if not present(used):
        return row
    if not used[1 + row]:
        clear(gradient[used[0]], width)
        used[1 + height + used[0]] = row
        used[0] += 1
        used[1 + row] = used[0]
    return used[1 + row] - 1


@inline
def sparse_row(gradient: Matrix, used: Ints, height: int, width: int, row: int) -> Floats:
    """The address of the row that `slot_of` finds."""
    return gradient[slot_of(gradient, used, height, width, row)]
