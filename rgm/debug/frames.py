"""Printing as the original trainer did: frame by frame, in the order in which groups sort their samples.

The order is worked out from values in the caller's order, so it is the same whatever the passes and threads.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from rgm.frames.groups import Group
from rgm.graph.nodes import Graph
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array


class Shown(NamedTuple):
    """A layer's value or gradient. An absent gradient is None."""

    name: str
    value: Ragged | None
    gradient: bool = False


def frames_of(lengths: Array, reverse: bool) -> Iterator[tuple[Array, Array]]:
    """For each step, the sequences that still run, longest first, and the position that each is at."""
    order = np.argsort(-lengths, kind="stable")
    for step in range(lengths.max(initial=0)):
        running = order[: np.count_nonzero(lengths > step)]
        yield running, lengths[running] - 1 - step if reverse else np.full(len(running), step)


def interleave(graph: Graph, shown: Sequence[Shown], level: int = 0) -> Iterator[str]:
    """The records of layers in their order. Neighbours that share a group take turns at each of its frames."""

    def group_of(each: Shown) -> Group | None:
        chain = graph.layers[each.name].type.scope.chain
        return chain[level] if level < len(chain) and each.value is not None else None

    for group, members in groupby(shown, group_of):
        if group is None:
            yield from (line for each in members for line in records(each.name, each.value, each.gradient))
            continue
        inside = [(each, each.value) for each in members if each.value is not None]
        starts = inside[0][1].offsets[0]
        for running, positions in frames_of(np.diff(starts), group.reverse):
            items = starts[running] + positions
            frame = [each._replace(value=Ragged.trusted(of.rows, of.offsets[1:]).take(items)) for each, of in inside]
            yield from interleave(graph, frame, level + 1)


def records(name: str, value: Ragged | None, gradient: bool = False) -> Iterator[str]:
    """Lines for the rows of one value, and for where its sequences start at each level."""
    if value is None:
        yield f"layer={name} grad is absent"
        return
    if isinstance(value.rows, Sparse):
        yield f"layer={name} value matrix:"
        yield from ("".join(f"{column}:{number:g} " for column, number in row) for row in value.rows.tolist())
    elif value.rows.ndim == 1:
        yield from (f"layer={name} ids vector:", _vector(value.rows.tolist()))
    else:
        yield f"layer={name} {'grad' if gradient else 'value'} matrix:"
        yield from ("".join(f"{number:g} " for number in row) for row in value.rows.tolist())
    for level in range(value.depth):
        yield from (f"layer={name} {'sub-' * level}sequence pos vector:", _vector(value.row_offsets(level).tolist()))


def _vector(items: Iterable[Any]) -> str:
    return f"[{''.join(f'{item} ' for item in items)}]"
