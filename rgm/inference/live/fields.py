"""The fields of a live model: which come with each event, how they are held, and how they become its inputs.

Events are held parsed but not encoded, since more may join their step. A word is held as its id, or `BLANK`.
"""

from collections.abc import Collection

import numpy as np

from rgm.errors import ConfigError, SampleError
from rgm.machine.windows.borders import blank, equal_lengths, steps_of
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.cell_reader import levels_in_cell
from rgm.readers.continuation import ContinuingEncoder, KeptTimes, has_durations, require_continuable
from rgm.readers.field import Field
from rgm.readers.field_encoder import BLANK, FieldEncoder
from rgm.readers.format import WINDOW, Format
from rgm.readers.grouping import first_filled, nest
from rgm.readers.rows import CellError
from rgm.spec.job import Job

GROUPS = "#groups"  # beside the fields of an event: an int64 key for each group within the sample that it is in
Values = dict[str, Ragged]


class LiveFields:
    """The inputs that a stream reads. Where rows are not grouped, each outermost step of a record is an event.

    Args:
        job: The model's job.
        wanted: The names of the inputs.

    Attributes:
        format: How rows make samples. A model without readers takes records as JSON Lines would hold them.
        encoders: The encoder of each input, if the model has readers.
        parsed: Their fields and those of their `scale_by` columns, by name.
        nesting: How many lists enclose a cell's values, for each of those.
        events: The blank value of each field that comes with events: one sample, with no event.
        attributes: The blank value of each field that a sample has once.
        timed: The fields whose rows depend on earlier times.

    Raises:
        ConfigError: The data cannot come in parts.
    """

    def __init__(self, job: Job, wanted: Collection[str]) -> None:
        self.format = job.encoding.format if job.encoding else Format("jsonl")
        self.encoders = encoders_of(job, wanted)
        _require_streamable(self.format, self.encoders.values())
        self.parsed: dict[str, Field] = {}
        self.events: Values = {}
        self.attributes: Values = {}
        self.nesting = {name: depth for each in self.encoders.values() for name, depth in each.nesting.items()}
        self._ids = {name: _id_table(each) for name, each in self.encoders.items()}
        for encoder in self.encoders.values():
            self._add(encoder)
        if job.encoding is None:
            for node in job.graph.nodes:
                if (name := node.op.input_name) is not None and name in wanted:
                    (self.events if node.type.depth else self.attributes)[name] = blank(node.type, 1)
        self.timed = [name for name, each in self.encoders.items() if name in self.events and has_durations(each)]
        if not self.events:
            raise ConfigError("this model reads no sequence of events, so it has nothing to stream. Use predict.")
        if inner := self.format.groups[1:]:
            self.events[GROUPS] = Ragged.trusted(np.zeros((0, len(inner)), np.int64), [np.zeros(2, np.int64)])

    @property
    def steps_may_recur(self) -> bool:
        """Whether a later event could name a step that is not the last. One that is named by its time cannot."""
        windows = () if self.format.window is None else (WINDOW,)
        return len(self.format.groups) > 1 and self.format.groups[1] not in (*self.format.order_by[:1], *windows)

    def grouped(self, events: Values) -> tuple[Values, Ragged]:
        """Gather each sample's events, which are in order, into its steps.

        Returns:
            The fields as a corpus has them, and the numbers of the events, nested in the format's groups.
        """
        equal_lengths(events)  # which checks them
        offsets = next(iter(events.values())).offsets[0]
        if GROUPS not in events:
            return events, Ragged.trusted(np.arange(offsets[-1]), [offsets])
        ids = [np.unique(keys, return_inverse=True)[1] for keys in events[GROUPS].array.T]
        rows = Ragged.trusted(*nest(offsets, ids))
        return {name: self._gather(name, value, rows) for name, value in events.items() if name != GROUPS}, rows

    def encoded(self, columns: Values, kept_times: KeptTimes, is_first: Array) -> Values:
        """The model's inputs for some steps and attributes. The other arguments are `ContinuingEncoder`'s."""
        inputs = {} if self.encoders else columns
        for name, encoder in self.encoders.items():
            own = ContinuingEncoder(encoder, self.format, kept_times, is_first) if name in self.events else encoder
            inputs |= own.encode(columns, self._ids[name])
        return inputs

    def _add(self, encoder: FieldEncoder) -> None:
        """Enter an encoder's field, and any `scale_by` column of it, among the events or the attributes."""
        is_event = bool(encoder.group_levels if self.format.groups else encoder.depth)
        if is_event:
            require_continuable(encoder)
        for field in filter(None, (encoder.field, encoder.field.companion)):
            depth = levels_in_cell(field, self.nesting[field.name]) + bool(encoder.group_levels)
            levels = [np.zeros(1 if level else 2, np.int64) for level in range(depth)]
            count = 0 if depth else 1
            width = 2 if field.kind == "time" else encoder.fit.width(field)
            rows = np.full(count, BLANK, np.int32) if field.has_words else np.full((count, width), np.nan)
            (self.events if is_event else self.attributes)[field.name] = Ragged.trusted(rows, levels)
            self.parsed[field.name] = field

    def _gather(self, name: str, events: Ragged, rows: Ragged) -> Ragged:
        """One field's events, nested in the groups of `rows` down to the level that its `per` names."""
        field, value = self.parsed[name], steps_of(events).take(rows.array)
        kept = self.format.levels_above(field.per)
        starts = rows.row_offsets(kept)
        if field.gathers_rows(self.nesting[name]):
            value = Ragged.trusted(value.rows, [value.offsets[0][starts]])
        elif field.per and len(value):
            try:
                value = value.take(
                    starts[:-1] if field.kind == "time" else first_filled(value, starts, is_blank(value))
                )
            except CellError as error:
                problem = f"field '{name}' {error.problem}, but per = '{field.per}' allows only one value"
                raise SampleError(rows.sample_of(error.position), problem) from None
        return Ragged.trusted(value.rows, (*rows.offsets[:kept], *value.offsets))


def encoders_of(job: Job, inputs: Collection[str]) -> dict[str, FieldEncoder]:
    """The encoders that give some of a model's inputs, by field. A model without readers has none."""
    encoders = map(job.encoding.encoder, job.encoding.fields) if job.encoding else ()
    return {each.field.name: each for each in encoders if not each.input_types.keys().isdisjoint(inputs)}


def is_blank(value: Ragged) -> Array:
    """Which rows of a field are blank."""
    return np.asarray(value.array == BLANK if value.array.ndim == 1 else np.isnan(value.array).all(axis=1))


def _id_table(encoder: FieldEncoder) -> Array | None:
    """What `look_up` gives for words that are ids already. `BLANK` picks the last, which is the id of a blank."""
    field = encoder.field
    if (of_blank := encoder.look_up({(field.companion or field).name: [""]})) is None:
        return None
    return np.append(np.arange(len(encoder.fit.names or ("", *encoder.fit.categories)), dtype=np.int32), of_blank)


def _require_streamable(format: Format, encoders: Collection[FieldEncoder]) -> None:
    if not format.is_tabular:
        raise ConfigError(f"streams by id read tables and records, and {format.kind} files have no ids. Use predict.")
    if format.cutoff:
        problem = "data with a cutoff cannot stream, since each step holds its time until the cutoff, which moves"
        raise ConfigError(f"{problem}. Use predict.")
    for encoder in encoders:
        field = encoder.field
        if field.target:
            raise field.refusal("it is a target, and a stream reads no labels")
        if not encoder.group_levels and field.gathers_rows(encoder.fit.nesting):
            raise field.refusal("it is one set of all of a sample's rows, so it cannot stream")
