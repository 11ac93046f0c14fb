"""Spans from the names of tags, against seqeval."""

import numpy as np
import pytest
from seqeval.metrics.sequence_labeling import get_entities

from rgm.metrics.tags import Tags
from rgm.ragged.value import offsets_of


@pytest.mark.parametrize("letters", ["BI", "IE", "I", "BIES", "BILU", "BMES"])
@pytest.mark.parametrize("form", ["{letter}-{kind}", "{kind}-{letter}", "{letter}_{kind}"])
def test_spans_are_those_of_seqeval(letters, form):
    random, pairs = np.random.default_rng(0), [(letter, kind) for letter in letters for kind in ("LOC", "art-work")]
    tags = Tags.named(["O", *(form.format(letter=letter, kind=kind) for letter, kind in pairs)])
    usual = ["O", *(f"{letter.translate(str.maketrans('LUM', 'ESI'))}-{kind}" for letter, kind in pairs)]
    starts = offsets_of(random.integers(0, 9, 200))
    ids = random.integers(0, len(usual), starts[-1])
    spans = tags.spans(ids, starts)
    found = [(tags.types[spans.type[at]], at, at + spans.length[at] - 1) for at in np.flatnonzero(spans.length)]
    assert found == [
        (kind, start + first, start + last)
        for start, sequence in zip(starts, np.split(ids, starts[1:-1]), strict=False)
        for kind, first, last in get_entities([usual[id] for id in sequence])
    ]


@pytest.mark.parametrize("names", ["B I O", "B M E S", "B-NP I-NP", "<unk> O S-X"])
def test_tags_with_no_type_or_no_outside(names):
    assert Tags.named(names.split())


@pytest.mark.parametrize(
    "names", ["S M L", "A B O", "B O", "I O", "NOUN VERB", "O PER", "B-X I-X other", "S-1 M-2", "O"]
)
def test_other_classes_are_not_taken_for_tags(names):
    assert Tags.named(names.split()) is None
