"""`Format`: how a file is laid out, and how its rows make samples."""

from dataclasses import dataclass
from typing import Literal

from rgm.ragged.nested import MAX_DEPTH
from rgm.readers.description import Description

Kind = Literal["jsonl", "csv", "tsv", "conllu", "columns", "fasttext", "lines"]


@dataclass(frozen=True)
class Format(Description):
    """How a file is laid out, and how its rows make samples.

    What is left as None is found from each file, or refused where the file is ambiguous. Where a key takes a list, one
    string stands for a list of one. A key that would have no effect is refused.

    Args:
        kind: 'jsonl' (JSON objects), 'csv', 'tsv', 'conllu', 'columns' (a token on each line, and a blank line after
            each sentence), 'fasttext' (text with `__label__` words) or 'lines' (cut at tabs, or else at spaces).
        id: The column that names a sample, where a row is a sample. By default `id`, if there is one.
        group_by: Id columns from the sample inwards, where a row is an event. Without it, each row is a sample.
        order_by: Columns of numbers, dates or times that order a sample's rows. In ties, the file's order holds.
        sample: Whether a sample of a 'conllu' or 'columns' file is a 'sentence' or a 'document'.
        columns: The columns' names, for a file with no header.
        delimiter: The character between cells.
        quotes: Whether double quotes enclose a cell, in 'csv' and 'tsv' files.
        decimal: The decimal mark, '.' or ','.
        day_first: Whether 01/02/2024 is in February, in the columns of `order_by`.
        encoding: The character encoding of files that are not Unicode, such as 'windows-1252'.

    Example:
        Format("csv", group_by=["patient", "visit"], order_by="date")
    """

    kind: Kind
    id: str | None = None
    group_by: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    sample: Literal["sentence", "document"] = "sentence"
    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        table = self.kind in ("csv", "tsv")
        self.refuse_unless(self.has_sentences, "sample", "conllu and columns files")
        self.refuse_unless(table or self.kind in ("jsonl", "lines"), "id group_by", "jsonl, csv, tsv and lines files")
        self.refuse_unless(table or self.kind in ("columns", "lines"), "columns delimiter", "files of plain columns")
        self.refuse_unless(table, "quotes", "csv and tsv files")
        self.refuse_unless(bool(self.group_by), "order_by", "rows that are grouped: set group_by")
        self.refuse_unless(bool(self.order_by), "day_first", "the dates of order_by")
        if self.group_by and self.id not in (None, self.group_by[0]):
            raise self.refusal(f"grouped samples are named by their first group_by column, not by '{self.id}'")
        if len(self.group_by) > MAX_DEPTH or len(set(self.group_by)) < len(self.group_by):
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
    def groups(self) -> tuple[str, ...]:
        """The levels that rows are grouped into, from the sample inwards."""
        if self.has_sentences:
            return ("document", "sentence") if self.sample == "document" else ("sentence",)
        return self.group_by

    def levels_above(self, per: str | None) -> int:
        """How many levels of groups enclose a field's values.

        Args:
            per: The field's `per`: the group that has one value, or None for a value in every row.
        """
        if per is None:
            return len(self.groups)
        return self.groups.index(per) if per in self.groups else 0
