"""Opening a file, a folder or a data frame with the reader that suits it."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rgm.errors import DataError
from rgm.readers import text
from rgm.readers.format import Format
from rgm.readers.parsers import parse_lines
from rgm.readers.rows import Chunk, Rows, shown
from rgm.readers.tables.delimited import read_delimited
from rgm.readers.tables.typed import is_frame, is_parquet, read_frame, read_parquet

Tables = Any  # a path, a data frame or a list of dicts; or a list of several of those


class Named(NamedTuple):
    """A path, a data frame or a list of dicts, and what messages call it."""

    label: str
    data: Any


def is_table(data: object) -> bool:
    """Whether some data is one file, one folder or one data frame."""
    return isinstance(data, str | os.PathLike) or is_frame(data)


def listed(tables: Tables, role: str = "data") -> list[Named]:
    """Each of some tables. `role` names those that are in memory, as in 'the events'."""
    if tables is None:
        return []
    if is_table(tables) or _is_records(tables) or isinstance(tables, Named):
        tables = [tables]
    elif isinstance(tables, Mapping) or not hasattr(tables, "__iter__"):
        raise DataError(f"the {role} must be a file's name or a data frame, not a {type(tables).__name__}")
    found = []
    for number, data in enumerate(tables := list(tables), 1):
        if isinstance(data, Named):
            found.append(data)
            continue
        if not (is_table(data) or _is_records(data)):
            raise DataError(f"the {role} must be files' names or data frames, not {shown(data)}")
        in_memory = f"the {role}" if len(tables) == 1 else f"part {number} of the {role}"
        found.append(Named(text.label_of(data) if isinstance(data, str | os.PathLike) else in_memory, data))
    return found


def read_rows(
    table: Named, format: Format, wanted: Collection[str] | None = None, keep_empty: bool = False
) -> Iterator[Rows]:
    """A table's rows, in chunks. Each chunk can be read only until the next is asked for.

    Args:
        table: The table.
        format: How a file is laid out.
        wanted: The columns that will be read, or None for all.
        keep_empty: Whether an empty line is a row, in a file where a row is one text.
    """
    label, data = table
    if is_frame(data):
        return read_frame(data, label, wanted)
    if _is_records(data):
        return iter([Chunk(range(1, len(data) + 1), data, unit="row")])
    if data != "-" and is_parquet(data):
        return read_parquet(Path(data), label, wanted)
    # These kinds hold the same records, so a model that was trained on one reads the others.
    kind, suffix = format.kind, text.suffix_of(data)
    if kind in ("csv", "tsv", "parquet") and suffix == "jsonl":
        kind = "jsonl"
    elif kind == "parquet" or (kind == "jsonl" and suffix in ("csv", "tsv")):
        kind = "csv"
    if kind in ("csv", "tsv"):
        blocks = text.read_blocks(data, format.encoding)
        return read_delimited(blocks, label, replace(format, kind=kind), wanted, keep_empty)
    return parse_lines(text.read_lines(data, format.encoding), label, kind, format, keep_empty)


def read_records(path: Tables, format: Format) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream a file's rows as they stand, with no grouping or encoding.

    Args:
        path: The file, which may be gzipped, `-` for standard input, or a data frame.
        format: How the file is laid out.

    Returns:
        Pairs of a line or row number and a dict by column: a JSON object, a row of a table, or a token.
    """
    for table in listed(path):
        for rows in read_rows(table, format):
            yield from zip(map(int, rows.lines), records_of(rows), strict=True)


def records_of(rows: Rows) -> Sequence[dict[str, Any]]:
    """Each row as a dict. A name that two columns share is refused, unless it is blank, and then they are left out."""
    if rows.header is None:
        assert isinstance(rows, Chunk)
        return rows.rows
    names = [name for name, count in Counter(rows.header).items() if name or count == 1]
    columns = [rows.column(name) for name in names]
    if rows.delimiter:
        columns = [[cell.lstrip(" ") if isinstance(cell, str) else cell for cell in cells] for cells in columns]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _is_records(data: object) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)
