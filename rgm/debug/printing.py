"""Printing layers' values and gradients: sample by sample, or frame by frame as the original trainer did."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from rgm.debug.frames import frames_of
from rgm.debug.text import count_of, escaped, shortened, truncated
from rgm.frames.groups import Group
from rgm.graph.nodes import Graph
from rgm.ragged import Ragged, Sparse
from rgm.spec.job import Job

_SAMPLES, _ITEMS, _COLUMNS, _NUMBERS, _IDS = 8, 6, 8, 12, 24  # the most that is shown of each
_LONGEST_WORD = 40
Names = Sequence[str] | None


class PrintedLayer(NamedTuple):
    """A layer's value or gradient. An absent gradient is None."""

    name: str
    value: Ragged | None
    gradient: bool = False


def render_batch(
    job: Job,
    values: Mapping[str, Ragged],
    gradients: Mapping[str, Ragged | None],
    format: str = "people",
    ids: Sequence[Any] | None = None,
) -> str:
    """One batch's printout: the model's print layers in their order, any other values, and then the gradients.

    Args:
        job: The model.
        values: The values to print, by layer.
        gradients: The gradients to print, by layer. None means that no gradient reaches the layer.
        format: 'people' to print sample by sample, or 'frames' to print as the original trainer did.
        ids: The samples' own ids, if the data has any.
    """
    prints = job.graph.prints
    order = [*(name for name in prints if name in values), *(name for name in values if name not in prints)]
    shown = [PrintedLayer(name, values[name]) for name in order]
    shown += [PrintedLayer(name, value, gradient=True) for name, value in gradients.items()]
    if format == "frames":
        return "\n".join(frame_lines(job.graph, shown))
    return "\n".join(line for each in shown for line in sample_lines(each, job.names(each.name), ids))


def id_name(id: int, names: Names) -> str:
    """An id's name, in quotes where it would otherwise be hard to see."""
    if names is None or not 0 <= id < len(names):
        return str(id)
    text = truncated(str(names[id]), _LONGEST_WORD)
    return text if text.isprintable() and text and " " not in text else repr(text)


def shape_of(value: Ragged) -> str:
    """A value's shape in words, as in '2 samples > 5 sequences > 14 rows of 3'."""
    rows = value.rows
    if isinstance(rows, Sparse):
        innermost = count_of(len(rows), "sparse row")
    elif rows.ndim == 1:
        innermost = count_of(len(rows), "id")
    else:
        innermost = f"{count_of(len(rows), 'row')} of {rows.shape[1]}"
    counts = [count_of(len(level) - 1, "sequence") for level in value.offsets[1:]]
    return " > ".join([count_of(len(value), "sample"), *counts, innermost])


def sample_lines(shown: PrintedLayer, names: Names = None, ids: Sequence[Any] | None = None) -> Iterator[str]:
    """The lines of one layer, sample by sample. `names` are the words for its ids, and `ids` the samples' own."""
    title, value = escaped(f"gradient of {shown.name}" if shown.gradient else shown.name), shown.value
    if value is None:
        yield f"{title}: absent (none flows back to this layer from a cost)"
        return
    yield f"{title}: {shape_of(value)}"
    for sample in shortened(range(len(value)), _SAMPLES):
        if isinstance(sample, str):
            yield f"  {sample}"
            continue
        own = f" ({escaped(str(ids[sample]))})" if ids is not None else ""
        heading, lines = f"  sample {sample + 1}{own}:", _item_lines(value, 0, sample, names)
        if len(lines) == 1:
            yield f"{heading} {lines[0]}"
        else:
            yield heading
            yield from (f"    {line}" for line in lines)


def _item_lines(value: Ragged, level: int, item: int, names: Names) -> list[str]:
    """The lines of one item of a level. A row takes one line, and so does a sequence of ids or of single numbers."""
    if level == value.depth:
        return [_row(value, item, names)]
    inner = range(value.offsets[level][item], value.offsets[level][item + 1])
    innermost = level + 1 == value.depth
    if not inner or (innermost and not isinstance(value.rows, Sparse) and value.rows.shape[1:] in ((), (1,))):
        limit = _IDS if inner and value.array.ndim == 1 else _NUMBERS
        return [_joined(inner, limit, lambda row: _row(value, row, names))]
    lines = []
    for each in shortened(inner, _ITEMS):
        lines += [each] if isinstance(each, str) else _item_lines(value, level + 1, each, names)
    lines[-1] += "]"
    return ["[" + lines[0], *(" " + line for line in lines[1:])]


def _row(value: Ragged, row: int, names: Names) -> str:
    rows = value.rows
    if isinstance(rows, Sparse):
        entries = range(rows.offsets[row], rows.offsets[row + 1])
        return _joined(entries, _COLUMNS, lambda at: f"{id_name(int(rows.ids[at]), names)}:{rows.values[at]:.4g}", "{}")
    if rows.ndim == 1:
        return id_name(int(rows[row]), names)
    if rows.shape[1] == 1:
        return _format_value(float(rows[row, 0]))
    return _joined(range(rows.shape[1]), _COLUMNS, lambda column: _format_value(float(rows[row, column])))


def _format_value(number: float) -> str:
    return f"{number: .4f}" if number == 0 or 1e-3 <= abs(number) < 1e5 else f"{number: .1e}"


def _joined(items: range, limit: int, show: Callable[[int], str], brackets: str = "[]") -> str:
    parts = (each if isinstance(each, str) else show(each) for each in shortened(items, limit))
    return brackets[0] + " ".join(parts) + brackets[1]


def frame_lines(graph: Graph, shown: Sequence[PrintedLayer], level: int = 0) -> Iterator[str]:
    """The lines of layers in the original's format. Neighbours that share a group take turns at each of its frames."""

    def group_of(each: PrintedLayer) -> Group | None:
        chain = graph.layers[each.name].type.scope.chain
        return chain[level] if level < len(chain) and each.value is not None else None

    for group, members in groupby(shown, group_of):
        if group is None:
            yield from (line for each in members for line in matrix_lines(each.name, each.value, each.gradient))
            continue
        inside = [(each, each.value) for each in members if each.value is not None]
        starts = inside[0][1].offsets[0]
        for running, positions in frames_of(np.diff(starts), group.reverse):
            items = starts[running] + positions
            frame = [each._replace(value=Ragged.trusted(of.rows, of.offsets[1:]).take(items)) for each, of in inside]
            yield from frame_lines(graph, frame, level + 1)


def matrix_lines(name: str, value: Ragged | None, gradient: bool = False) -> Iterator[str]:
    """The lines of one value in the original's format: its rows, and then its offsets at each level."""
    if value is None:
        yield f"layer={name} grad is absent"
        return
    if isinstance(value.rows, Sparse):
        yield f"layer={name} value matrix:"
        yield from ("".join(f"{column}:{number:g} " for column, number in row) for row in value.rows.tolist())
    elif value.rows.ndim == 1:
        yield f"layer={name} ids vector:"
        yield _vector(value.rows.tolist())
    else:
        yield f"layer={name} {'grad' if gradient else 'value'} matrix:"
        yield from ("".join(f"{number:g} " for number in row) for row in value.rows.tolist())
    for level in range(value.depth):
        yield f"layer={name} {'sub-' * level}sequence pos vector:"
        yield _vector(value.row_offsets(level).tolist())


def _vector(items: Iterable[Any]) -> str:
    return f"[{''.join(f'{item} ' for item in items)}]"
