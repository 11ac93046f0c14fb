"""Reading small tables, and looking at what a model would get from them."""

import json

import numpy as np

from rgm.readers import Encoding
from rgm.readers.source import Batching


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def whole(source):
    """All of a source's samples as one batch."""
    [batch] = source.batches(Batching(None))
    return batch


def read(data, format, *fields, **related):
    """Fit, store, load and read again: the encoding, the batch, and each field's values as the file has them."""
    fitted = Encoding.fit(format, fields, data, **related)[0]
    encoding = Encoding.from_json(json.loads(json.dumps(fitted.to_json())))
    batch = whole(encoding.open(data, **related))
    names = [name for name, field in encoding.fields.items() if not field.scale_by]
    return encoding, batch, {name: encoding.decode(name, batch.fields[name]) for name in names}


def by_id(batch):
    """Each sample's inputs, as nested lists by field."""
    columns = {name: value.tolist() for name, value in batch.fields.items()}
    return {key: {name: each[place] for name, each in columns.items()} for place, key in enumerate(batch.ids)}


def assert_same_fields(one, other, atol=0):
    assert one.keys() == other.keys()
    for name, value in one.items():
        assert [each.tolist() for each in value.offsets] == [each.tolist() for each in other[name].offsets], name
        if isinstance(value.rows, np.ndarray):
            np.testing.assert_allclose(value.rows, other[name].rows, rtol=0, atol=atol, err_msg=name)
        else:
            assert value.tolist() == other[name].tolist(), name
