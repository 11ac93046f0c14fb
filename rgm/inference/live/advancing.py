"""Advancing the states of some ids by their new events.

An id's last step is *open*: a later event may still join that basket or window. So a state holds the model's memories
from before that step, and the step's events. Each prediction runs the open step again, and keeps nothing of that.
"""

from collections.abc import Mapping

import numpy as np

from rgm import ops
from rgm.errors import ConfigError, SampleError
from rgm.inference.decoding import Decoder
from rgm.inference.live.fields import GROUPS, LiveFields, Values, is_blank
from rgm.inference.live.packing import WORD
from rgm.machine import RecurrentGradientMachine
from rgm.machine.windows.borders import equal_lengths, join_windows, steps_of, window_of
from rgm.machine.windows.stream import StreamProgram, choose
from rgm.passes.vectorise import Request
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.readers.continuation import NO_TIME
from rgm.runtime.shard import Randomness

# The parts of a state. The last four are prefixes, which the name of a field, a memory or a pooling follows.
ID, SINCE, LATEST, CLOSED = "id", "since", "latest", "closed"
MODEL, OPEN, ATTRIBUTE, TIME = "model/", "open/", "attribute/", "time/"

MOST_STEPS = 2**12  # of an id, that run at a time


class Advancer:
    """Computes next states and predictions, for a batch of ids. It keeps nothing itself.

    Args:
        machine: The model's machine.
        decoder: The decoder, which names the layers that are wanted.
        fields: The inputs of those layers.

    Attributes:
        blanks: The parts of the state of an id that has no past.

    Raises:
        ConfigError: A layer cannot stream.
    """

    def __init__(self, machine: RecurrentGradientMachine, decoder: Decoder, fields: LiveFields) -> None:
        graph, self._fields = machine.graph, fields
        for node in graph.needed_by(map(graph.layer, decoder.layers)):
            if node.op.is_random and not isinstance(node.op, ops.DropoutMask):
                raise ConfigError(f"layer '{node.layer}' samples or searches, so the model cannot stream by id")
        axis = frozenset(fields.events.keys() & set(decoder.fields)) if fields.format.groups else None
        self._program = StreamProgram(machine, Request(decoder.layers), axis)
        cut = self._program.cut
        self._read_by_steps = cut.head.inputs_needed_by(cut.frontier)
        # The last prediction may lie within an earlier step, if the later ones are empty.
        has_inner_steps = any(graph.layers[name].type.levels > 1 for name in decoder.layers)
        self._nested = [name for name in cut.fields if graph.inputs[name].depth > 1] if has_inner_steps else []
        no_items = [np.zeros(2, np.int64)]
        self.blanks = {ID: Ragged.trusted(np.zeros(0, WORD), no_items), SINCE: Ragged.trusted(np.zeros(1, np.int32))}
        self.blanks |= _prefixed(MODEL, self._program.blank_state(1))
        self.blanks |= _prefixed(OPEN, fields.events) | _prefixed(ATTRIBUTE, fields.attributes)
        self.blanks |= {TIME + name: Ragged.trusted(np.full((1, 2), NO_TIME)) for name in fields.timed}
        if fields.format.order_by:
            self.blanks[LATEST] = Ragged.trusted(np.full((1, 2 * len(fields.format.order_by)), -np.inf))
        if fields.steps_may_recur:
            self.blanks[CLOSED] = Ragged.trusted(np.zeros(0, np.int64), no_items)

    def advance(self, state: Values, events: Values, attributes: Values) -> tuple[Values, Values]:
        """The layers' values after some events, and the parts of the state that those change.

        Raises:
            SampleError: An id's events or attributes do not go with its earlier ones.
        """
        fields, held = self._fields, _part(OPEN, state)
        is_new = equal_lengths(held) == 0
        self._require_same(attributes, _part(ATTRIBUTE, state), is_new)
        events = {name: join_windows([value, events[name]]) for name, value in held.items()}
        columns, rows = fields.grouped(events)
        lengths = np.diff(rows.offsets[0])
        closed = self._closed_steps(columns, lengths)
        is_closed = np.arange(lengths.sum()) < np.repeat(rows.offsets[0][:-1] + closed, lengths)

        times = {name: state[TIME + name].array for name in fields.timed}
        steps = fields.encoded(select(columns, is_closed) | attributes, times, is_new & (lengths > 0))
        memories = self._run_closed(steps, _part(MODEL, state), is_new)
        steps = fields.encoded(select(columns, ~is_closed) | attributes, dict(times), lengths == 0)
        values, _ = self._program.advance(steps, memories, np.zeros_like(is_new), Randomness())

        is_open = np.zeros(len(rows.array), bool)
        is_open[rows.array] = np.repeat(~is_closed, np.diff(rows.row_offsets(1)))
        after = _prefixed(MODEL, memories) | _prefixed(OPEN, select(events, is_open)) | _prefixed(ATTRIBUTE, attributes)
        after |= {TIME + name: Ragged.trusted(kept) for name, kept in times.items()}
        if CLOSED in state:
            keys = Ragged.trusted(events[GROUPS].array[rows.array[rows.row_offsets(1)[:-1]], 0], rows.offsets[:1])
            after[CLOSED] = join_windows([state[CLOSED], select({CLOSED: keys}, is_closed)[CLOSED]])
        return values, after

    def attributes(self, state: Values, given: Values, stated: frozenset[str], has_events: Array) -> Values:
        """The attributes after a feed. One that is repeated in rows of events keeps its value where they are blank."""
        merged, has_past = _part(ATTRIBUTE, state), equal_lengths(_part(OPEN, state)) > 0
        for name, value in given.items():
            if name not in stated:
                is_filled = np.diff(offsets_of(~is_blank(value))[value.row_offsets()]) > 0
                is_time = self._fields.parsed[name].kind == "time"  # a sample's is that of its first row
                value = choose(has_events & (~has_past if is_time else is_filled), value, merged[name])
            merged[name] = value
        return merged

    def _require_same(self, attributes: Values, before: Values, is_new: Array) -> None:
        """Refuse a change in an attribute that earlier steps have read."""
        for name, value in attributes.items():
            owner = next((key for key, each in self._fields.encoders.items() if name in each.nesting), name)
            if owner in self._read_by_steps and (has_changed := _differs(value, before[name]) & ~is_new).any():
                problem = f"field '{owner}' has changed, and the earlier steps have read its old value"
                raise SampleError(int(has_changed.argmax()), f"{problem}. Forget the id, and feed its whole history.")

    def _closed_steps(self, columns: Values, lengths: Array) -> Array:
        """How many steps of each sample come before the last, and before the last that has any inner rows."""
        closed: Array = np.maximum(lengths - 1, 0)
        for value in (columns[name] for name in self._nested):
            samples = np.repeat(np.arange(len(lengths)), lengths)
            filled = np.flatnonzero(np.diff(value.row_offsets(1)))
            last = closed.copy()
            last[samples[filled]] = filled - value.offsets[0][samples[filled]]  # of several, the last is kept
            closed = np.minimum(closed, last)
        return closed

    def _run_closed(self, steps: Values, memories: Values, is_new: Array) -> Values:
        """The memories after some steps, of which a long history is run a window at a time."""
        sequences = {name: steps[name] for name in self._program.cut.fields}
        for start in range(0, max(int(equal_lengths(sequences).max()), 1), MOST_STEPS):
            window = steps | {name: window_of(value, start, start + MOST_STEPS) for name, value in sequences.items()}
            _, memories = self._program.advance(window, memories, is_new & (start == 0), Randomness(), compute=False)
        return memories


def select(values: Mapping[str, Ragged], is_kept: Array) -> Values:
    """Some of the outermost items of each sample. The mask runs over those of all samples."""
    kept, counts = np.flatnonzero(is_kept), offsets_of(is_kept)
    taken = {name: steps_of(value).take(kept) for name, value in values.items()}
    return {
        name: Ragged.trusted(each.rows, [counts[values[name].offsets[0]], *each.offsets])
        for name, each in taken.items()
    }


def _differs(one: Ragged, other: Ragged) -> Array:
    """For each sample, whether two values differ. Two blanks are equal."""
    if one.depth or not isinstance(one.rows, np.ndarray):
        return np.array([repr(a) != repr(b) for a, b in zip(one.tolist(), other.tolist(), strict=True)])
    a, b = one.array.reshape(len(one), -1), other.array.reshape(len(one), -1)
    return np.asarray(((a != b) & ~(np.isnan(a) & np.isnan(b))).any(axis=1))


def _prefixed(prefix: str, values: Mapping[str, Ragged]) -> Values:
    return {prefix + name: value for name, value in values.items()}


def _part(prefix: str, state: Values) -> Values:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
