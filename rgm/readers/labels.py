"""Checks for labels and categories that are blank, or that training never saw."""

import logging
import unicodedata
from collections.abc import Mapping

import numpy as np

from rgm.errors import DataError, suggest
from rgm.ragged.value import Array
from rgm.readers.corpus import Corpus
from rgm.readers.field_encoder import BLANK, UNSEEN, FieldEncoder
from rgm.readers.rows import shown

log = logging.getLogger("rgm")

_MOST_CATEGORIES = 200  # a field with more holds words, of which new ones are expected


def label_problem(encoder: FieldEncoder, found: int, word: str) -> str:
    """The message for a word whose id was `found` to be `BLANK` or `UNSEEN`."""
    if found == BLANK:
        return f"field '{encoder.field.name}' is blank. Set optional = true if some have no label."
    hint = suggest(word, encoder.fit.names)
    return f"field '{encoder.field.name}' has the label {shown(word)}, which the training data lacks. {hint}"


def refuses_blank(encoder: FieldEncoder) -> bool:
    """Whether a blank label is an error in this field."""
    return encoder.field.kind == "category" and not encoder.field.optional and not encoder.field.next_step


def usable_samples(corpus: Corpus, encoders: Mapping[str, FieldEncoder], ids: Mapping[str, Array]) -> Array:
    """The indices of the samples that can be scored. `ids` holds what `look_up` gave for each field's words.

    A blank label is refused. An unseen one is reported and left out, with its sample if the field has no weights.
    """
    usable, problem = np.ones(len(corpus), bool), ""
    for name, looked_up in ids.items():
        encoder = encoders[name]
        if refuses_blank(encoder) and len(rows := _rows_with(corpus, encoder, looked_up == BLANK)):
            raise DataError(_placed(corpus, encoder, BLANK, rows[0]))
        if len(rows := _rows_with(corpus, encoder, looked_up == UNSEEN)):
            problem = _placed(corpus, encoder, UNSEEN, rows[0])
            left_out = f"Labels left out of the scores: {len(rows)}."
            if encoder.field.kind == "category" and not encoder.field.is_weighted:
                samples = np.unique(np.searchsorted(corpus.columns[name].row_offsets(), rows, "right") - 1)
                usable[samples] = False
                left_out = f"Samples with such labels are left out of the scores: {len(samples)} of {len(corpus)}."
            if usable.any():
                log.warning("%s %s", problem, left_out)
    if not usable.any():
        raise DataError(f"{problem} Every sample has such a label.")
    return np.flatnonzero(usable)


def warn_of_respelling(corpus: Corpus, encoder: FieldEncoder) -> None:
    """Warn of a known category in another spelling, as 'GP' for 'gp', since it is read as unknown."""
    field, names = encoder.field, encoder.fit.names
    if field.target or field.split or not 0 < len(names) <= _MOST_CATEGORIES:
        return
    known, words = {_bare(name): name for name in names if _bare(name)}, corpus.words[field.name]
    respelt = np.array([field.spelling(word) not in encoder.ids and _bare(word) in known for word in words], bool)
    if len(rows := _rows_with(corpus, encoder, respelt)):
        word = words[corpus.columns[field.name].array[rows[0]]]
        problem = f"field '{field.name}' has {shown(word)} where the training data has {shown(known[_bare(word)])}"
        place = corpus.origin_of_row(field.name, rows[0], encoder.group_levels)
        log.warning("%s: %s. It is read as unknown.", place, problem)


def _bare(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().strip(" .")


def _rows_with(corpus: Corpus, encoder: FieldEncoder, marked: Array) -> Array:
    """The rows of a field whose words are `marked`, which is a mask over its distinct words."""
    words, block = corpus.columns[encoder.field.name].array, 2**20
    starts = range(0, len(words) if marked.any() else 0, block)
    return np.concatenate([[], *(np.flatnonzero(marked[words[at : at + block]]) + at for at in starts)]).astype(int)


def _placed(corpus: Corpus, encoder: FieldEncoder, found: int, row: int) -> str:
    name = encoder.field.name
    word = corpus.words[name][corpus.columns[name].array[row]]
    return f"{corpus.origin_of_row(name, row, encoder.group_levels)}: {label_problem(encoder, found, word)}"
