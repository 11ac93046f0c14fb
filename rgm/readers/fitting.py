"""Fitting every field on the training samples: a vocabulary for words, and scaling for numbers and times."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rgm.errors import DataError
from rgm.ragged.value import Array
from rgm.readers.corpus import Corpus
from rgm.readers.field import CUTOFF, Field
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.fitted_state import Fit
from rgm.readers.scaling import fit_scaling
from rgm.readers.spelling import canonical
from rgm.readers.splits import Split
from rgm.readers.time_features import choose_features
from rgm.readers.vocabulary import build_vocabulary, class_weights, word_counts


def fit_fields(fields: Sequence[Field], corpus: Corpus, split: Split) -> dict[str, Fit]:
    """The fit of each field, by name, on what is not held out."""
    counts = {field.name: word_counts(field, corpus, split) for field in fields if field.has_words}
    fits: dict[str, Fit] = {}
    for field in sorted(fields, key=lambda field: field.vocabulary is not None):
        fit = Fit(corpus.nesting[field.name])
        if not field.has_words:
            fits[field.name] = _fit_numbers(field, fit, corpus, split)
            continue
        names = fits[field.vocabulary].names if field.vocabulary else build_vocabulary(field, fields, counts)
        if not names:
            raise DataError(f"{', '.join(corpus.files)}: field '{field.name}' is blank throughout")
        seen = np.array([counts[field.name][name] for name in names])
        fits[field.name] = replace(fit, names=names, class_weights=class_weights(field, names, seen))
    return fits


def _fit_numbers(field: Field, fit: Fit, corpus: Corpus, split: Split) -> Fit:
    """The fit of a field of numbers or times."""
    if field.kind == "time":
        if (dated := corpus.dated.get(field.name)) is None:
            raise DataError(f"{', '.join(corpus.files)}: field '{field.name}' is blank throughout")
        is_sequence = corpus.columns[field.name].depth > 0
        has_cutoff = corpus.dated.get(CUTOFF) == dated
        fit = replace(fit, dated=dated, features=choose_features(field, is_sequence, dated, has_cutoff))
    if field.companion:
        seen = {canonical(word) for word, count in word_counts(field.companion, corpus, split).items() if count}
        fit = replace(fit, categories=tuple(sorted(seen)))
    encoder = FieldEncoder(field, fit, corpus.columns[field.name].depth)
    ids = encoder.look_up(corpus.words)

    def training_rows() -> Iterator[tuple[Array, Array | None]]:
        for samples, columns in corpus.blocks():
            value, categories = encoder.numbers(columns, ids)
            kept = split.training_rows(field.name, value, samples)
            yield value.array[kept], None if categories is None else categories[kept]

    return fit_scaling(field, fit, training_rows)
