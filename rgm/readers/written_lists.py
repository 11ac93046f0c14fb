"""Lists that a program wrote into a table's cells as text, such as ['a', 'b'], ["a","b"] or NumPy's [1 2]."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_TOKEN = re.compile(
    r"""[\s,]*+(\[|]|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d[\d.]*+(?:e[-+]?\d+)?|True|False|None|nan)"""
)


def written_list(cell: Any) -> list[Any] | None:
    """The list that a cell spells, or None if it spells none."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(text))
    tokens = _TOKEN.findall(text)
    if _TOKEN.sub("", text):
        return None
    # Commas are put back between all items, as Python would join NumPy's 'a' 'b' into one.
    source = "".join("None," if token == "nan" else token if token == "[" else f"{token}," for token in tokens)
    with suppress(ValueError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings(action="ignore"):
        [items] = ast.literal_eval(source)
        return list(items)
    return None


def holds_written_lists(cells: Sequence[Any]) -> bool:
    """Whether every cell that is not blank spells a list. Pairs of numbers alone are taken for the names of ranges."""
    lists = []
    for cell in cells:
        if cell is not None and str(cell).strip():
            if (items := written_list(cell)) is None:
                return False
            lists.append(items)
    return any(len(items) != 2 or not all(isinstance(item, int | float) for item in items) for items in lists)
