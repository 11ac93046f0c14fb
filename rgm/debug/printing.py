"""Showing layers' values and gradients to a person, or as the original trainer's frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rgm.debug.frames import Shown, interleave
from rgm.ragged import Ragged, Sparse
from rgm.spec.job import Job

_SAMPLES, _ITEMS, _COLUMNS, _NUMBERS, _IDS = 8, 6, 8, 12, 24  # the most that is shown of each
_LONGEST_WORD = 40
Names = Sequence[str] | None


def render_batch(
    job: Job,
    values: Mapping[str, Ragged],
    gradients: Mapping[str, Ragged | None],
    format: str = "people",
    ids: Sequence[Any] | None = None,
) -> str:
    """One batch's printout: the model's print layers in their order, any other values, and then the gradients."""
    prints = job.graph.prints
    order = [*(name for name in prints if name in values), *(name for name in values if name not in prints)]
    shown = [Shown(name, values[name]) for name in order]
    shown += [Shown(name, value, gradient=True) for name, value in gradients.items()]
    if format == "frames":
        return "\n".join(interleave(job.graph, shown))
    return "\n".join(line for each in shown for line in for_people(each, job.names(each.name), ids))


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or hide itself."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def word(id: int, names: Names) -> str:
    """An id's name, in quotes where it would otherwise be hard to see."""
    if names is None or not 0 <= id < len(names):
        return str(id)
    text = str(names[id])
    text = text if len(text) <= _LONGEST_WORD else text[: _LONGEST_WORD - 3] + "..."
    return text if text.isprintable() and text and " " not in text else repr(text)


def shape_of(value: Ragged) -> str:
    """As in '2 samples > 5 sequences > 14 rows of 3'."""
    rows = value.rows
    unit = "sparse row" if isinstance(rows, Sparse) else "id" if rows.ndim == 1 else "row"
    counts = [count_of(len(level) - 1, "sequence") for level in value.offsets[1:]]
    width = f" of {rows.shape[1]}" if not isinstance(rows, Sparse) and rows.ndim == 2 else ""
    return " > ".join([count_of(len(value), "sample"), *counts, count_of(len(rows), unit) + width])


def count_of(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def for_people(shown: Shown, names: Names = None, ids: Sequence[Any] | None = None) -> Iterator[str]:
    """The lines of one layer, sample by sample. `names` are the words for its ids, and `ids` the samples' own."""
    title, value = "gradient of " * shown.gradient + printable(shown.name), shown.value
    if value is None:
        yield f"{title}: absent (none flows back to this layer from a cost)"
        return
    yield f"{title}: {shape_of(value)}"
    for sample in shortened(range(len(value)), _SAMPLES):
        if isinstance(sample, str):
            yield f"  {sample}"
            continue
        own = f" ({printable(str(ids[sample]))})" if ids is not None else ""
        yield from _indented(f"  sample {sample + 1}{own}: ", _lines(value, 0, sample, names), "    ")


def shortened(items: Sequence[Any], limit: int) -> list[Any]:
    """The first and last items, and between them a note of how many are left out."""
    if len(items) <= limit:
        return list(items)
    tail = limit // 3
    return [*items[: limit - tail - 1], f"... {len(items) - limit + 1:,} more ...", *items[-tail:]]


def _lines(value: Ragged, level: int, item: int, names: Names) -> list[str]:
    """One item of a level. A row takes one line, and so does a sequence of ids or of single numbers."""
    if level == value.depth:
        return [_row(value, item, names)]
    inner = range(value.offsets[level][item], value.offsets[level][item + 1])
    innermost = level + 1 == value.depth
    if not inner or (innermost and not isinstance(value.rows, Sparse) and value.rows.shape[1:] in ((), (1,))):
        limit = _IDS if inner and value.array.ndim == 1 else _NUMBERS
        return [_joined(inner, limit, lambda row: _row(value, row, names))]
    lines = []
    for each in shortened(inner, _ITEMS):
        lines += [each] if isinstance(each, str) else _lines(value, level + 1, each, names)
    lines[-1] += "]"
    return ["[" + lines[0], *(" " + line for line in lines[1:])]


def _row(value: Ragged, row: int, names: Names) -> str:
    rows = value.rows
    if isinstance(rows, Sparse):
        entries = range(rows.offsets[row], rows.offsets[row + 1])
        return _joined(entries, _COLUMNS, lambda at: f"{word(int(rows.ids[at]), names)}:{rows.values[at]:.4g}", "{}")
    if rows.ndim == 1:
        return word(int(rows[row]), names)
    if rows.shape[1] == 1:
        return _number(float(rows[row, 0]))
    return _joined(range(rows.shape[1]), _COLUMNS, lambda column: _number(float(rows[row, column])))


def _number(number: float) -> str:
    return f"{number: .4f}" if number == 0 or 1e-3 <= abs(number) < 1e5 else f"{number: .1e}"


def _joined(items: range, limit: int, show: Callable[[int], str], brackets: str = "[]") -> str:
    parts = (each if isinstance(each, str) else show(each) for each in shortened(items, limit))
    return brackets[0] + " ".join(parts) + brackets[1]


def _indented(heading: str, lines: list[str], indent: str) -> list[str]:
    return [heading + lines[0]] if len(lines) == 1 else [heading.rstrip(), *(indent + line for line in lines)]
