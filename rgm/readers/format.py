"""`Format`, which states how a file is laid out and how its rows make samples, and `Layout`, which reading finds."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from rgm.ragged.nested import MAX_DEPTH
from rgm.readers.description import Description

Kind = Literal["jsonl", "csv", "tsv", "parquet", "conllu", "columns", "fasttext", "lines"]

WINDOW = "window"  # the name of the level that a window makes
_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True)
class Format(Description):
    """How a file is laid out, and how its rows make samples.

    What is left as None is found from each file, or refused where the file is ambiguous. Where a key takes a list, one
    string stands for a list of one. A key that would have no effect is refused.

    Args:
        kind: 'jsonl' (JSON objects), 'csv', 'tsv', 'parquet', 'conllu', 'columns' (a token on each line, and a blank
            line after each sentence), 'fasttext' (text with `__label__` words) or 'lines' (cut at tabs, or else at
            spaces). Each of the first four also reads the other three, and data frames.
        id: The column that names a sample, where a row is a sample. By default `id`, if there is one. Beside a table of
            events, it is the first of `group_by`.
        group_by: Id columns from the sample inwards, where a row is an event. Without it, each row is a sample.
        order_by: Columns of numbers, dates or times that order a sample's rows. In ties, the file's order holds.
        sample: Whether a sample of a 'conllu' or 'columns' file is a 'sentence' or a 'document'. 'table' makes all
            the rows of a table one sample, as for one long series.
        columns: The columns' names, for a file with no header.
        delimiter: The character between cells.
        quotes: Whether double quotes enclose a cell, in 'csv' and 'tsv' files.
        decimal: The decimal mark, '.' or ','.
        day_first: Whether 01/02/2024 is in February.
        encoding: The character encoding of files that are not Unicode, such as 'windows-1252'.
        cutoff: A column of the samples' table. A sample sees only the events whose first `order_by` is before it.
        window: Gathers a sample's rows by their first `order_by` into a level called 'window': a number, or for dates
            a number with ms, s, min, h, d or w, as in '2h'. The level is innermost, unless `group_by` places it.
        date_format: How dates are written, for `strptime`, as in '%b-%y'.

    Example:
        Format("csv", group_by=["patient", "visit"], order_by="date")
    """

    kind: Kind
    id: str | None = None
    group_by: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    sample: Literal["sentence", "document", "table"] = "sentence"
    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str | None = None
    cutoff: str | None = None
    window: float | str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        table = self.kind in ("csv", "tsv", "parquet")  # a model of Parquet files may be given a CSV
        if self.is_series and (self.id or self.group_by or not self.is_tabular):
            raise self.refusal('sample = "table" is only for tables that have no id or group_by')
        self.refuse_unless(self.has_sentences or self.is_series, "sample", "conllu and columns files")
        self.refuse_unless(self.is_tabular, "id group_by", "jsonl, csv, tsv, parquet and lines files")
        self.refuse_unless(table or self.kind in ("columns", "lines"), "columns delimiter", "files of plain columns")
        self.refuse_unless(table, "quotes", "csv and tsv files")
        self.refuse_unless(bool(self.group_by) or self.is_series, "order_by", "rows that are grouped: set group_by")
        self.refuse_unless(bool(self.order_by), "cutoff window", "rows that are ordered: set order_by")
        if self.window is not None and not (self.window_size > 0 and self.groups[0] != WINDOW):
            problem = f"window must be above 0, as in 60 or '2h' (with {', '.join(_SECONDS)}), and lie within a sample"
            raise self.refusal(f"{problem}, not {self.window!r}")
        if len(self.groups) > MAX_DEPTH or len(set(self.group_by)) < len(self.group_by):
            raise self.refusal(f"group_by takes up to {MAX_DEPTH} different columns")
        if len(set(self.order_by)) < len(self.order_by):
            raise self.refusal("order_by names a column twice")
        if len(set(self.columns)) < len(self.columns) or (self.kind == "columns" and not self.columns):
            raise self.refusal('columns must give each column its own name, as in columns = ["word", "tag"]')
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '\r\n"\0'):
            raise self.refusal(f"delimiter must be one character, and no quote or line end, not {self.delimiter!r}")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise self.refusal(f"there is no encoding called {self.encoding!r}; try 'windows-1252'") from None

    @property
    def has_sentences(self) -> bool:
        """Whether a row is a token, and the file itself marks its sentences."""
        return self.kind in ("conllu", "columns")

    @property
    def is_tabular(self) -> bool:
        """Whether a row is a record with named columns, so that rows can be grouped and joined by ids."""
        return not self.has_sentences and self.kind != "fasttext"

    @property
    def is_series(self) -> bool:
        """Whether all the rows of a table are one sample."""
        return self.sample == "table"

    @property
    def id_column(self) -> str:
        """The column that names a sample, where a file has it."""
        return f"{self.sample}_id" if self.has_sentences else self.id or next(iter(self.group_by), "id")

    @property
    def window_size(self) -> float:
        """The length of a window, in seconds if it has a unit. 0 if there is none."""
        if not isinstance(self.window, str):
            return self.window or 0
        found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]+)", self.window.lower())
        return float(found[1]) * _SECONDS.get(found[2], 0) if found else 0

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The `groups` that are columns of ids, which a window is not."""
        return () if self.is_series else tuple(name for name in self.groups if self.window is None or name != WINDOW)

    @property
    def groups(self) -> tuple[str, ...]:
        """The levels that rows are grouped into, from the sample inwards."""
        if self.has_sentences:
            return ("document", "sentence") if self.sample == "document" else ("sentence",)
        named = (self.sample,) if self.is_series else self.group_by
        return named if self.window is None or WINDOW in named else (*named, WINDOW)

    def levels_above(self, per: str | None) -> int:
        """How many levels of groups enclose a field's values.

        Args:
            per: The field's `per`: the group that has one value, or None for a value in every row.
        """
        if per is None:
            return len(self.groups)
        return self.groups.index(per) if per in self.groups else 0


@dataclass(frozen=True)
class Layout(Description):
    """The facts about some files that reading them found, and that no `Format` states.

    That of the training data is stored, and settles later files that read two ways.

    Args:
        day_first: Whether dates have the day first, where they showed it.
        decimal: ',' where that was the decimal mark.
        events: Whether the events were in a table of their own.
        joins: By the column that holds its ids, the columns that each lookup table added.
        ids: A sketch of the ids that were trained on, unless the same ids are expected again.
    """

    day_first: bool | None = None
    decimal: Literal[","] | None = None
    events: bool = False
    joins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ids: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            is_whole = not len(base64.b64decode(self.ids, validate=True)) % 8
        except ValueError:
            is_whole = False
        if not is_whole:
            raise self.refusal("its sketch of ids is damaged")

    def otherwise(self, other: Self) -> Self:
        """This layout, with another's way of writing dates and numbers where it shows none."""
        day_first = other.day_first if self.day_first is None else self.day_first
        return replace(self, day_first=day_first, decimal=self.decimal or other.decimal)
