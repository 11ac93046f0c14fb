"""What a file's metadata says of the work that stays outside it: grouping rows, and splitting text."""

import re
from typing import Any

from rgm.readers.cell_reader import SENTENCE_END, WORD
from rgm.readers.encoding import Encoding
from rgm.readers.events import window_start
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.format import Format

LAYOUT = (
    "NAME holds flat rows. Items of level K lie from NAME_offsets_K[i] to before NAME_offsets_K[i + 1] among those of"
    " the next level, or at the last among the rows. Level 0 has an item for each sample."
)
GROUPING = (
    "Rows with one value of the first of `groups` are a sample. Keep those whose first `order_by` is before any"
    " `cutoff`, and sort them by `order_by`, with ties in the file's order. Each further group gathers the rows of the"
    " one before that have one value of it, and stands where its first row does. A row's window is"
    " floor((first `order_by` - `window_start`) / `window`). An input's `levels` say what it is a list of, from the"
    " outside in. One with `per` has a single value for each such group: the first that is not blank. A blank is '' or"
    " NaN. Times that are dates are seconds since 1970, in UTC."
)
SPLITTING = (
    "Put text in Unicode's form NFC, and trim it. Then apply each of an input's `levels` that is listed here: `find`"
    " all matches of a regular expression, or `split` at them. Cut at any `separator` first. Trim the parts, and drop"
    " empty ones, unless they are characters."
)


def description(encoding: Encoding) -> dict[str, Any]:
    """How a model's rows are grouped, and how its text is split."""
    format, layout = encoding.format, encoding.layout
    grouping: dict[str, Any] = {"rule": GROUPING, "groups": format.groups, "order_by": format.order_by}
    if format.window is not None:
        grouping |= {"window": format.window_size, "window_start": window_start(format)}
    given = {"cutoff": format.cutoff, "events_apart": layout.events, "joins": dict(layout.joins)}
    splitting = {
        "rule": SPLITTING,
        "sentences": {"split": _portable(SENTENCE_END.pattern)},
        "words": {"find": _portable(WORD.pattern)},
        "spaces": {"find": r"\S+"},
        "characters": {"find": r"[\s\S]"},
    }
    return {"grouping": grouping | {key: value for key, value in given.items() if value}, "splitting": splitting}


def facts_of_field(format: Format, encoder: FieldEncoder) -> dict[str, Any]:
    """What an input holds, which columns it comes from, and what each of its levels is a list of."""
    field, nesting = encoder.field, encoder.fit.nesting
    in_cell = [*["list"] * nesting, *(["separator"] if field.separator else []), *field.split]
    vector = in_cell.pop() if field.size and in_cell else None
    if field.kind == "categories" and not in_cell:
        in_cell = ["row" if field.gathers_rows(nesting) else "cell"]
    holds = "strings" if field.has_words else "times" if field.kind == "time" else "numbers"
    levels = [*[*format.groups[1:], "row"][: encoder.group_levels], *in_cell]
    given = {"per": field.per, "separator": field.separator, "vector": vector, "dates": encoder.fit.dated}
    facts = {"holds": holds, "columns": field.columns, "levels": levels}
    return facts | {key: value for key, value in {**given, "blanks": field.missing}.items() if value}


def _portable(pattern: str) -> str:
    """A regular expression without the escapes that only Python reads."""
    return re.sub(r"\\U(\w{8})", lambda found: chr(int(found[1], 16)), pattern).replace(r"\"", '"')
