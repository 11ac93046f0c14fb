"""`LiveStreams`: the states of many ids, and the calls that feed, read, forget and save them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, SampleError, suggest
from rgm.files import PathLike
from rgm.inference.decoding import Decoder, Record
from rgm.inference.inputs import Data, with_related
from rgm.inference.live import state_file
from rgm.inference.live.admission import LATE_POLICIES, Admission
from rgm.inference.live.advancing import ID, SINCE, Advancer
from rgm.inference.live.feeds import Feed, empty_feed, names_of, read_feed
from rgm.inference.live.fields import LiveFields
from rgm.inference.live.packing import Packer, packed_names, unpacked_names
from rgm.inference.live.store import StateStore, keys_of
from rgm.inference.prediction import LARGE_BATCH, LARGE_TOKENS, LARGE_VALUES, Predictions
from rgm.machine import RecurrentGradientMachine
from rgm.machine.windows.stream import choose
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.batching import batch_bounds
from rgm.readers.rows import shown
from rgm.readers.source import Batching
from rgm.readers.table_inputs import Tables
from rgm.readers.tables.writing import choose_library
from rgm.spec.job import Job

log = logging.getLogger("rgm")

Changes = list[tuple[Array, Ragged]]  # the keys and packed states of each batch
MOST_TABLES = 10_000  # that are recognised when they come again
COLLISION = "two ids have the same 64-bit hash, so they cannot both be live"


class LiveStreams:
    """A stream for each id, with a one-way model's state after that id's events so far. Make one with `Model.live`.

    A prediction is what `Model.predict(history, last=True)` gives for the id's whole history. A feed that raises an
    error changes nothing. `len` is the number of ids, and `in` tests for one. Calls from several threads take turns.

    Args:
        job: The model's job.
        machine: The model's machine.
        decoder: What turns the outputs into records.
        state: A file that `save` wrote, to go on from.
        late: Whether to 'refuse' or to 'skip' events that are older than their id's last.

    Example:
        live = model.live()
        live.feed([{"customer": "ann", "time": "2024-06-01 09:30", "product": "tea"}])
        live.save("customers.state")
    """

    def __init__(
        self, job: Job, machine: RecurrentGradientMachine, decoder: Decoder, state: PathLike | None, late: str
    ) -> None:
        if late not in LATE_POLICIES:
            raise ConfigError(f"there is no way {late!r} to treat late events. {suggest(str(late), LATE_POLICIES)}")
        self._job, self._machine, self._decoder, self._skips = job, machine, decoder, late == "skip"
        self._fields = LiveFields(job, decoder.fields)
        if self._skips and not self._fields.format.order_by:
            raise ConfigError("this model's data has no order_by, so there is no telling which events to skip as late")
        self._advancer = Advancer(machine, decoder, self._fields)
        self._packer = Packer(self._advancer.blanks)
        self._version = machine.parameters.version
        self._header = state_file.Header(self._fingerprint(), tuple(self._packer.describe()), {})
        self._store = StateStore.empty()
        if state is not None:
            self._header, self._store = state_file.read(Path(state), self._header)
        self._tables = dict(self._header.tables)

    def feed(self, data: Data, *, events: Tables = None, join: Tables = None) -> list[Record]:
        """Add events to their ids' streams. An id that is new starts one.

        Args:
            data: A list of records, a file or a data frame, laid out as the training data was. Rows need no order.
            events, join: As for `Model.fit`.

        Returns:
            For each id in the data, the record of its prediction as of now.

        Raises:
            DataError: The data does not fit the model, or has an event that is older than its id's last.
        """
        with self._feeding(with_related(data, events, join)) as predictions:
            return list(chain.from_iterable(predictions.records()))

    def feed_table(self, data: Data, *, events: Tables = None, join: Tables = None, library: str | None = None) -> Any:
        """`feed`, with the predictions as a data frame that has a row for each id.

        Args:
            data, events, join: As for `feed`.
            library: 'pandas', 'polars' or 'arrow'. By default that of the data, or else pandas.
        """
        with self._feeding(with_related(data, events, join)) as predictions:
            return predictions.frame(choose_library(library, data))

    def feed_to_file(self, data: Data, output: PathLike, *, events: Tables = None, join: Tables = None) -> None:
        """`feed`, with the predictions written to a file.

        Args:
            data, events, join: As for `feed`.
            output: A .jsonl, .csv or .parquet file.
        """
        with self._feeding(with_related(data, events, join)) as predictions:
            predictions.write(Path(output))

    def preview(self, data: Data, *, events: Tables = None, join: Tables = None) -> list[Record]:
        """What `feed` would return. The events are not kept, so they may be tentative, or lack their outcomes.

        Args:
            data, events, join: As for `feed`.
        """
        with self._machine.lock:
            feed = read_feed(self._job, self._fields, with_related(data, events, join))
            return list(chain.from_iterable(self._advance(feed, None)))

    def predict(self, ids: Iterable[Any]) -> list[Record]:
        """The predictions of some ids as of now, with no new events.

        Args:
            ids: Ids that have been fed.
        """
        feed = empty_feed(self._fields, _listed(ids))
        with self._machine.lock:
            if not (is_known := self._store.has(keys_of(feed.names))).all():
                raise DataError(f"there is no stream with the id {shown(feed.ids[int(is_known.argmin())])}")
            return list(chain.from_iterable(self._advance(feed, None)))

    def forget(self, ids: Iterable[Any]) -> int:
        """Drop the states of some ids, and return how many of them had one.

        Args:
            ids: The ids. One that is fed again starts afresh.
        """
        with self._machine.lock:
            return self._store.remove(keys_of(names_of(_listed(ids))))

    def ids(self) -> list[str]:
        """All ids as text, in the order in which they came."""
        with self._machine.lock:
            return [name for block in self._store.blocks() for name in unpacked_names(self._packer.unpack(block)[ID])]

    def save(self, path: PathLike) -> None:
        """Write all states to a file, for `Model.live(state=path)`. An earlier file stays whole until this one is.

        Args:
            path: The file.
        """
        with self._machine.lock:
            state_file.write(Path(path), replace(self._header, tables=self._tables), self._store)

    def __len__(self) -> int:
        return len(self._store)

    def __contains__(self, id: object) -> bool:
        with self._machine.lock:
            return bool(self._store.has(keys_of(names_of([id])))[0])

    def __repr__(self) -> str:
        return f"<LiveStreams of {len(self):,} ids>"

    @contextmanager
    def _feeding(self, data: Data) -> Iterator[Predictions]:
        """A context with a feed's predictions. The states change once those have all been used without an error."""
        with self._machine.lock:
            feed, changes = read_feed(self._job, self._fields, data), Changes()
            yield Predictions(self._job, self._decoder, data, self._advance(feed, changes))
            while changes:
                self._store.put(*changes.pop(0))
            if feed.digest:
                number = self._table_number
                self._tables.pop(feed.digest, None)
                self._tables[feed.digest] = number
                if len(self._tables) > MOST_TABLES:
                    del self._tables[next(iter(self._tables))]

    @property
    def _table_number(self) -> int:
        """The number that the next table to be fed will have, from 1."""
        return next(reversed(self._tables.values()), 0) + 1

    def _advance(self, feed: Feed, changes: Changes | None) -> Iterator[list[Record]]:
        """The records of each batch of a feed's ids. Their next states go to `changes`."""
        self._require_same_weights()
        self._check_strays(feed.strays)
        keys = keys_of(feed.names)
        if len(np.unique(keys)) < len(set(feed.names)):
            raise DataError(COLLISION)
        admission = Admission(feed, self._fields.format, self._skips, self._tables.get(feed.digest or ""))
        width = sum(self._job.graph.layers[name].width for name in self._decoder.layers)
        batching = Batching(max(min(LARGE_BATCH, LARGE_VALUES // width), 1), LARGE_TOKENS)
        sizes = sum(np.diff(value.row_offsets()) for value in feed.events.values()) // len(feed.events)
        for start, stop in pairwise(batch_bounds(np.asarray(sizes), batching).tolist()):
            try:
                yield self._advance_batch(feed, keys[start:stop], start, admission, changes)
            except SampleError as error:
                raise DataError(f"the id {shown(feed.ids[start + error.sample])}: {error.problem}") from None
        admission.report()

    def _advance_batch(
        self, feed: Feed, keys: Array, start: int, admission: Admission, changes: Changes | None
    ) -> list[Record]:
        stop = start + len(keys)
        names, packed = packed_names(feed.names[start:stop]), self._store.get(keys)
        is_known = np.diff(packed.offsets[0]) > 0
        state = self._packer.unpack(choose(is_known, packed, self._packer.blank.take(np.zeros(len(keys), int))))
        if not np.array_equal(names.take(np.flatnonzero(is_known)).array, state[ID].array):
            raise DataError(COLLISION)
        events, progress = admission.admit(start, stop, state, is_known)
        given = {name: value.slice(start, stop) for name, value in feed.attributes.items()}
        has_events = np.diff(next(iter(events.values())).offsets[0]) > 0
        attributes = self._advancer.attributes(state, given, feed.stated, has_events)
        values, after = self._advancer.advance(state, events, attributes)
        if changes is not None:
            since = Ragged.trusted(np.where(is_known, state[SINCE].array, self._table_number))
            changes.append((keys, self._packer.pack(state | after | progress | {ID: names, SINCE: since})))
        return self._decoder.records(feed.ids[start:stop], values)

    def _check_strays(self, names: Sequence[str]) -> None:
        """Refuse to lose events of a live id that the table of samples lacks, and warn of those of other ids."""
        if (is_live := self._store.has(keys_of(names))).any():
            name = shown(names[int(is_live.argmax())])
            problem = f"the live id {name} has events, but no row in the table of samples"
            raise DataError(f"{problem}. Add one, or forget the id.")
        if names:
            message = "Ids that have events but no row among the samples, such as %s, get no stream: %d."
            log.warning(message, shown(names[0]), len(names))

    def _fingerprint(self) -> str:
        return state_file.fingerprint(self._job, self._machine.parameters)

    def _require_same_weights(self) -> None:
        if self._version != self._machine.parameters.version and self._fingerprint() != self._header.model:
            raise ConfigError("the model's weights have changed since these streams began. Start new ones with live().")
        self._version = self._machine.parameters.version


def _listed(ids: Iterable[Any]) -> list[Any]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise DataError(f"expected a list of ids, found {shown(ids)}")
    return list(ids)
