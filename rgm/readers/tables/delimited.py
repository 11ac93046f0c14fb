"""Loading CSV and TSV. Every cell is read as text, and every line of the file is accounted for."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from rgm.errors import DataError
from rgm.readers.format import Format
from rgm.readers.rows import bad_line, wanted_positions
from rgm.readers.tables.chunk import FALSE_NUMBERS, Table, TableChunk
from rgm.readers.tables.dialect import STRAY_QUOTE, Dialect, find_dialect, take_head
from rgm.readers.tables.engine import Engine, literal_path, open_engine

log = logging.getLogger("rgm")

# What a row is. One with N cells that do not fit the header is -N.
DATA, EMPTY_LINE, BLANK_CELLS, HEADER, QUOTED_ROWS = range(5)
_SPARE_COLUMNS = 4  # beyond those seen, for blank cells at the end of a row
_LONGEST_ROW = 2**24  # bytes, unless a single line is longer
_OPEN_QUOTE = "a quoted cell does not end properly. If quotes here are plain text, set quotes = false."


@dataclass
class _Copy:
    """A file's rows in UTF-8, and what was noticed in copying them.

    DuckDB passes over empty lines, so each holds a NUL here, which text never has. One more such line ends the copy.
    """

    path: Path
    lines: int = 1
    size: int = 0  # bytes
    longest: int = 0  # bytes in a block of lines
    has_quotes: bool = False
    has_stray_quote: bool = False
    has_false_numbers: bool = False  # whether it has any of the `FALSE_NUMBERS`
    spare_tabs: int = 0  # in a TSV, the tabs beyond those that a row on each line would have


def read_delimited(
    blocks: Iterator[str], label: str, format: Format, wanted: Collection[str] | None, keep_empty: bool = False
) -> Iterator[TableChunk]:
    """The rows below the header.

    Args:
        blocks: The file's text, in blocks of whole lines.
        label: What messages call the file.
        format: What is stated of its layout.
        wanted: The columns to load, or None for all. They also help to find the header.
        keep_empty: Whether an empty line between the rows of a single column is a row, with a blank cell.
    """
    head, rest = take_head(blocks)
    dialect = find_dialect(head, format, wanted or ())
    if not dialect.header:
        return
    with open_engine(f"read {label}") as engine:
        copy = _copy(chain(["".join(line + "\n" for line in head[dialect.line :]), rest], blocks), engine, dialect)
        is_plain_tsv = format.quotes is None and copy.has_stray_quote and not copy.spare_tabs
        dialect = dialect._replace(quotes=dialect.quotes and copy.has_quotes and not is_plain_tsv)
        types = dict.fromkeys(wanted_positions(dialect.header, wanted), "VARCHAR")
        count = _load(engine, copy, dialect, types, label)
        heading = f"{label}, line {dialect.first_line}" if dialect.line else label
        table = Table(
            engine, dialect.header, types, heading, count, copy.size, dialect.delimiter, copy.has_false_numbers
        )
        yield from _chunks(table, dialect, label, keep_empty and len(dialect.header) == 1)


def _copy(blocks: Iterable[str], engine: Engine, dialect: Dialect) -> _Copy:
    copy, delimiter = _Copy(engine.scratch / "rows.csv"), dialect.delimiter
    with copy.path.open("wb") as file:
        for block in blocks:
            has_quotes = '"' in block  # one character is found many times faster than two
            copy.has_false_numbers |= any(mark[0] in block and mark in block for mark in FALSE_NUMBERS)
            if delimiter == " ":
                block = re.sub(r"(?m)(?:^|(?<= )) +", "", block)
            elif has_quotes and '  "' in block:  # DuckDB allows only one space before a quote
                block = re.sub(rf'(?<={re.escape(delimiter)}) +"', '"', block)
            encoded = block.encode()
            is_end = np.frombuffer(b"\n" + encoded, np.uint8) == ord("\n")  # after that of the line before
            lines, empty = int(np.count_nonzero(is_end)) - 1, np.flatnonzero(is_end[:-1] & is_end[1:])
            if len(empty):  # each empty line gets its NUL
                encoded = np.insert(np.frombuffer(encoded, np.uint8), empty, 0).tobytes()
            copy.lines += lines
            copy.has_quotes |= has_quotes
            if delimiter == "\t":
                copy.has_stray_quote |= has_quotes and bool(STRAY_QUOTE.search(block))
                copy.spare_tabs += block.count("\t") - (len(dialect.header) - 1) * (lines - len(empty))
            copy.longest = max(copy.longest, file.write(encoded))
        file.write(b"\0\n")
        copy.size = file.tell()
    return copy


def _load(engine: Engine, copy: _Copy, dialect: Dialect, positions: Iterable[int], label: str) -> int:
    """Make the table `cells` and count its rows. Each also has its `kind`, and the `span` of lines that it takes."""
    columns = [f"c{position}" for position in range(dialect.widest + _SPARE_COLUMNS)]
    quote, longest = '"' if dialect.quotes else "", max(_LONGEST_ROW, copy.longest)
    options = {
        "columns": dict.fromkeys(columns, "VARCHAR"),
        "delim": dialect.delimiter,
        "quote": quote,
        "escape": quote,
        "new_line": r"\n",
        "header": False,
        "auto_detect": False,
        "null_padding": True,  # so that NULL is a cell that the row lacks,
        "nullstr": "\n",  # and never one that is empty
        "allow_quoted_nulls": False,
        "parallel": not dialect.quotes,  # DuckDB cannot both pad and divide rows that may span lines
        "max_line_size": longest,
        "buffer_size": longest,
        "store_rejects": True,
        "rejects_limit": 100,
    }
    # The NUL of an empty line is seen only within quotes, or where that line may be a row.
    cell = "replace(c{0}, chr(0), '')" if dialect.quotes or len(dialect.header) == 1 else "c{0}"
    span = f"1 + {_count_in_row(chr(10), columns)}" if dialect.quotes else "1"
    nameless = f"coalesce({cell}, '')"  # only such a cell may a row of data lack
    selected = "".join(f", {(cell if dialect.header[n] else nameless).format(n)} AS c{n}" for n in positions)
    [(count,)] = engine.db.execute(
        f"CREATE TABLE cells AS SELECT {_kind_of_row(dialect, columns)} AS kind, ({span})::INTEGER AS span{selected}"
        f" FROM read_csv($path, {', '.join(f'{name} = ${name}' for name in options)})",
        {**options, "path": literal_path(copy.path), "header_cells": list(dialect.header)},
    ).fetchall()
    _require_every_line(engine, copy, count, dialect, label)
    copy.path.unlink()
    return int(count)


def _count_in_row(character: str, columns: Sequence[str]) -> str:
    """The expression for how often a character occurs in a row's cells."""
    whole = f"concat({', '.join(columns)})"
    return f"(length({whole}) - length(replace({whole}, chr({ord(character)}), '')))"


