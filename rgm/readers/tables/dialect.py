"""Finding a delimited file's layout from its first lines: the delimiter, the quoting and the header's place.

DuckDB can guess these too, but a blank row or a title above the header misleads it.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rgm.readers.format import Format
from rgm.readers.rows import plain_name
from rgm.readers.text import MAX_LINE

STRAY_QUOTE = re.compile(r'(?m)(?:^|\t)"(?!(?:[^"\t\n]|"")*+"(?:\t|$))')  # opens a cell, and is not closed in it
HEAD_LINES = 200  # that are not blank
_DELIMITERS = ",;\t|"


class Dialect(NamedTuple):
    """One way to read a delimited file.

    Args:
        delimiter: The character between cells.
        quotes: Whether double quotes enclose a cell.
        header: The columns' names.
        first_line, line: The first and last lines of the header, or 0 if the file has none.
        rows: The first rows below it that are not blank.
        score: How well it fits the file: the wanted columns that it finds, then the share of lines that fit it.
    """

    delimiter: str
    quotes: bool
    header: Sequence[str]
    first_line: int = 0
    line: int = 0
    rows: Sequence[Sequence[str]] = ()
    score: tuple[float, ...] = (0, 0)

    @property
    def widest(self) -> int:
        """The most cells in the header or in one of the first rows."""
        return max(map(len, [self.header, *self.rows]))

    @property
    def header_could_be_data(self) -> bool:
        """Whether a row that equals the header may be data. Above numbers or dates, it can only be a header again."""
        body = [row for row in self.rows if row != self.header and len(row) >= len(self.header)]
        for name, *cells in zip(self.header, *body, strict=False):
            if cells and not re.search(r"^\W?\d", name) and all(re.search(r"^\W?\d", cell) for cell in cells):
                return False
        return True


class _Row(NamedTuple):
    first_line: int
    line: int
    cells: list[str]


def take_head(blocks: Iterator[str]) -> tuple[list[str], str]:
    """The first lines of some blocks of text, and the rest of the last block that they came from."""
    head: list[str] = []
    filled = 0
    for block in blocks:
        for found in re.finditer(r"(.*)\n", block):
            head.append(found[1])
            filled += bool(found[1].strip(_DELIMITERS + " "))
            if filled == HEAD_LINES or len(head) == 100 * HEAD_LINES:
                return head, block[found.end() :]
    return head, ""


def find_dialect(head: Sequence[str], format: Format, wanted: Collection[str] = ()) -> Dialect:
    """The dialect that best fits a file's first lines and the columns that are wanted from it."""
    usual = "\t" if format.kind == "tsv" else ","
    delimiters = dict.fromkeys(format.delimiter or usual + _DELIMITERS)
    dialects = [_dialect(head, delimiter, format, wanted) for delimiter in delimiters]
    return max(dialects, key=lambda dialect: dialect.score)


def _dialect(head: Sequence[str], delimiter: str, format: Format, wanted: Collection[str]) -> Dialect:
    """Find the header, given a delimiter, and score the result.

    The header is the row that names most of the wanted columns, or else the first that is as full as the data.
    """
    quotes = (delimiter != "\t" or _is_quoted(head)) if format.quotes is None else format.quotes
    rows = _rows(head, delimiter, quotes)
    if not rows:
        return Dialect(delimiter, quotes, ())
    widths = Counter(len(row.cells) for row in reversed(rows))
    if format.columns:
        needed = [name for name in format.columns if name in wanted]  # all that a file to predict has to hold
        names = needed if format.delimiter and widths.keys() == {len(needed)} else format.columns
        return Dialect(delimiter, quotes, names, rows=[row.cells for row in rows], score=(widths[len(names)],))
    width = widths.most_common(1)[0][0]
    fullest = max(sum(map(bool, row.cells)) for row in rows if len(row.cells) == width)

    def merit(row: _Row) -> tuple[int, bool]:
        filled = sum(map(bool, row.cells))  # a column of row numbers often has no name
        is_full = filled + (not row.cells[0]) >= fullest or filled > max(2, fullest / 2)
        return len(set(map(plain_name, wanted)).intersection(map(plain_name, row.cells))), is_full

    header = max(rows[:30], key=merit)
    size, below = len(header.cells), [row for row in rows if row.line >= header.line]
    fitting = [row for row in below if len(row.cells) >= size > 1 and not any(row.cells[size:])]
    score = merit(header)[0], _lines(fitting) / _lines(rows), size
    body = [row.cells for row in below[1:]]
    return Dialect(delimiter, quotes, header.cells, header.first_line, header.line, body, score)


def _is_quoted(head: Sequence[str]) -> bool:
    """Whether a TSV file quotes its cells. Spreadsheets do, and most programs do not, which leaves stray quotes."""
    has_row_on_each_line = len({line.count("\t") for line in head if line.strip()}) == 1
    return not (has_row_on_each_line and any(map(STRAY_QUOTE.search, head)))


def _rows(head: Sequence[str], delimiter: str, quotes: bool) -> list[_Row]:
    """The rows that are not blank, less one that the end of the head cuts off within a quoted cell."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    lines = [line + "\n" for line in (*head, "")]
    reader, first_line = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True), 1
    rows: list[_Row] = []
    with suppress(csv.Error):
        for cells in reader:
            if "".join(cells).strip() and (reader.line_num <= len(head) or not rows):
                rows.append(_Row(first_line, reader.line_num, [cell.strip() for cell in cells]))
            first_line = reader.line_num + 1
    return rows


def _lines(rows: Sequence[_Row]) -> int:
    return sum(row.line - row.first_line + 1 for row in rows)
