"""A fingerprint follows the samples, and nothing else."""

from rgm.ragged import InputType, from_nested
from rgm.readers.fingerprint import checksums, data_fingerprint
from rgm.readers.memory_source import Samples
from rgm.readers.source import Batching

TYPES = {"x": InputType("ids", 9, 2)}
NESTED = [[[1, 2], [3]], [], [[4], []]]


def source(nested, shuffle=False):
    return Samples(TYPES, {"x": from_nested(nested, TYPES["x"])}, shuffle)


def test_checksums_do_not_depend_on_batches_or_shuffling():
    assert checksums(source(NESTED).batches(Batching(1))) == checksums(source(NESTED).batches(Batching(2)))
    assert data_fingerprint(source(NESTED, shuffle=True)) == data_fingerprint(source(NESTED))


def test_values_order_and_nesting_all_count():
    others = [[[[1, 2], [3]], [], [[5], []]], NESTED[::-1], [[[1], [2, 3]], [], [[4], []]], NESTED * 2]
    assert len({str(data_fingerprint(source(each))) for each in [NESTED, *others]}) == 5
