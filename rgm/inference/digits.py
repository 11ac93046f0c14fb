"""Numbers as predictions show them: 0.1, and not the 0.10000000149011612 that float32 holds."""

from __future__ import annotations

import math
import struct
from functools import cache
from typing import Any

import numpy as np

from rgm.kernels.jit import address_of, inline, kernel
from rgm.kernels.types import Doubles, Floats, Ints
from rgm.ragged.value import Array

EXACT_POWERS = 22  # of ten, in float64
_RANKING = struct.Struct("6q")


def shortest(values: Array) -> Any:
    """Nested lists of floats that are written with no more digits than float32 needs."""
    out = np.empty(values.shape)
    shorten(out, np.ascontiguousarray(values, np.float32), values.size)
    return out.tolist()


def likeliest(rows: Array, count: int) -> tuple[Array, Array]:
    """The columns of each row's largest values, in falling order with ties by column, and those values."""
    shape, given = (len(rows), min(count, rows.shape[1])), np.ascontiguousarray(rows, np.float32)
    columns, values = np.empty(shape, np.int64), np.empty(shape)
    # Packed here, because a lone prediction would notice the general call.
    rank_rows.entry(_RANKING.pack(address_of(columns), address_of(values), shape[1], address_of(given), *rows.shape))
    return columns, values


def written(values: Array) -> list[str]:
    """The `repr` of each of the values that `likeliest` gave, [n], several times as quickly."""
    # Most probabilities are written as twelve decimals, less the zeros at their end. Those are looked up in fours.
    is_plain = (values >= 1e-4) & (values < 1)
    decimals = np.rint(np.where(is_plain, values, 0) * 1e12).astype(np.int64)
    parts = np.empty(len(values), [("whole", "U2"), ("fours", "U4", 3)])
    parts["whole"] = "0."
    for group, unit in enumerate((10**8, 10**4, 1)):
        four, decimals = np.divmod(decimals, unit)
        parts["fours"][:, group] = _fours()[four + 10**4 * (decimals == 0)]
    texts: list[str] = parts.view("U14").tolist()
    others = np.flatnonzero(~is_plain)
    for place, value in zip(others.tolist(), values[others].tolist(), strict=True):
        texts[place] = repr(value)
    return texts


@cache
def _fours() -> Array:
    """The texts from 0000 to 9999, and then the same without the zeros at their end."""
    texts = [f"{number:04}" for number in range(10**4)]
    return np.array(texts + [text.rstrip("0") for text in texts])


@inline
def _shorten(out: Doubles, value: float) -> None:
    out[0] = exact = np.float64(value)
    if not 0 < abs(exact) < math.inf:
        return
    size = math.floor(math.log10(abs(exact)))
    for digits in range(6, 10):  # any shorter form is one of six digits that ends in zeros
        places = digits - 1 - size
        scale = 10.0 ** min(abs(places), EXACT_POWERS) * 10.0 ** max(abs(places) - EXACT_POWERS, 0)
        rounded = np.rint(exact * scale) / scale if places > 0 else np.rint(exact / scale) * scale
        if np.float32(rounded) == value:
            out[0] = rounded
            return


@kernel
def shorten(out: Doubles, values: Floats, count: int) -> None:
    for at in range(count):
        _shorten(out + at, values[at])


@kernel
def rank_rows(columns: Ints, values: Doubles, kept: int, rows: Floats, count: int, width: int) -> None:
    for row in range(count):
        best, given = columns + row * kept, rows + row * width
        for column in range(width):
            place = min(column, kept)
            while place and given[column] > given[best[place - 1]]:
                if place < kept:
                    best[place] = best[place - 1]
                place -= 1
            if place < kept:
                best[place] = column
        for place in range(kept):
            _shorten(values + row * kept + place, given[best[place]])
