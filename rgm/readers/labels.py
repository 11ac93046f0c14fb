"""A target's labels as the data has them, for scoring.

The model's own input loses what a score needs. It merges or drops the words that the vocabulary lacks, and clips and
rounds numbers.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.field_encoder import UNSEEN, FieldEncoder, as_sets
from rgm.readers.fitted_state import UNKNOWN
from rgm.readers.time_features import time_features


class LabelReader:
    """Turns a target's parsed cells into its labels, with a row for each row of the model's input.

    A row is an id, a sparse set of ids, or float64 numbers in the file's unit. A blank is the id `BLANK`, an empty set
    or NaN. Each word that the vocabulary lacks has an id of its own beyond it. Rows are not moved for `next_step`.

    Args:
        encoder: The target's encoder.
        words: By field, the distinct words that the cells refer to.
    """

    def __init__(self, encoder: FieldEncoder, words: Mapping[str, Sequence[str]]) -> None:
        self._encoder, self._words = encoder, words

    def read(self, cells: Ragged) -> Ragged:
        """The labels of some samples, from their column as a corpus holds it."""
        encoder, field = self._encoder, self._encoder.field
        if not field.has_words:
            return time_features(field, encoder.fit.features, cells, None) if field.kind == "time" else cells
        ids = Ragged.trusted(self._ids[cells.array], cells.offsets)
        if field.kind == "categories":
            return as_sets(ids)
        return encoder.marked(ids) if field.marks else ids

    @cached_property
    def _ids(self) -> Array:
        encoder, words = self._encoder, self._words[self._encoder.field.name]
        ids = encoder.look_up(self._words)
        assert ids is not None
        new: dict[str, int] = {}
        for place in np.flatnonzero(ids == encoder.ids.get(UNKNOWN, UNSEEN)).tolist():
            ids[place] = len(encoder.ids) + new.setdefault(encoder.field.spelling(words[place]), len(new))
        return ids
