"""The order in which recurrent groups sort a batch's sequences into frames, for display.

It is worked out from values in the caller's order, so it is the same whatever the threads.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rgm import ops
from rgm.frames.groups import Group
from rgm.graph.nodes import Graph
from rgm.machine import RecurrentGradientMachine
from rgm.ragged import Ragged
from rgm.ragged.value import Array


def frames_of(lengths: Array, reverse: bool) -> Iterator[tuple[Array, Array]]:
    """Yield each frame: the sequences that still run, longest first, and the position that each is at."""
    order = np.argsort(-lengths, kind="stable")
    for step in range(lengths.max(initial=0)):
        running = order[: np.count_nonzero(lengths > step)]
        yield running, lengths[running] - 1 - step if reverse else np.full(len(running), step)


@dataclass(frozen=True)
class FrameSchedule:
    """The sequences that a group runs over in one batch. It runs once for each frame of the groups it is `within`."""

    group: Group
    within: tuple[Group, ...]
    runs: list[Array]  # for each, the lengths of its sequences, in the order in which they come

    @property
    def frame_count(self) -> int:
        return sum(int(lengths.max(initial=0)) for lengths in self.runs)


def frame_schedules(graph: Graph, flat: Graph, batch: Mapping[str, Ragged]) -> list[FrameSchedule]:
    """The schedule of each group that keeps a loop in `flat`, which is `graph` after the passes."""
    nests = dict.fromkeys(
        tuple(loop.group for loop in node.loops[:depth])
        for node in flat.nodes
        for depth in range(1, len(node.recurrences) + 1)
    )
    stepped = {node.op.group: node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Steps)}
    layers = {f"#{number}": stepped[nest[-1]] for number, nest in enumerate(nests)}
    if not layers:
        return []
    machine = RecurrentGradientMachine(replace(graph, layers={**graph.layers, **layers}), threads=1)
    values = machine.forward(batch, layers).values
    return [
        FrameSchedule(nest[-1], nest[:-1], list(_runs(values[name], nest[-1].chain, nest)))
        for name, nest in zip(layers, nests, strict=True)
    ]


def _runs(value: Ragged, chain: Sequence[Group], looping: Sequence[Group]) -> Iterator[Array]:
    """The lengths of the sequences in each run of the last group of `chain`."""
    starts, items = value.offsets[0], Ragged.trusted(value.rows, value.offsets[1:])
    if len(chain) == 1:
        yield np.diff(starts)
    elif chain[0] not in looping:
        yield from _runs(items, chain[1:], looping)
    else:
        for running, positions in frames_of(np.diff(starts), chain[0].reverse):
            yield from _runs(items.take(starts[running] + positions), chain[1:], looping)
