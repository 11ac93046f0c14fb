"""Tables in plain text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len


def tabulate(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Never wrapped or cut, so that a name can be copied from it. Columns of numbers align to the right."""
    columns = []
    for column in zip(headings, *rows, strict=True):
        cells = [f"{cell:,}" if isinstance(cell, int) else cell for cell in column]
        width, numeric = max(map(cell_len, cells)), any(isinstance(cell, int) for cell in column)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([gap + cell if numeric else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
