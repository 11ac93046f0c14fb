"""Which of a feed's events an id can take: not those that are late, and not those that it has had already."""

import logging
from dataclasses import dataclass

import numpy as np

from rgm.errors import DataError
from rgm.inference.live.advancing import CLOSED, LATEST, SINCE, select
from rgm.inference.live.feeds import ORDER, Feed
from rgm.inference.live.fields import GROUPS, Values
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.format import Format
from rgm.readers.rows import shown

log = logging.getLogger("rgm")

LATE_POLICIES = ("refuse", "skip")


@dataclass
class Admission:
    """Filters one feed's events, a batch of ids at a time, and counts what it leaves out.

    Args:
        feed: The feed.
        format: How its rows make samples.
        skips: Whether late events are left out. If not, they are refused.
        fed_as: The number that the same table had when it was last fed, if it was.
    """

    feed: Feed
    format: Format
    skips: bool
    fed_as: int | None
    repeated: int = 0
    late: int = 0
    first_late: str = ""

    def admit(self, start: int, stop: int, state: Values, is_known: Array) -> tuple[Values, Values]:
        """The events that a range of the ids take, and the part of their state that says how far they are."""
        events = {name: value.slice(start, stop) for name, value in self.feed.events.items()}
        owners = np.repeat(np.arange(stop - start), np.diff(self.feed.offsets[start : stop + 1]))
        is_repeat = np.zeros(len(owners), bool)
        if self.fed_as is not None:  # an id that began after that, as a forgotten one may have, has not had it
            is_repeat = (is_known & (state[SINCE].array <= self.fed_as))[owners]
        is_old = is_closed = np.zeros(len(owners), bool)
        if ORDER in events:
            # A feed that may overlap the last cannot tell a tie from a repeat.
            is_old = _is_before(events[ORDER].array, state[LATEST].array[owners], or_equal=self.skips)
        if CLOSED in state and GROUPS in events:
            is_closed = _is_among(events[GROUPS].array[:, 0], owners, state[CLOSED])
        is_late = (is_old | is_closed) & ~is_repeat
        if is_late.any() and not self.late:
            event = int(is_late.argmax())
            self._note_first_late(int(self.feed.offsets[start]) + event, start + int(owners[event]), is_old[event])
        self.repeated += int(is_repeat.sum())
        self.late += int(is_late.sum())
        events = select(events, ~(is_repeat | is_late))
        return events, {LATEST: _last_or(events[ORDER], state[LATEST])} if ORDER in events else {}

    def report(self) -> None:
        """Warn of the events that were left out."""
        if self.repeated:
            log.warning("This table was fed before, so its events are not counted again: %d.", self.repeated)
        if self.late:
            log.warning("%s. Such events are skipped: %d of %d.", self.first_late, self.late, self.feed.offsets[-1])

    def _note_first_late(self, event: int, sample: int, is_old: bool) -> None:
        """Keep the description of a late event for `report`. Raises it as a `DataError` unless such are skipped."""
        name = shown(self.feed.ids[sample])
        if is_old:
            order = ", ".join(map(repr, self.format.order_by))
            problem = (
                f"by {order}, this event is {'no later' if self.skips else 'older'} than the last of the id {name}"
            )
        else:
            problem = f"this event is in a {self.format.groups[1]!r} that the id {name} has left for a later one"
        self.first_late = f"{self.feed.origin(event)}: {problem}"
        if not self.skips:
            advice = "Leave such events out with --late=skip, or forget the id and feed its whole history."
            raise DataError(f"{self.first_late}, so nothing was fed. {advice}")


def _is_before(keys: Array, limits: Array, or_equal: bool) -> Array:
    """Whether each row of keys sorts before its limit, by the first column in which they differ."""
    differs = keys != limits
    rows, columns = np.arange(len(keys)), differs.argmax(axis=1)
    return np.where(differs.any(axis=1), keys[rows, columns] < limits[rows, columns], or_equal)


def _is_among(keys: Array, owners: Array, sets: Ragged) -> Array:
    """Whether each key is in its owner's sequence of keys. They are hashes, so adding the owner keeps them apart."""
    members = sets.array + np.repeat(np.arange(len(sets)), np.diff(sets.offsets[0]))
    return np.isin(keys + owners, members)


def _last_or(sequences: Ragged, usual: Ragged) -> Ragged:
    """Each sample's last row, or its `usual` one if it has none."""
    rows, has_rows = usual.array.copy(), np.diff(sequences.offsets[0]) > 0
    rows[has_rows] = sequences.array[sequences.offsets[0][1:][has_rows] - 1]
    return Ragged.trusted(rows)
