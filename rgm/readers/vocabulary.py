"""Building a vocabulary: counting a field's words in the training samples, ordering them, and weighting classes."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rgm.errors import suggest
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.corpus import Corpus
from rgm.readers.field import Field
from rgm.readers.fitted_state import END, START, UNKNOWN
from rgm.readers.rows import shown
from rgm.readers.spelling import canonical, mostly_typed, natural_order, typed_value
from rgm.readers.splits import Split

log = logging.getLogger("rgm")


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


def build_vocabulary(owner: Field, fields: Sequence[Field], counts: Mapping[str, Counter[str]]) -> tuple[str, ...]:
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
