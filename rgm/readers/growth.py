"""The words, items and labels of later training data that a fitted vocabulary lacks: adding them, or reporting them."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from rgm.readers.corpus import Corpus
from rgm.readers.field_encoder import UNSEEN, FieldEncoder
from rgm.readers.fitted_state import UNKNOWN, Fit
from rgm.readers.rows import shown
from rgm.readers.splits import Split
from rgm.readers.vocabulary import build_vocabulary, class_weights, word_counts

log = logging.getLogger("rgm")

Encoders = Mapping[str, FieldEncoder]


def grown_fits(encoders: Encoders, corpus: Corpus, split: Split) -> dict[str, Fit]:
    """Each field's fit, with the new names after the old ones. So every id keeps its meaning."""
    counts, fits = _counts(encoders, corpus, split), {name: each.fit for name, each in encoders.items()}
    added = _new_names(encoders, counts)
    for name in counts:
        field, fit = encoders[name].field, fits[name]
        names = (*fit.names, *added[field.vocabulary or name])
        weights = class_weights(field, names, np.array([counts[name][each] for each in names]))
        fits[name] = replace(fit, names=names, class_weights=(*fit.class_weights, *weights[len(fit.names) :]))
        if new := added.get(name):
            message = "Field '%s' grows from %s to %s values. The new ones include %s."
            log.info(message, name, f"{len(fit.names):,}", f"{len(names):,}", shown(new[0]))
    if not any(added.values()):
        log.info("The training data has no new words, items or labels, so nothing grows.")
    return fits


def report_unknown(encoders: Encoders, corpus: Corpus, split: Split) -> None:
    """Give the share of each vocabulary's values that are unknown: as a warning if growing it would add some."""
    counts = _counts(encoders, corpus, split)
    for name, added in _new_names(encoders, counts).items():
        if unknown := _unknown(encoders[name], +counts[name]):
            count, total = sum(counts[name][word] for word in unknown), counts[name].total()
            share = f"{count / total:.1%} of its values are unknown to the model ({count:,} of {total:,})"
            report = f"{', '.join(corpus.files)}: field '{name}': {share}."
            if added:
                log.warning("%s --grow would add %s new ones, such as %s.", report, f"{len(added):,}", shown(added[0]))
            else:
                log.info("%s They are too rare to add.", report)


def _counts(encoders: Encoders, corpus: Corpus, split: Split) -> dict[str, Counter[str]]:
    return {name: word_counts(each.field, corpus, split) for name, each in encoders.items() if each.field.has_words}


def _new_names(encoders: Encoders, counts: Mapping[str, Counter[str]]) -> dict[str, list[str]]:
    """By the field that owns a vocabulary, the names that it lacks and that one fitted on these counts would have."""
    fields = [encoders[name].field for name in counts]
    owners = [each for each in fields if each.vocabulary is None]
    return {each.name: _unknown(encoders[each.name], build_vocabulary(each, fields, counts)) for each in owners}


def _unknown(encoder: FieldEncoder, words: Collection[str]) -> list[str]:
    """Those of some normalised words that have no id of their own, in any spelling."""
    ids = encoder.look_up({encoder.field.name: list(words)})
    assert ids is not None
    is_unknown = np.isin(ids, (UNSEEN, encoder.ids.get(UNKNOWN, UNSEEN))).tolist()
    return [word for word, lacks in zip(words, is_unknown, strict=True) if lacks and word not in encoder.ids]
