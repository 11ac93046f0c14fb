"""Fitting vocabularies, label names, class weights and scaling on the training samples."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rgm.errors import DataError, suggest
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.corpus import Corpus
from rgm.readers.field import Field
from rgm.readers.field_encoder import END, START, UNKNOWN, Fit, log_scaled
from rgm.readers.rows import shown

log = logging.getLogger("rgm")


def fit_fields(fields: Sequence[Field], corpus: Corpus, training: Array) -> dict[str, Fit]:
    """The fit of each field, by name. `training` is a mask of the samples that are not held out."""
    counts = {field.name: _counts(field, corpus, training) for field in fields if field.kind != "numbers"}
    fits: dict[str, Fit] = {}
    for field in sorted(fields, key=lambda field: field.vocabulary is not None):
        fit = Fit(corpus.nesting[field.name])
        if field.kind == "numbers":
            fits[field.name] = _scaling(field, fit, corpus, training)
            continue
        sharing = [field, *(other for other in fields if other.vocabulary == field.name)]
        names = fits[field.vocabulary].names if field.vocabulary else _names(sharing, counts)
        if not names:
            raise DataError(f"{', '.join(corpus.files)}: field '{field.name}' is blank throughout")
        seen = np.array([counts[field.name][name] for name in names])
        fits[field.name] = replace(fit, names=names, class_weights=_class_weights(field, names, seen))
    return fits


def _training_rows(value: Ragged, corpus: Corpus, training: Array) -> Iterator[Array]:
    for start, stop in corpus.blocks():
        block = value.slice(start, stop)
        yield block.array[np.repeat(training[start:stop], np.diff(block.row_offsets()))]


def training_counts(ids: Ragged, size: int, corpus: Corpus, training: Array) -> Array:
    """How often each id below `size` occurs in the training samples, [size]."""
    counts = np.zeros(size, np.int64)
    for rows in _training_rows(ids, corpus, training):
        counts += np.bincount(rows, minlength=size)
    return counts


def _counts(field: Field, corpus: Corpus, training: Array) -> Counter[str]:
    """How often each normalised word occurs in training. Words that only held-out samples have count as 0."""
    words = corpus.words[field.name]
    totals = training_counts(corpus.columns[field.name], len(words), corpus, training)
    counts: Counter[str] = Counter()
    for word, total in zip(map(field.spelling, words), totals.tolist(), strict=True):
        counts[word] += total
    if field.target or field.kind == "categories":
        del counts[""]
    return counts


def _names(sharing: Sequence[Field], counts: Mapping[str, Counter[str]]) -> tuple[str, ...]:
    """The vocabulary of some fields, of which the first owns it.

    Labels go in their natural order. Words go by falling count, after the marks and the unknown word.
    """
    owner, marked = sharing[0], any(field.marks for field in sharing)
    total: Counter[str] = Counter()
    for field in {(field.columns, field.split): field for field in sharing}.values():  # a column counts once
        total.update(counts[field.name])
    if all(field.target for field in sharing) and not (marked or owner.max_size or owner.min_count > 1):
        if not owner.split:
            _warn_of_case(owner, total)
        return tuple(sorted(total, key=_natural))
    special = (START, END, UNKNOWN) if marked else (UNKNOWN,)
    words = sorted(word for word, count in total.items() if count >= owner.min_count and word not in special)
    return (*special, *sorted(words, key=total.__getitem__, reverse=True)[: owner.max_size])


def _natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts 'class2' before 'class10'."""
    return [part.zfill(40) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


def _warn_of_case(field: Field, names: Counter[str]) -> None:
    firsts: dict[str, str] = {}
    for name in names:
        if (other := firsts.setdefault(name.lower(), name)) != name:
            problem = "Field '%s' has the separate labels %s and %s. Set lower = true if they are one."
            log.warning(problem, field.name, shown(other), shown(name))
            return


def _class_weights(field: Field, names: Sequence[str], counts: Array) -> tuple[float, ...]:
    if field.class_weights is None:
        return ()
    if isinstance(field.class_weights, str):  # each class weighs the same in all, and the mean weight is 1
        balanced = counts.sum() / max(np.count_nonzero(counts), 1) / np.maximum(counts, 1)
        return tuple(np.where(counts > 0, balanced, 1.0).tolist())
    if unknown := field.class_weights.keys() - set(names):
        name = next(iter(unknown))
        raise field.refusal(f"class_weights names '{name}', which is no label. {suggest(name, names)}")
    return tuple(float(field.class_weights.get(name, 1)) for name in names)


def _scaling(field: Field, fit: Fit, corpus: Corpus, training: Array) -> Fit:
    """The fit with each column's mean and standard deviation, over the training values that are not blank."""
    width = corpus.columns[field.name].array.shape[1]
    mean, deviation = np.zeros(width), np.ones(width)
    if field.scale != "none":
        count, total, squares = np.zeros((3, width))
        for rows in _training_rows(corpus.columns[field.name], corpus, training):
            count += np.count_nonzero(~np.isnan(rows), axis=0)
            total += np.nansum(log_scaled(rows, field), axis=0)
        mean = total / np.maximum(count, 1)
        for rows in _training_rows(corpus.columns[field.name], corpus, training):
            squares += np.nansum((log_scaled(rows, field) - mean) ** 2, axis=0)
        deviation = np.sqrt(squares / np.maximum(count, 1))
        deviation[deviation <= 1e-10 * np.abs(mean)] = 1  # a constant, but for rounding
    return replace(fit, mean=tuple(mean.tolist()), deviation=tuple(deviation.tolist()))
