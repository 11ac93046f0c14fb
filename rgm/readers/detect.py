"""Guessing a file's format, for drafting a config from it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from rgm.errors import DataError
from rgm.readers.format import Format
from rgm.readers.numbers import as_number
from rgm.readers.parsers import LABEL_PREFIX, SPACES, split_cells
from rgm.readers.table_inputs import Tables
from rgm.readers.tables.dialect import HEAD_LINES, find_dialect
from rgm.readers.tables.typed import is_frame, is_parquet
from rgm.readers.text import label_of, read_lines, suffix_of


def detect_format(path: Tables, encoding: str | None = None) -> Format:
    """Guess a file's format from its name and its first lines.

    Args:
        path: The file, which may be gzipped, `-` for standard input, a folder of Parquet parts, or a data frame.
        encoding: The character encoding of a file that is not Unicode.

    Returns:
        A format with the file's kind, and names for its columns if it has no header. Grouping is left to the caller.
    """
    if is_frame(path) or (path != "-" and is_parquet(path)):
        return Format("parquet", encoding=encoding)
    head, suffix = list(islice(read_lines(path, encoding), 2000)), suffix_of(path)
    filled = [line.strip(SPACES) for line in head if line.strip()]
    if not filled:
        raise DataError(f"{label_of(path)} is empty")
    if suffix in ("csv", "tsv"):
        return _table(Format("csv" if suffix == "csv" else "tsv", encoding=encoding), head)
    if suffix in ("jsonl", "ndjson", "json") or re.match(r'\[?\s*\{\s*("|$)|\[$', filled[0]):
        return Format("jsonl", encoding=encoding)
    if 2 * sum(LABEL_PREFIX in line for line in filled) > len(filled):
        return Format("fasttext", encoding=encoding)
    body = [line for line in filled if not line.startswith(("#", "-DOCSTART-"))] or filled
    is_conllu = suffix in ("conllu", "conllup") or re.match(r"#\s*global\.columns", filled[0])
    if is_conllu or all(line[0].isdigit() and line.count("\t") == 9 for line in body):
        return Format("conllu", encoding=encoding)
    widths = {len(split_cells(line)) for line in body}
    width = max(widths)
    has_sentences = "\n\n" in "\n".join(line.strip() for line in head).strip()
    if len(widths) == 1 and width > 1 and has_sentences:
        middle = (f"column{number}" for number in range(2, width))
        return Format("columns", columns=("word", *middle, "tag"), encoding=encoding)
    dialect = find_dialect(head[:HEAD_LINES], Format("csv"))
    is_header = all(re.fullmatch(r"[^\W\d][\w.-]{0,30}([ :]\w+)?", name) for name in dialect.header)
    may_be_pairs = dialect.delimiter == "\t" and len(dialect.header) <= 2 and suffix == "txt"
    if dialect.score[1] > 0.7 and is_header and not may_be_pairs:
        return Format("tsv" if dialect.delimiter == "\t" else "csv", encoding=encoding)
    if all("\t" in line for line in body) and len(widths) == 1 and width > 2:
        return Format("lines", columns=tuple(f"column{number + 1}" for number in range(width)), encoding=encoding)
    paired = all("\t" in line or re.match(r"\S+  ", line) for line in body)
    return Format("lines", columns=("source", "target") if paired else ("text",), encoding=encoding)


def _table(format: Format, head: Sequence[str]) -> Format:
    """The format, with names for the columns if the file has no header: if its first row is like those below."""
    dialect = find_dialect(head[:HEAD_LINES], format)
    body = [row for row in dialect.rows if len(row) == len(dialect.header)]
    columns = list(zip(*(row for row in body if row != dialect.header), strict=True))
    if not columns or not all(map(_is_like, dialect.header, columns)):
        return format
    texts = [_is_text(column) for column in columns]
    names = [f"column{number + 1}" for number in range(len(columns))]
    if sorted(texts) == [False, True]:
        names = ["text" if is_text else "label" for is_text in texts]
    return replace(format, columns=tuple(names), delimiter=dialect.delimiter)


def _is_text(cells: Sequence[str]) -> bool:
    return sum(len(cell.split()) for cell in cells) >= 3 * len(cells)


def _is_like(cell: str, column: Sequence[str]) -> bool:
    """Whether a cell could be one of a column's values, and so is no heading."""
    if _is_text(column):
        return len(cell.split()) > 1
    if as_number(cell) is not None:
        return any(as_number(each) is not None for each in column)
    return re.sub(r"\d+", "0", cell) in {re.sub(r"\d+", "0", each) for each in column}
