"""From Python values straight to a batch, with none of a file's bookkeeping."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rgm.errors import DataError, SampleError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.cells import CellReader, nesting_of
from rgm.readers.codes import BLANK, UNSEEN, Code
from rgm.readers.corpus import CorpusReader
from rgm.readers.format import Format
from rgm.readers.labels import label_problem, refuses_blank
from rgm.readers.numbers import Numbers
from rgm.readers.rows import CellError, Rows, shown


def encode_records(records: Sequence[Any], format: Format, codes: Sequence[Code], strict: bool) -> dict[str, Ragged]:
    """Unless `strict`, targets that the first record lacks are passed over."""
    if isinstance(records, str | Mapping) or not hasattr(records, "__len__"):
        raise DataError(f"expected a list of records, found {shown(records)}")
    if len(records) and isinstance(records[0], str) and not format.groups:
        texts = [code.field for code in codes if not code.field.target]
        if len({field.columns for field in texts}) == 1 and all(field.split for field in texts):
            records = [{texts[0].columns[0]: text} for text in records]
    rows, first = Rows(range(1, len(records) + 1), records), Rows([1], records[:1])
    codes = [code for code in codes if strict or not code.field.target or first.has(code.field.columns[0])]
    inputs = {column for code in codes if not code.field.target for column in code.field.columns}
    if len(records) and format.group_by and _are_flat_rows(first, [*format.group_by, *inputs], codes):
        reader = CorpusReader(format, [code.field for code in codes], {c.field.name: c.fit.nesting for c in codes})
        reader.add("the records", [rows])
        corpus = reader.finish()
        read = [(corpus.columns[code.field.name], corpus.words[code.field.name]) for code in codes]
    else:
        read = [_read_samples(rows, format, code) for code in codes]
    batch: dict[str, Ragged] = {}
    for code, (value, words) in zip(codes, read, strict=True):
        batch |= code.encode(value, _checked_ids(code, value, words) if code.fit.names else None)
    return batch


def _are_flat_rows(first: Rows, columns: Sequence[str], codes: Sequence[Code]) -> bool:
    nesting = {column: code.fit.nesting for code in codes for column in code.field.columns}
    return all(first.has(name) and nesting_of(first.column(name)) <= nesting.get(name, 0) for name in columns)


def _read_samples(rows: Rows, format: Format, code: Code) -> tuple[Ragged, list[str]]:
    kept, gathers = code.group_levels, code.field.gathers_rows(code.fit.nesting)
    if code.field.per and not gathers and len(rows.rows) and isinstance(rows.rows[0], list | tuple):
        rows = Rows(rows.lines, [_first_rows(sample, kept) for sample in rows.rows])
    reader = CellReader(code.field, len(format.groups) if gathers else kept + code.fit.nesting, kept)
    try:
        value = reader.read(rows, Numbers(format.decimal))
    except CellError as error:
        raise SampleError(error.position, error.problem) from None
    if gathers:
        value = Ragged.trusted(value.rows, (*value.offsets[:kept], value.row_offsets(kept)))
    return value, list(reader.words)


def _first_rows(rows: Any, kept_levels: int) -> Any:
    """In a sample that is nested lists of rows, the first row of each group."""
    if not isinstance(rows, list | tuple) or not rows:
        return rows
    return [_first_rows(group, kept_levels - 1) for group in rows] if kept_levels else _first_rows(rows[0], 0)


def _checked_ids(code: Code, value: Ragged, words: Sequence[str]) -> Array:
    ids = code.look_up(words)
    if code.field.target:
        bad = (ids == BLANK) & refuses_blank(code) | (ids == UNSEEN) & (not code.field.next_step)
        for row in np.flatnonzero(bad[value.array])[:1]:
            sample, word = int(np.searchsorted(value.row_offsets(), row, "right")) - 1, value.array[row]
            raise SampleError(sample, label_problem(code, ids[word], words[word]))
    return ids
