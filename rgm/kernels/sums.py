"""Sums over many rows, whose rounding error does not grow with their length.

A float32 sum of n terms can be off by n roundings. So after each `BLOCK` terms a running sum is *spilled*: it is added
to a second row, and the rounding error of that addition stays behind as the start of the next block. At the end the
sum is *settled*, by adding the second row back. A shorter sum never touches its second row, which needs no zeros.

A matrix of sums has `counts`, the number of terms in each row since it was settled, and `spilled`, the second rows.
"""

from __future__ import annotations

from rgm.kernels.functions import INFINITY
from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.rows import clear, put, slot_of
from rgm.kernels.simd import absolute, fma, if_less, load, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix

BLOCK = 256  # a power of two
SHARED = -1  # a parameter's `counts[SHARED]` counts the terms that went to all of its rows


@routine
def _spill(total: Floats, spilled: Floats, width: int, count: int) -> None:
    if count == BLOCK:
        clear(spilled, width)
    for column in range(0, width, LANES):
        recent, earlier = load(total + column), load(spilled + column)
        both = earlier + recent
        store(spilled + column, both, width - column)
        store(total + column, if_less(absolute(both), INFINITY, recent - (both - earlier), 0.0), width - column)


@inline
def add_term(total: Floats, spilled: Floats, count: int, x: Floats, factor: float, width: int) -> None:
    """total[:width] += factor * x[:width], as the sum's term number `count`, from 1."""
    for column in range(0, width, LANES):
        store(total + column, fma(load(x + column), factor, load(total + column)), width - column)
    if count & (BLOCK - 1) == 0:
        _spill(total, spilled, width, count)


@inline
def settle(total: Floats, spilled: Floats, count: int, width: int) -> None:
    """Complete a sum of `count` terms."""
    if count >= BLOCK:
        put(total, True, spilled, width)


@inline
def add_to_row(totals: Matrix, counts: Ints, spilled: Matrix, row: int, x: Floats, factor: float, width: int) -> None:
    """totals[row] += factor * x[:width]."""
    counts[row] += 1
    add_term(totals[row], spilled[row], counts[row], x, factor, width)


@inline
def count_shared(totals: Matrix, counts: Ints, spilled: Matrix, height: int, width: int, terms: int) -> None:
    """Note that every row of a parameter's gradient has had `terms` more terms added to it."""
    counts[SHARED] += terms
    if counts[SHARED] >= BLOCK:
        counts[SHARED] = 0
        for row in range(height):
            counts[row] += BLOCK - counts[row] % BLOCK
            _spill(totals[row], spilled[row], width, counts[row])


@kernel
def count_rows(
    start: int, stop: int, rows_in_term: int, totals: Matrix, counts: Ints, spilled: Matrix, height: int, width: int
) -> None:
    """`count_shared` after a kernel that adds one term for each `rows_in_term` rows from `start` to `stop`."""
    count_shared(totals, counts, spilled, height, width, (stop - start + rows_in_term - 1) // rows_in_term)


@kernel
def clear_counts(start: int, stop: int, counts: Ints) -> None:
    for row in range(start, stop):
        counts[row] = 0


@kernel
def settle_rows(start: int, stop: int, totals: Matrix, counts: Ints, spilled: Matrix, width: int) -> None:
    for row in range(start, stop):
        settle(totals[row], spilled[row], counts[row], width)


@kernel
def scatter_rows(
    start: int,
    stop: int,
    out: Matrix,
    counts: Ints,
    spilled: Matrix,
    used: Ints,
    height: int,
    width: int,
    x: Matrix,
    index: Ints,
) -> None:
    """out[index] += x, skipping negative indices. `used` is as for `slot_of`."""
    for row in range(start, stop):
        if index[row] >= 0:
            add_to_row(out, counts, spilled, slot_of(out, used, height, width, index[row]), x[row], 1.0, width)
