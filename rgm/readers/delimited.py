"""Parsing CSV and TSV, as programs and spreadsheets write them."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from rgm.readers.format import Format
from rgm.readers.rows import Chunk, bad_line, chunked, plain_name
from rgm.readers.text import MAX_LINE

_DELIMITERS = ",;\t|"
_HEAD_LINES = 200


class Dialect(NamedTuple):
    """One way to read a delimited file.

    Args:
        delimiter: The character between cells.
        quotes: Whether double quotes enclose a cell.
        header: The columns' names.
        line: The last line of the header, or 0 if the file has none.
        score: How well it fits the file: the wanted columns that it finds, then the share of lines that fit it.
    """

    delimiter: str
    quotes: bool
    header: Sequence[str]
    line: int
    score: tuple[float, ...] = (0, 0)


def split_rows(lines: Iterable[str], delimiter: str, quotes: bool, strict: bool = True) -> Any:
    """A `csv.reader` over lines that have lost their ends."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    return csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


def _is_quoted(head: Sequence[str]) -> bool:
    """Whether a TSV file quotes its cells. Spreadsheets do, and most programs do not, which leaves stray quotes."""
    if len({line.count("\t") for line in head if line.strip()}) == 1:
        head = [cell for line in head for cell in line.split("\t") if cell.startswith('"')]
        return all(len(cell) > 1 and cell.endswith('"') and '"' not in cell[1:-1].replace('""', "") for cell in head)
    return True


def _dialect(head: Sequence[str], delimiter: str, format: Format, wanted: Sequence[str]) -> Dialect:
    """Find the header, given a delimiter, and score the result.

    The header is the row that names most of the wanted columns, or else the first that is as full as the data.
    """
    quotes = (delimiter != "\t" or _is_quoted(head)) if format.quotes is None else format.quotes
    reader = split_rows(head, delimiter, quotes, strict=False)
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):
        rows.extend((reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip())
    if not rows:
        return Dialect(delimiter, quotes, (), len(head))
    widths = Counter(len(row) for _, row in reversed(rows))
    if format.columns:
        needed = [name for name in format.columns if name in wanted]  # all that a file to predict has to hold
        names = needed if format.delimiter and widths.keys() == {len(needed)} else format.columns
        return Dialect(delimiter, quotes, names, 0, (widths[len(names)],))
    width = widths.most_common(1)[0][0]
    fullest = max(sum(map(bool, row)) for _, row in rows if len(row) == width)

    def score(row: list[str]) -> tuple[int, bool]:
        filled = sum(map(bool, row))  # a column of row numbers often has no name
        is_full = filled + (not row[0]) >= fullest or filled > max(2, fullest / 2)
        return len(set(map(plain_name, wanted)).intersection(map(plain_name, row))), is_full

    line, header = max(rows[:30], key=lambda row: score(row[1]))
    size = len(header)
    even = sum(at >= line and len(row) >= size > 1 and not any(row[size:]) for at, row in rows)
    return Dialect(delimiter, quotes, header, line, (score(header)[0], even / sum(map(bool, head)), size))


def find_dialect(head: Sequence[str], format: Format, wanted: Sequence[str] = ()) -> Dialect:
    """The dialect that best fits a file's first lines and the columns that are wanted from it."""
    usual = "\t" if format.kind == "tsv" else ","
    dialects = [_dialect(head, delimiter, format, wanted) for delimiter in format.delimiter or usual + _DELIMITERS]
    return max(dialects, key=lambda dialect: dialect.score)


def read_delimited(lines: Iterator[str], label: str, format: Format, wanted: Sequence[str]) -> Iterator[Chunk]:
    """The rows below the header, in chunks. Messages call the file `label`."""
    head, filled = [], 0
    for line in islice(lines, 100 * _HEAD_LINES):
        head.append(line)
        filled += bool(line.strip(_DELIMITERS + " "))
        if filled == _HEAD_LINES:
            break
    dialect = find_dialect(head, format, wanted)
    return chunked(_rows(chain(head[dialect.line :], lines), label, dialect), dialect.header, dialect.delimiter)


def _rows(lines: Iterator[str], label: str, dialect: Dialect) -> Iterator[tuple[int, list[str], int]]:
    reader, header = split_rows(lines, dialect.delimiter, dialect.quotes), list(dialect.header)
    width, start = len(header), dialect.line + 1
    try:
        for row in reader:
            text = "".join(row)
            if text and not text.isspace() and row != header:  # joined files repeat their header
                yield start, row if len(row) == width else _fitted(row, dialect, label, start), len(text)
            start = dialect.line + reader.line_num + 1
    except csv.Error as error:
        problem = f"a quoted cell does not end properly ({error}). If quotes here are plain text, set quotes = false."
        raise bad_line(label, start, problem) from None


def _fitted(row: list[str], dialect: Dialect, label: str, line: int) -> list[str]:
    """A row cut or padded to the header's width. Only blank cells and nameless columns at the end may differ."""
    width = len(dialect.header)
    if "".join([*row[width:], *dialect.header[len(row) :]]).strip():
        hint = f"Put quotes around a cell that holds {dialect.delimiter!r}."
        if len(row) < width:
            hint = f"There is none for '{dialect.header[len(row)]}'."
        cells = f"{len(row)} cells" if len(row) > 1 else f"{len(row)} cell"
        raise bad_line(label, line, f"the row has {cells} where the header has {width}. {hint}")
    return (row + [""] * width)[:width]