def _kind_of_row(dialect: Dialect, columns: Sequence[str]) -> str:
    """The expression for a row's kind: `DATA` or another of those constants, or -N for N cells that do not fit."""
    width = len(dialect.header)
    needed = max((position for position, name in enumerate(dialect.header) if name), default=0)  # the rest are nameless
    count = " + ".join(f"({column} IS NOT NULL)::INTEGER" for column in columns)
    is_header = " AND ".join(f"trim(coalesce(c{n}, '')) = $header_cells[{n + 1}]" for n in range(width))
    breaks, delimiters = _count_in_row("\n", columns), _count_in_row(dialect.delimiter, columns)
    holds_rows = f"{breaks} > 1 AND {delimiters} = {width - 1} * {breaks}" if dialect.quotes and width > 1 else False
    return f"""CASE
        WHEN {holds_rows} AND c{needed} IS NOT NULL AND c{width} IS NULL THEN {QUOTED_ROWS}
        WHEN c0 >= '!' AND c0 <> $header_cells[1] AND c{needed} IS NOT NULL AND c{width} IS NULL THEN {DATA}
        WHEN c1 IS NULL AND c0 <> '' AND trim(c0, chr(0) || ' ' || chr(9)) = '' THEN {EMPTY_LINE}
        WHEN {width} > 1 AND regexp_full_match(concat({", ".join(columns)}), '[\\s\\pZ]*') THEN {BLANK_CELLS}
        WHEN c{needed} IS NULL OR trim(concat({", ".join(columns[width:])})) <> '' THEN -({count})
        WHEN {bool(dialect.line)} AND {is_header} THEN {HEADER}
        ELSE {DATA}
    END"""


