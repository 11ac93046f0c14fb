"""Noticing that samples to be scored were trained on, from a sketch of the training ids that a checkpoint can hold."""

import base64
import logging
from hashlib import blake2b

import numpy as np

from rgm.ragged.value import Array
from rgm.readers.cell_reader import key_texts
from rgm.readers.corpus import Corpus
from rgm.readers.format import Format
from rgm.readers.rows import shown

log = logging.getLogger("rgm")

MOST_HASHES = 2**13  # the smallest are kept, which makes them a fair sample of any number of ids
_HASHER = blake2b(digest_size=8)


def sketch_ids(corpus: Corpus, format: Format, samples: Array) -> str:
    """The smallest hashes of some samples' ids, in Base64. It is empty if ids do not say who a sample is."""
    hashes = np.sort(_hashes(corpus, format, samples))  # `np.unique` would take many times as long
    return base64.b64encode(hashes[np.diff(hashes, prepend=np.uint64(0)) > 0][:MOST_HASHES].tobytes()).decode()


def warn_of_overlap(corpus: Corpus, format: Format, sketch: str) -> None:
    """Count the samples whose ids are in a sketch, or estimate that where the sketch holds only some of its ids."""
    if not len(known := np.frombuffer(base64.b64decode(sketch), "<u8")):
        return
    hashes = _hashes(corpus, format, np.arange(len(corpus)))
    if len(shared := np.flatnonzero(np.isin(hashes, known))):
        share = len(shared) / np.count_nonzero(hashes <= known[-1])
        count = len(shared) if len(known) < MOST_HASHES else f"about {share * len(corpus):.0f}"
        name = " at ".join(shown(keys.cells[keys.codes[shared[0]]]) for keys in corpus.keys.values())
        message = "%s: the id %s is also in the training data, so the scores may be too good. Such samples: %s of %d."
        log.warning(message, corpus.origin(shared[0]), name, count, len(corpus))


def _hashes(corpus: Corpus, format: Format, samples: Array) -> Array:
    """A hash of each sample's id and any cutoff, or 0 where it has no id."""
    if corpus.ids is None or not format.is_tabular or _are_row_numbers(corpus, format):
        return np.zeros(len(samples), "<u8")
    names = key_texts(corpus.ids.take(samples).tolist())
    if format.cutoff:
        names = [f"{name}\0{time}" for name, time in zip(names, corpus.cutoffs[samples].tolist(), strict=True)]
    return np.frombuffer(b"".join(map(_digest, names)), "<u8")


def _digest(name: str) -> bytes:
    hasher = _HASHER.copy()  # which is quicker than making one
    hasher.update(name.encode(errors="replace"))
    return hasher.digest() if name else bytes(8)


def _are_row_numbers(corpus: Corpus, format: Format) -> bool:
    """Whether an `id` column only counts its file's rows, as every other such file's does."""
    if format.id or format.group_by or corpus.ids is None:
        return False
    names = key_texts(corpus.ids.tolist())
    return any(all(name == str(number) for number, name in enumerate(names, first)) for first in (0, 1))
