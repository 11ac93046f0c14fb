"""Formatting plain text: tables, counts, and long or unprintable things."""

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len


def tabulate(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """The lines of a table. Columns of integers align right. No cell is wrapped or cut, so names can be copied."""
    columns = []
    for column in zip(headings, *rows, strict=True):
        cells = [f"{cell:,}" if isinstance(cell, int) else cell for cell in column]
        width, numeric = max(map(cell_len, cells)), any(isinstance(cell, int) for cell in column)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([gap + cell if numeric else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def escaped(text: str) -> str:
    """The text with a backslash escape for each unprintable character, tabs and newlines included."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def count_of(count: int, thing: str) -> str:
    """A count with its noun, as in '1 sample' or '1,200 samples'."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def shortened(items: Sequence[Any], limit: int) -> list[Any]:
    """At most `limit` items: the first and last, with a string between them that counts those left out."""
    if len(items) <= limit:
        return list(items)
    tail = limit // 3
    return [*items[: limit - tail - 1], f"... {len(items) - limit + 1:,} more ...", *items[-tail:]]


def truncated(text: str, length: int) -> str:
    """The text, cut to `length` characters and ending in '...' if it is longer."""
    return text if len(text) <= length else text[: length - 3] + "..."
