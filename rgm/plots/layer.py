"""Drawing a layer's values for one sample, beside the tokens that they belong to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from rgm.debug.printing import shape_of
from rgm.debug.text import escaped, truncated
from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Graph
from rgm.machine import RecurrentGradientMachine
from rgm.machine.search.split import generates
from rgm.passes.vectorise import Request, vectorise
from rgm.ragged import Ragged
from rgm.ragged.nested import leaves
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Batching, Source
from rgm.spec.job import Job

MOST_ROWS, MOST_TOKENS, MOST_NAMED_COLUMNS = 150, 1000, 80
_CELL = 0.19  # inches, which fit one line of text
_LINE_LENGTH, _LABEL_LENGTH = 110, 48  # characters
_CHARACTER = 0.0753  # inches, in the monospaced font


@dataclass(frozen=True)
class FieldText:
    """One field of the sample, as nested lists of strings."""

    tokens: Any
    shape: Ragged
    is_spelt: bool  # its innermost items are characters

    def labels(self, depth: int) -> list[str]:
        """The text of each item at a depth."""
        return [self._joined(item, self.shape.depth - depth) for item in leaves(self.tokens, depth)]

    def _joined(self, item: Any, depth: int) -> str:
        glue = "" if self.is_spelt and depth == 1 else " "
        return glue.join(self._joined(each, depth - 1) for each in item) if depth else escaped(str(item))

    def fits(self, value: Ragged) -> bool:
        """Whether the value is nested as this field's outer levels are."""
        return self.shape.depth >= value.depth and all(map(np.array_equal, self.shape.offsets, value.offsets))


def draw_layer(
    figure: Figure, job: Job, machine: RecurrentGradientMachine, layer: str, source: Source | None, sample: int
) -> None:
    """Draw a layer's values for one sample: as shaded words if it has one number a token, or else as a heat map."""
    fields, kind = job.graph.inputs_needed_by([layer]), job.graph.layers[layer].type
    if kind.kind != "dense":
        raise ConfigError(f"'{layer}' holds {kind}, and only numbers can be drawn. To see it, use --print {layer}")
    batch = _find_sample(source, sample)
    with batch.located():
        value = machine.forward(batch.fields, [layer]).values[layer]
    if not len(value.rows):
        raise DataError(f"{batch.origin(0)}: '{layer}' has no rows for this sample, so there is nothing to draw")
    texts, owners = _texts(job, batch, fields), _fields_by_level(job.graph, layer)
    _draw(figure, value, texts, owners, job.names(layer))
    shape = shape_of(value).partition(" > ")[2]
    figure.suptitle(escaped(f"{layer} ({shape})") + "\n" + escaped(batch.origin(0)))


def _find_sample(source: Source | None, sample: int) -> Batch:
    if source is None:
        raise DataError("name the data that holds the sample, with --input FILE")
    count = 0
    for count, batch in enumerate(source.batches(Batching(1)), 1):
        if count == sample:
            return batch
    raise DataError(f"there is no sample {sample}: the data has {count}")


def _texts(job: Job, batch: Batch, fields: Sequence[str]) -> dict[str, FieldText]:
    """The fields of ids, those with the largest vocabulary first, since they are likeliest to be words."""
    texts = {}
    for name in sorted(fields, key=lambda name: (-job.graph.inputs[name].size, name)):
        if job.graph.inputs[name].kind == "ids":
            ids, names = batch.fields[name], job.encoding.names(name) if job.encoding else None
            own = leaves((batch.tokens(name) or [[]])[0], ids.depth) if ids.depth else []
            if len(own) != len(ids.rows):  # marks were added, or the file's words are not kept
                own = [names[id] if names else id for id in ids.array.tolist()]
            is_spelt = bool(job.encoding and "characters" in job.encoding.fields[name].split)
            texts[name] = FieldText(ids.nest(own)[0], ids, is_spelt)
    return texts


def _fields_by_level(graph: Graph, layer: str) -> list[str]:
    """For each level of a layer's nesting, from the outermost, the input that gives it its lengths, or else ''."""
    request, kind = Request((layer,)), graph.layers[layer].type
    if generates(graph, request):
        return [""] * kind.levels
    (value,) = vectorise(graph, request).layers.values()
    return [level.field for level in value.space.levels[1:]]


