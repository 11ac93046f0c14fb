"""Fitting vocabularies, label names, class weights and scaling on the training samples."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rgm.errors import DataError, suggest
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.corpus import Corpus
from rgm.readers.field import CUTOFF, Field
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.fit import END, START, UNKNOWN, Fit
from rgm.readers.rows import shown
from rgm.readers.scaling import fit_scaling
from rgm.readers.spelling import canonical, mostly_typed, natural_order, typed_value
from rgm.readers.splits import Split
from rgm.readers.time_features import choose_features

log = logging.getLogger("rgm")


def fit_fields(fields: Sequence[Field], corpus: Corpus, split: Split) -> dict[str, Fit]:
    """The fit of each field, by name, on what is not held out."""
    counts = {field.name: word_counts(field, corpus, split) for field in fields if field.has_words}
    fits: dict[str, Fit] = {}
    for field in sorted(fields, key=lambda field: field.vocabulary is not None):
        fit = Fit(corpus.nesting[field.name])
        if not field.has_words:
            fits[field.name] = _scaling(field, fit, corpus, split)
            continue
        names = fits[field.vocabulary].names if field.vocabulary else fit_names(field, fields, counts)
        if not names:
            raise DataError(f"{', '.join(corpus.files)}: field '{field.name}' is blank throughout")
        seen = np.array([counts[field.name][name] for name in names])
        fits[field.name] = replace(fit, names=names, class_weights=class_weights(field, names, seen))
    return fits


def training_counts(name: str, ids: Ragged, size: int, corpus: Corpus, split: Split) -> Array:
    """How often each of a field's ids, which are below `size`, occurs in training, [size]."""
    counts = np.zeros(size, np.int64)
    for samples, _ in corpus.blocks():
        block = ids.slice(samples.start, samples.stop)
        counts += np.bincount(block.array[split.training_rows(name, block, samples)], minlength=size)
        store.release(ids)
    return counts


def word_counts(field: Field, corpus: Corpus, split: Split) -> Counter[str]:
    """How often each normalised word occurs in training. Words that only held-out samples have count as 0."""
    words = corpus.words[field.name]
    totals = training_counts(field.name, corpus.columns[field.name], len(words), corpus, split)
    counts: Counter[str] = Counter()
    for word, total in zip(map(field.spelling, words), totals.tolist(), strict=True):
        counts[word] += total
    has_no_blank = field.target or field.kind == "categories"
    if has_no_blank:
        del counts[""]
    return counts if field.split else _merged(counts, has_no_blank)


def _merged(counts: Counter[str], has_no_blank: bool) -> Counter[str]:
    """In a column of whole numbers or booleans, the counts of each value under the shortest spelling that it has."""
    if not mostly_typed(counts):
        return counts
    names, merged = dict[str, str](), Counter[str]()
    for word in sorted(counts, key=lambda word: (not counts[word], len(word), word)):
        if (value := typed_value(word)) or not has_no_blank:
            merged[names.setdefault(value, word)] += counts[word]
    return merged


def fit_names(owner: Field, fields: Sequence[Field], counts: Mapping[str, Counter[str]]) -> tuple[str, ...]:
    """The vocabulary of a field, and of those among `fields` that share it.

    Labels go in their natural order. Words go by falling count, after the marks and the unknown word.
    """
    sharing = [owner, *(other for other in fields if other.vocabulary == owner.name)]
    marked = any(field.marks for field in sharing)
    total: Counter[str] = Counter()
    for field in {(field.columns, field.split): field for field in sharing}.values():  # a column counts once
        total.update(counts[field.name])
    total = total if owner.split else _merged(total, has_no_blank=False)
    if all(field.target for field in sharing) and not (marked or owner.max_size or owner.min_count > 1):
        if not owner.split:
            _warn_of_case(owner, total)
        return tuple(sorted(total, key=natural_order))
    special = (START, END, UNKNOWN) if marked else (UNKNOWN,)
    words = sorted(word for word, count in total.items() if count >= owner.min_count and word not in special)
    return (*special, *sorted(words, key=total.__getitem__, reverse=True)[: owner.max_size])


def _warn_of_case(field: Field, names: Counter[str]) -> None:
    firsts: dict[str, str] = {}
    for name in names:
        if (other := firsts.setdefault(name.lower(), name)) != name:
            problem = "Field '%s' has the separate labels %s and %s. Set lower = true if they are one."
            log.warning(problem, field.name, shown(other), shown(name))
            return


def class_weights(field: Field, names: Sequence[str], counts: Array) -> tuple[float, ...]:
    """The weight of each label, given how often each occurs. Empty if the field has no class weights."""
    if field.class_weights is None:
        return ()
    if isinstance(field.class_weights, str):  # each class weighs the same in all, and the mean weight is 1
        balanced = counts.sum() / max(np.count_nonzero(counts), 1) / np.maximum(counts, 1)
        return tuple(np.where(counts > 0, balanced, 1.0).tolist())
    stated = {canonical(name): weight for name, weight in field.class_weights.items()}
    if unknown := stated.keys() - set(map(canonical, names)):
        name = min(unknown)
        raise field.refusal(f"class_weights names '{name}', which is no label. {suggest(name, names)}")
    return tuple(float(field.class_weights.get(name, stated.get(canonical(name), 1))) for name in names)


def _scaling(field: Field, fit: Fit, corpus: Corpus, split: Split) -> Fit:
    """The fit of a field of numbers or times."""
    if field.kind == "time":
        if (dated := corpus.dated.get(field.name)) is None:
            raise DataError(f"{', '.join(corpus.files)}: field '{field.name}' is blank throughout")
        is_sequence = corpus.columns[field.name].depth > 0
        fit = replace(
            fit, dated=dated, features=choose_features(field, is_sequence, dated, corpus.dated.get(CUTOFF) == dated)
        )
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
