"""Where batches end, and the sources that are no more than the batcher."""

import json

import numpy as np
import pytest

from rgm.errors import DataError, SampleError
from rgm.ragged import InputType, from_nested
from rgm.readers.batching import SampleBlock, batch_bounds, cut_stream
from rgm.readers.id_lines import IdLines
from rgm.readers.memory_source import Samples
from rgm.readers.source import Batching

TYPES = {"x": InputType("ids", 9, 1)}
LENGTHS = [2, 2, 0, 7, 1, 1, 1]
LISTS = [[number] * length for number, length in enumerate(LENGTHS)]
FIELDS = {"x": from_nested(LISTS, TYPES["x"])}


@pytest.mark.parametrize(
    ("batching", "at_hand", "streamed"),
    [
        (Batching(None), [7], [7]),
        (Batching(3), [3, 3, 1], [3, 3, 1]),
        (Batching(None, 2**63 - 1), [7], [7]),
        (Batching(3, 2**63 - 1), [3, 3, 1], [3, 3, 1]),
        (Batching(None, 4), [3, 1, 3], [2, 1, 1, 3]),
        (Batching(2, 4), [2, 1, 1, 2, 1], [2, 1, 1, 2, 1]),
    ],
)
@pytest.mark.parametrize("block_size", [1, 3, 7])
def test_where_batches_end(batching, at_hand, streamed, block_size):
    assert np.diff(batch_bounds(np.array(LENGTHS), batching)).tolist() == at_hand
    assert batch_bounds(np.zeros(0, int), batching).tolist() == [0]
    whole = SampleBlock(FIELDS, np.arange(7))
    blocks = [whole.slice(start, min(start + block_size, 7)) for start in range(0, 7, block_size)]
    batches = list(cut_stream(blocks, batching))
    assert list(map(len, batches)) == streamed
    assert SampleBlock.concatenate(batches).fields["x"].tolist() == LISTS


@pytest.mark.parametrize(("can_overshoot", "sizes"), [(False, [1, 2, 1, 3]), (True, [2, 2, 3])])
def test_weights_may_overshoot(can_overshoot, sizes):
    blocks = [SampleBlock(FIELDS, np.array(LENGTHS))]
    assert list(map(len, cut_stream(blocks, Batching(3), lambda block: block.notes, can_overshoot))) == sizes


@pytest.mark.parametrize(("shuffle", "size"), [(False, 3), (True, 1)])
def test_samples_are_not_copied_needlessly(shuffle, size):
    for batch in Samples(TYPES, FIELDS, shuffle).batches(Batching(size)):
        rows = batch.fields["x"].rows
        assert not len(rows) or np.shares_memory(rows, FIELDS["x"].rows)


def test_a_shuffled_batch_locates_its_samples():
    (batch,) = Samples(TYPES, FIELDS, shuffle=True).batches(Batching(None))
    value = batch.fields["x"]
    assert value.tolist() != LISTS
    with pytest.raises(DataError, match=r"^sample 6: it is odd$"), batch.located():
        raise SampleError(value.sample_of(value.rows.tolist().index(5)), "it is odd")


def test_id_lines_honour_a_budget_of_tokens(tmp_path):
    path = tmp_path / "ids.jsonl"
    path.write_text("".join(json.dumps({"x": x} | ({} if x else {"id": ["a", "b"]})) + "\n" for x in LISTS))
    batches = list(IdLines([str(path)], TYPES).batches(Batching(None, 5)))
    assert [batch.ids for batch in batches] == [[0, 1, ["a", "b"]], [3], [4, 5, 6]]
    assert batches[2].origin(1) == f"{path}, line 6"