def _draw(
    figure: Figure, value: Ragged, texts: dict[str, FieldText], owners: list[str], names: Sequence[str] | None
) -> None:
    """Choose the kind of picture and draw it. `owners` are the fields that give the value's levels their lengths."""
    axes, rows = figure.add_subplot(), value.array
    text = next((each for each in texts.values() if value.depth and each.fits(value)), None)
    lengths = np.diff(value.offsets[-1]) if value.depth > 1 else np.zeros(0)
    if rows.shape[1] == 1 and text:
        word_depth = text.shape.depth - 1 if text.is_spelt else text.shape.depth
        are_sentences = word_depth > value.depth
        starts = np.arange(len(rows)) if are_sentences else value.offsets[-1]
        _shade_words(figure, axes, rows[:, 0], text.labels(value.depth), starts)
    elif rows.shape[1] == 1 and len(set(lengths)) == 1:  # each step of one sequence attends over another
        matrix = rows.reshape(len(lengths), -1)
        down, across = (
            _labels(texts.get(field), count) for field, count in zip(owners[-2:], matrix.shape, strict=True)
        )
        _heat_map(figure, axes, matrix, down, across)
        axes.set(xlabel="attends to", ylabel="step")
    else:
        _heat_map(figure, axes, rows, text.labels(value.depth) if text else None, names)
        axes.set(xlabel="" if names else "column", ylabel="" if text else "row")
        if value.depth > 1:
            borders = value.offsets[-1][1:-1]
            for border in borders[borders < MOST_ROWS]:
                axes.axhline(border - 0.5, color="black", linewidth=0.8)


def _labels(text: FieldText | None, count: int) -> list[str] | None:
    """The labels of the text's outermost level that has `count` items, if any has."""
    levels = map(text.labels, range(1, text.shape.depth + 1)) if text else ()
    return next((labels for labels in levels if len(labels) == count), None)


def _colours(numbers: Array) -> dict[str, Any]:
    """The colour map and its limits, such that zero is the palest colour."""
    finite = numbers[np.isfinite(numbers)]
    largest, is_signed = float(np.abs(finite).max(initial=0)) or 1.0, finite.min(initial=0) < 0
    return {"cmap": "RdBu_r" if is_signed else "Reds", "vmin": -largest if is_signed else 0, "vmax": largest}


def _heat_map(
    figure: Figure, axes: Axes, matrix: Array, down: Sequence[str] | None, across: Sequence[str] | None
) -> None:
    if down and len(matrix) > MOST_ROWS:
        logging.getLogger("rgm").warning(f"only the first {MOST_ROWS} of {len(matrix)} rows are drawn.")
        matrix, down = matrix[:MOST_ROWS], down[:MOST_ROWS]
    height, width = matrix.shape
    across = across if across and len(across) == width <= MOST_NAMED_COLUMNS else None
    figure.colorbar(axes.imshow(matrix, aspect="auto", interpolation="nearest", **_colours(matrix)), aspect=30)
    cell = max(_CELL, 4 / width) if across else 6 / width
    margins = []
    for axis, given in ((axes.yaxis, down), (axes.xaxis, across)):
        labels = [truncated(escaped(label), _LABEL_LENGTH) for label in given or ()]
        margins.append(_CHARACTER * max(map(len, labels), default=4))
        if labels:
            axis.set_ticks(range(len(labels)), labels, rotation=90 if axis is axes.xaxis and margins[-1] > cell else 0)
        else:
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.set_size_inches(
        cell * width + margins[0] + 1.5, max(_CELL * min(height, MOST_ROWS if down else 30), 1) + margins[1] + 1.2
    )


def _shade_words(figure: Figure, axes: Axes, weights: Array, labels: list[str], starts: Array) -> None:
    """Draw each token on the colour of its weight. A new line begins at each of `starts`."""
    if len(labels) > MOST_TOKENS:
        logging.getLogger("rgm").warning(f"only the first {MOST_TOKENS} of {len(labels)} tokens are drawn.")
    colours = _colours(weights)
    scale = ScalarMappable(Normalize(colours["vmin"], colours["vmax"]), colours["cmap"])
    openings, line, column = set(starts.tolist()), -1.4, 0
    for place, (label, colour) in enumerate(zip(labels[:MOST_TOKENS], scale.to_rgba(weights), strict=False)):
        label = truncated(label, _LINE_LENGTH - 1)
        if place in openings or column + len(label) >= _LINE_LENGTH:
            line, column = line + (1.4 if place in openings else 1), 0
        axes.add_patch(Rectangle((column, line), len(label) + 0.8, 0.9, facecolor=colour))
        ink = "white" if colour[:3].mean() < 0.45 else "black"
        axes.text(
            column + 0.4, line + 0.45, label, family="monospace", verticalalignment="center", color=ink, in_layout=False
        )
        column += len(label) + 1
    axes.set(xlim=(0, _LINE_LENGTH), ylim=(line + 1, 0))
    axes.set_axis_off()
    figure.colorbar(scale, ax=axes, location="bottom", shrink=0.4, aspect=30, pad=0.1 / (line + 1))
    figure.set_size_inches(_CHARACTER * _LINE_LENGTH + 0.2, 1.15 * _CELL * (line + 1) + 1.1)
