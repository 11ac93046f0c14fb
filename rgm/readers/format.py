"""How a file is laid out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rgm.ragged.nested import MAX_DEPTH
from rgm.readers.description import Description

Kind = Literal["jsonl", "csv", "tsv", "conllu", "columns", "fasttext", "lines"]


@dataclass(frozen=True)
class Format(Description):
    """What is left as None is found from each file, or refused where the file is ambiguous."""

    kind: Kind
    id: str | None = None  # the column that names a sample, where a row is a sample
    group_by: tuple[str, ...] = ()  # id columns from the sample inwards, where a row is an event
    order_by: tuple[str, ...] = ()  # numbers, dates or times that order a sample's rows
    sample: Literal["sentence", "document"] = "sentence"  # in conllu and columns files
    columns: tuple[str, ...] = ()  # names, for a file with no header
    delimiter: str | None = None
    quotes: bool | None = None  # whether "..." encloses a cell
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None  # whether 01/02/2024 is in February
    encoding: str | None = None  # of files that are not Unicode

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
        return self.kind in ("conllu", "columns")

    @property
    def groups(self) -> tuple[str, ...]:
        """The levels that rows are grouped into, from the sample inwards."""
        if self.has_sentences:
            return ("document", "sentence") if self.sample == "document" else ("sentence",)
        return self.group_by

    def levels_above(self, per: str | None) -> int:
        """How many levels of groups hold a value that is given once `per` group, or else in every row."""
        if per is None:
            return len(self.groups)
        return self.groups.index(per) if per in self.groups else 0