def _require_every_line(engine: Engine, copy: _Copy, count: int, dialect: Dialect, label: str) -> None:
    """Refuse a file with a row that DuckDB rejected, or with a quote that swallowed the rest, as it does silently."""
    db = engine.db
    [(lines,)] = db.execute("SELECT coalesce(sum(span), 0) FROM cells").fetchall() if dialect.quotes else [(count,)]
    last_span, last_kind = db.execute(f"SELECT span, kind FROM cells WHERE rowid = {count - 1}").fetchone() or (0, DATA)
    if lines == copy.lines and last_kind == EMPTY_LINE:
        return
    rejects = db.execute("SELECT line_byte_position, error_type FROM reject_errors ORDER BY line LIMIT 1").fetchall()
    if rejects:
        [(position, error)] = rejects
        with copy.path.open("rb") as file:
            starts = range(0, position, _LONGEST_ROW)
            before = sum(file.read(min(_LONGEST_ROW, position - start)).count(b"\n") for start in starts)
        problem = _too_many_cells("more", dialect) if error == "TOO MANY COLUMNS" else _OPEN_QUOTE
        raise bad_line(label, dialect.line + before + 1, problem)
    before = lines - last_span if lines and last_kind < 0 else lines  # any cells before the open one are a row
    raise bad_line(label, dialect.line + before + 1, _OPEN_QUOTE)


def _chunks(table: Table, dialect: Dialect, label: str, keep_empty: bool) -> Iterator[TableChunk]:
    """The rows that hold data. One that does not fit the header is refused, and other unusual ones are reported."""
    [(last,)] = table.engine.db.execute(f"SELECT coalesce(max(rowid), 0) FROM cells WHERE kind = {DATA}").fetchall()
    next_line = dialect.line + 1
    unusual = {kind: list[int]() for kind in (BLANK_CELLS, HEADER, QUOTED_ROWS)}
    for start, stop in table.ranges():
        # Most rows are data on one line, so only the others are fetched.
        places, kinds, spans = table.fetch(
            start, stop, f"rowid - {start}", "kind", "span", where=f"kind <> {DATA} OR span > 1"
        )
        lines = np.arange(next_line, next_line + stop - start)
        if (spans > 1).any():
            further = np.zeros_like(lines)
            further[places] = spans - 1
            lines += np.cumsum(further) - further
        next_line += stop - start + int((spans - 1).sum())
        if len(misfits := np.flatnonzero(kinds < 0)):
            raise _misfit(-int(kinds[misfits[0]]), dialect, label, lines[places[misfits[0]]])
        is_inside = start + places < last
        unusual[BLANK_CELLS] += lines[places[(kinds == BLANK_CELLS) & is_inside]].tolist()
        for kind in (HEADER, QUOTED_ROWS):
            unusual[kind] += lines[places[kinds == kind]].tolist()
        is_kept = (kinds == DATA) | (kinds == QUOTED_ROWS) | ((kinds == HEADER) & dialect.header_could_be_data)
        is_kept |= (kinds == EMPTY_LINE) & is_inside & keep_empty
        keeps = np.ones(stop - start, bool)
        keeps[places] = is_kept
        yield TableChunk(table, start, stop, np.flatnonzero(keeps), lines[keeps])
    if found := unusual[BLANK_CELLS]:
        log.info("%s, line %d: rows whose cells are all blank are skipped: %d.", label, found[0], len(found))
    if found := unusual[HEADER]:
        fate = "read as data" if dialect.header_could_be_data else "skipped"
        log.warning("%s, line %d: rows that repeat the header are %s: %d.", label, found[0], fate, len(found))
    if found := unusual[QUOTED_ROWS]:
        problem = "%s, line %d: quoted cells that hold what look like whole rows are read as one cell each: %d."
        log.warning(f"{problem} If quotes here are plain text, set quotes = false.", label, found[0], len(found))


def _misfit(cells: int, dialect: Dialect, label: str, line: int) -> DataError:
    width = len(dialect.header)
    if cells > width:
        return bad_line(label, line, _too_many_cells(str(cells), dialect))
    problem = f"the row has {cells} {'cells' if cells > 1 else 'cell'} where the header has {width}"
    return bad_line(label, line, f"{problem}. There is none for {dialect.header[cells]!r}.")


def _too_many_cells(count: str, dialect: Dialect) -> str:
    advice = f"Put quotes around a cell that holds {dialect.delimiter!r}."
    return f"the row has {count} cells where the header has {len(dialect.header)}. {advice}"
