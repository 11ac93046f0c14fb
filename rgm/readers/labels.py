"""Labels and categories that are blank, or that training never saw."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from rgm.errors import DataError, suggest
from rgm.ragged.value import Array
from rgm.readers.codes import BLANK, UNSEEN, Code
from rgm.readers.corpus import Corpus
from rgm.readers.rows import shown

log = logging.getLogger("rgm")

_MOST_CATEGORIES = 200  # a field with more holds words, of which new ones are expected


def label_problem(code: Code, found: int, word: str) -> str:
    if found == BLANK:
        return f"field '{code.field.name}' is blank. Set optional = true if some have no label."
    hint = suggest(word, code.fit.names)
    return f"field '{code.field.name}' has the label {shown(word)}, which the training data lacks. {hint}"


def refuses_blank(code: Code) -> bool:
    return code.field.kind == "category" and not code.field.optional and not code.field.next_step


def usable_samples(corpus: Corpus, codes: Iterable[Code], ids: Mapping[str, Array]) -> Array:
    """A blank label is refused. An unseen one is reported and left out, with its sample if it has no weight."""
    usable, problem = np.ones(len(corpus), bool), ""
    for code in codes:
        if code.field.name not in ids:
            continue
        looked_up = ids[code.field.name]
        if refuses_blank(code) and len(rows := _rows_with(corpus, code, looked_up == BLANK)):
            raise DataError(_placed(corpus, code, BLANK, rows[0]))
        if len(rows := _rows_with(corpus, code, looked_up == UNSEEN)):
            problem, left_out = _placed(corpus, code, UNSEEN, rows[0]), f"Labels left out of the scores: {len(rows)}."
            if code.field.kind == "category" and not code.field.is_weighted:
                samples = np.unique(np.searchsorted(corpus.columns[code.field.name].row_offsets(), rows, "right") - 1)
                usable[samples] = False
                left_out = f"Samples with such labels are left out of the scores: {len(samples)} of {len(corpus)}."
            if usable.any():
                log.warning("%s %s", problem, left_out)
    if not usable.any():
        raise DataError(f"{problem} Every sample has such a label.")
    return np.flatnonzero(usable)


def warn_of_respelling(corpus: Corpus, code: Code) -> None:
    """A new category is fine, but 'GP' where training had 'gp' is a known one that would be lost."""
    field, names = code.field, code.fit.names
    if field.target or field.split or not 0 < len(names) <= _MOST_CATEGORIES:
        return
    known, words = {_bare(name): name for name in names if _bare(name)}, corpus.words[field.name]
    respelt = np.array([field.spelling(word) not in code.ids and _bare(word) in known for word in words], bool)
    for row in _rows_with(corpus, code, respelt)[:1]:
        word = words[corpus.columns[field.name].array[row]]
        problem = f"field '{field.name}' has {shown(word)} where the training data has {shown(known[_bare(word)])}"
        log.warning("%s: %s. It is read as unknown.", corpus.origin_of_row(field.name, row, code.group_levels), problem)


def _bare(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().strip(" .")


def _rows_with(corpus: Corpus, code: Code, marked: Array) -> Array:
    words, block = corpus.columns[code.field.name].array, 2**20
    starts = range(0, len(words) if marked.any() else 0, block)
    return np.concatenate([[], *(np.flatnonzero(marked[words[at : at + block]]) + at for at in starts)]).astype(int)


def _placed(corpus: Corpus, code: Code, found: int, row: int) -> str:
    name = code.field.name
    word = corpus.words[name][corpus.columns[name].array[row]]
    return f"{corpus.origin_of_row(name, row, code.group_levels)}: {label_problem(code, found, word)}"
