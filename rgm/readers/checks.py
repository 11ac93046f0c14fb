"""Checks of a corpus against what was fitted: for values that are blank, or that training never saw."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rgm.errors import DataError, suggest
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.corpus import Corpus
from rgm.readers.field_encoder import BLANK, UNSEEN, FieldEncoder
from rgm.readers.fitted_state import UNKNOWN
from rgm.readers.rows import shown
from rgm.readers.spelling import bare

log = logging.getLogger("rgm")

_MOST_CATEGORIES = 200  # a field with more holds words, of which new ones are expected
_LARGE_SHARE = 1 / 3  # of an input's values, beyond which unknown ones are reported


def label_problem(encoder: FieldEncoder, found: int, word: str) -> str:
    """The message for a word whose id was `found` to be `BLANK` or `UNSEEN`."""
    if found == BLANK:
        spelt = f" ({shown(word)})" if word.strip() else ""
        return f"field '{encoder.field.name}' is blank{spelt}. Set optional = true if some have no label."
    hint = suggest(word, encoder.fit.names)
    return f"field '{encoder.field.name}' has the label {shown(word)}, which the training data lacks. {hint}"


def refuses_blank(encoder: FieldEncoder) -> bool:
    """Whether a blank label is an error in this field."""
    return encoder.field.kind == "category" and not encoder.field.optional and not encoder.field.next_step


def usable_samples(corpus: Corpus, encoders: Mapping[str, FieldEncoder], ids: Mapping[str, Array | None]) -> Array:
    """The indices of the samples that can be scored. `ids` holds what `look_up` gave for each field's words.

    A blank label is refused. An unseen one is reported. A member of a set or a next step is then a miss. Any other is
    left out, with its sample if the field has no weights.
    """
    usable, problem = np.ones(len(corpus), bool), ""
    for name, looked_up in ids.items():
        encoder = encoders[name]
        if not encoder.field.target:
            continue
        if looked_up is None:
            if not encoder.field.is_weighted:
                count, place = _blank_numbers(corpus, encoder)
                if count:
                    raise DataError(f"{place}: {label_problem(encoder, BLANK, '')}")
            continue
        if refuses_blank(encoder) and len(rows := _rows_with(corpus, encoder, looked_up == BLANK)):
            raise DataError(_placed(corpus, encoder, BLANK, rows[0]))
        if len(rows := _rows_with(corpus, encoder, looked_up == UNSEEN)):
            problem = _placed(corpus, encoder, UNSEEN, rows[0])
            left_out = f"Labels left out of the scores: {len(rows)}."
            if encoder.field.predicts_items:
                left_out = f"Such labels count as misses: {len(rows)}."
            elif not encoder.field.is_weighted:
                samples = np.unique(np.searchsorted(corpus.columns[name].row_offsets(), rows, "right") - 1)
                usable[samples] = False
                left_out = f"Samples with such labels are left out of the scores: {len(samples)} of {len(corpus)}."
            if usable.any():
                log.warning("%s %s", problem, left_out)
    if not usable.any():
        raise DataError(f"{problem} Every sample has such a label.")
    return np.flatnonzero(usable)


def require_same_times(dated: Mapping[str, bool], encoder: FieldEncoder) -> None:
    """Refuse numbers in a field that had dates in training, and the reverse."""
    if dated.get(encoder.field.name, encoder.fit.dated) != encoder.fit.dated:
        had, has = ("dates", "numbers") if encoder.fit.dated else ("numbers", "dates")
        raise DataError(f"field '{encoder.field.name}' had {had} in training, but here it has {has}")


def warn_of_input(corpus: Corpus, encoder: FieldEncoder, ids: Array | None, is_new: bool) -> None:
    """Warn of what an input loses on its way to the model. `is_new` says that the data is not the training data."""
    field, total = encoder.field, len(corpus.columns[encoder.field.name].array)
    if field.target or not total:
        return
    if not field.has_words:
        count, place = _blank_numbers(corpus, encoder)
        if count and (not field.optional or (is_new and count == total)):
            message = "%s: field '%s' is blank, so it takes the training data's average. Such rows: %d of %d."
            log.warning(message, place, field.name, count, total)
    elif is_new and ids is not None:
        is_unknown = ids == encoder.ids[UNKNOWN]
        _warn_of_respelling(corpus, encoder, is_unknown)
        is_lost = is_unknown | np.array([not field.spelling(word) for word in corpus.words[field.name]])
        lost, rows = len(_rows_with(corpus, encoder, is_lost)), _rows_with(corpus, encoder, is_unknown)
        if lost == total:  # blanks count only where nothing else is left
            rows = np.arange(total)
        if len(rows) > _LARGE_SHARE * total:
            word = corpus.words[field.name][corpus.columns[field.name].array[rows[0]]]
            message = "%s: field '%s' has values that are blank or new, such as %s, and so tell little: %d of %d."
            place = corpus.origin_of_row(field.name, rows[0], encoder.group_levels)
            log.warning(message, place, field.name, shown(word), len(rows), total)


def _warn_of_respelling(corpus: Corpus, encoder: FieldEncoder, is_unknown: Array) -> None:
    """Warn of a known category in another spelling, as 'GP' for 'gp', since it is read as unknown."""
    field, names = encoder.field, encoder.fit.names
    if field.split or len(names) > _MOST_CATEGORIES:
        return
    known, words = {bare(name): name for name in names if bare(name)}, corpus.words[field.name]
    respelt = is_unknown & np.array([word != UNKNOWN and bare(word) in known for word in words], bool)
    if len(rows := _rows_with(corpus, encoder, respelt)):
        word = words[corpus.columns[field.name].array[rows[0]]]
        problem = f"field '{field.name}' has {shown(word)} where the training data has {shown(known[bare(word)])}"
        place = corpus.origin_of_row(field.name, rows[0], encoder.group_levels)
        log.warning("%s: %s. It is read as unknown.", place, problem)


def _rows_with(corpus: Corpus, encoder: FieldEncoder, marked: Array) -> Array:
    """The rows of a field whose words are `marked`, which is a mask over its distinct words."""
    return _rows_where(corpus, encoder, marked.__getitem__) if marked.any() else np.zeros(0, int)


def _blank_numbers(corpus: Corpus, encoder: FieldEncoder) -> tuple[int, str]:
    """How many rows of a field of numbers or times have a blank, and the place of the first."""
    rows = _rows_where(corpus, encoder, lambda block: np.isnan(block).any(axis=1))
    return len(rows), corpus.origin_of_row(encoder.field.name, rows[0], encoder.group_levels) if len(rows) else ""


def _rows_where(corpus: Corpus, encoder: FieldEncoder, holds: Callable[[Array], Any]) -> Array:
    rows = corpus.columns[encoder.field.name].array
    found = [np.flatnonzero(holds(rows[start:stop])) + start for start, stop in store.blocks(len(rows), rows)]
    return np.concatenate([np.zeros(0, int), *found])


def _placed(corpus: Corpus, encoder: FieldEncoder, found: int, row: int) -> str:
    """The `label_problem` of a row, after its file and line."""
    name = encoder.field.name
    word = corpus.words[name][corpus.columns[name].array[row]]
    return f"{corpus.origin_of_row(name, row, encoder.group_levels)}: {label_problem(encoder, found, word)}"
