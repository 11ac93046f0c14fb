"""Tagging schemes such as BIO and BIOES, and the spans that a sequence of tags marks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rgm.ragged.value import Array
from rgm.readers.fitted_state import END, START, UNKNOWN

OUTSIDE = -1  # in place of a type
SCHEMES = {"plain": "I", "IOB": "BI", "IOE": "IE", "IOBES": "BIES"}  # each one's letters, in the order of their ids

_ALPHABETS = ("BIES", "BILU", "BMES")
_OPENING, _CLOSING = "BSU", "ESLU"
_FORMS = ("(?P<letter>[BIESLUM])(?:[-_](?P<type>.+))?", "(?P<type>.+)[-_](?P<letter>[BIESLUM])")
_NO_TAGS = ("O", "", START, END, UNKNOWN)


class Spans(NamedTuple):
    """For each of some tokens, the `length` of the span that starts there or else 0, and the token's `type`."""

    length: Array
    type: Array

    def matches(self, other: "Spans") -> Array:
        """A mask of the tokens at which both start the same span."""
        return np.asarray((self.length > 0) & (self.length == other.length) & (self.type == other.type))


class Tags:
    """What each id means in a tagging scheme.

    Args:
        tags: By id, a letter and a type, as ('B', 'PER'), or None for a token outside any span.

    Attributes:
        size: The number of ids.
        types: The names of the types of span.
    """

    def __init__(self, tags: Sequence[tuple[str, str] | None]) -> None:
        self.size = len(tags)
        self.types = sorted({tag[1] for tag in tags if tag})
        numbers = {name: number for number, name in enumerate(self.types)}
        # One more id stands for every tag that the vocabulary lacks. No predicted span has its type.
        self._type = np.array([numbers[tag[1]] if tag else OUTSIDE for tag in tags] + [len(self.types)])
        self._opens, self._closes = (
            np.array([tag is not None and tag[0] in letters for tag in (*tags, None)])
            for letters in (_OPENING, _CLOSING)
        )

    @classmethod
    def numbered(cls, scheme: str, types: int, ids: Sequence[int]) -> "Tags":
        """The original trainer's numbering: with n letters an id is `type * n + letter`, and `types * n` is O."""
        letters = SCHEMES[scheme]
        pairs = (divmod(id, len(letters)) for id in ids)
        return cls([(letters[letter], str(kind)) if kind < types else None for kind, letter in pairs])

    @classmethod
    def named(cls, names: Sequence[str]) -> "Tags | None":
        """The scheme that labels such as 'B-PER', 'PER-B' or 'B' spell. None if they are other classes."""
        for form in _FORMS:
            found = {name: re.fullmatch(form, name) for name in names if name not in _NO_TAGS}
            tags = {name: (match["letter"], match["type"] or "") for name, match in found.items() if match}
            letters, is_typed = {letter for letter, _ in tags.values()}, any(kind for _, kind in tags.values())
            if len(tags) < len(found) or not any(letters <= set(alphabet) for alphabet in _ALPHABETS):
                continue
            # Letters alone may as well be sizes or blood groups.
            if ("B" in letters and letters & set("IME")) or (is_typed and "O" in names):
                return cls([tags.get(name) for name in names])
        return None

    @classmethod
    def plain(cls, names: Sequence[str]) -> "Tags":
        """The scheme in which each run of one label, other than 'O', is a span."""
        return cls([None if name in _NO_TAGS else ("I", name) for name in names])

    def spans(self, ids: Array, starts: Array) -> Spans:
        """The spans in sequences of ids that begin at `starts`, [n_seqs + 1].

        As in CoNLL's scoring, a span need not be well formed: an I after an O starts one.
        """
        ids = np.where((ids < 0) | (ids > self.size), self.size, ids)
        types, borders = self._type[ids], np.zeros(len(ids) + 1, bool)
        borders[1:-1] = (types[1:] != types[:-1]) | self._opens[ids[1:]] | self._closes[ids[:-1]]
        borders[starts] = True
        places, lengths = np.flatnonzero(borders), np.zeros(len(ids), np.int64)
        lengths[places[:-1]] = np.diff(places)
        return Spans(lengths * (types != OUTSIDE), types)
