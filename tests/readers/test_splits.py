"""What `held_out` keeps from training, and the warning when data to be scored was trained on."""

import datetime

import numpy as np
import pandas as pd
import pytest
from reading import by_id, whole

from rgm.errors import ConfigError, DataError
from rgm.readers import Encoding, Field, Format, overlap

BASKETS = Format("csv", group_by=["user", "day"], order_by="day")
STEPS = Format("csv", group_by="user", order_by="day")
AS_OF = Format("csv", group_by="user", order_by="day", cutoff="at")
ITEM, LABEL = Field("item", rare_dropout=0), Field("label", target=True)
NEXT = Field("next", "categories", "item", target=True, per="day", next_step=True, vocabulary="item")
ROWS = pd.DataFrame(
    [("a", 1, "x"), ("a", 1, "y"), ("a", 2, "x"), ("a", 5, "late"), ("b", 1, "y"), ("c", 3, "x"), ("c", 4, "y")],
    columns=["user", "day", "item"],
).assign(label=lambda rows: rows.user == "a", value=lambda rows: rows.day)


def known(source, name):
    return {key: np.ravel(fields[f"{name}_known"]).tolist() for key, fields in by_id(whole(source)).items()}


def items(encoding, source):
    batch = whole(source)
    return dict(zip(batch.ids, encoding.decode("item", batch.fields["item"]), strict=True))


def test_the_last_basket_is_held_out(any_size):
    encoding, train, dev = Encoding.fit(BASKETS, [ITEM, NEXT], ROWS, held_out="last")
    assert items(encoding, train) == {"a": [["x", "y"], ["x"]], "b": [["y"]], "c": [["x"]]}
    assert known(train, "next") == {"a": [1, 0], "b": [0], "c": [0]}
    assert known(dev, "next") == {"a": [0, 1, 0], "c": [1, 0]}
    assert "late" not in encoding.names("item")
    again = encoding.open_training(ROWS, held_out="last")
    assert [by_id(whole(each)) for each in again] == [by_id(whole(each)) for each in (train, dev)]


@pytest.mark.parametrize("held_out", ["day from 3", "from 3"])
def test_steps_are_held_out_from_a_time(held_out):
    value, label = Field("value", "numbers"), Field("label", target=True, optional=True)
    encoding, train, dev = Encoding.fit(STEPS, [ITEM, value, label], ROWS, held_out=held_out)
    assert known(train, "label") == {"a": [1, 1, 1], "b": [1]}
    assert known(dev, "label") == {"a": [0, 0, 0, 1], "c": [1, 1]}
    assert encoding.to_json()["fits"]["value"]["mean"] == [1.25]


def test_a_sample_with_one_label_is_held_out_if_any_of_it_is_late():
    _, train, dev = Encoding.fit(STEPS, [ITEM, Field("label", target=True, per="sample")], ROWS, held_out="day from 5")
    assert (sorted(whole(train).ids), list(whole(dev).ids)) == (["b", "c"], ["a"])


@pytest.mark.parametrize(
    ("held_out", "rows"), [("last", [0]), ("2024-02-01", [0, 2]), (datetime.date(2024, 3, 1), [0])]
)
def test_samples_are_held_out_by_their_cutoffs(held_out, rows):
    samples = pd.DataFrame({"user": ["a", "a", "b"], "at": ["2024-03-01", "2024-01-09", "2024-02-01"], "label": 1})
    events = ROWS.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS.day, "D")).drop(columns="label")
    _, train, dev = Encoding.fit(AS_OF, [ITEM, LABEL], samples, events=events, held_out=held_out)
    assert dev.samples.tolist() == rows and sorted([*train.samples, *rows]) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_one_id_is_never_on_both_sides(seed):
    samples = pd.DataFrame({"id": np.arange(120) % 20, "at": np.arange(120), "item": "x", "label": 1})
    events = pd.DataFrame({"id": range(20), "day": -1, "value": 0})
    as_of = Format("csv", group_by="id", order_by="day", cutoff="at")
    for format, related in ((Format("csv"), {}), (as_of, {"events": events})):
        _, train, dev = Encoding.fit(format, [ITEM, LABEL], samples, held_out=0.25, seed=seed, **related)
        assert not set(whole(train).ids) & set(whole(dev).ids)
        assert (train.sample_count, dev.sample_count) == (90, 30)


@pytest.mark.parametrize(
    ("held_out", "label", "error", "problem"),
    [
        ("first", LABEL, ConfigError, "held_out must be a fraction"),
        (1, LABEL, ConfigError, "held_out must be a fraction"),
        ("last", LABEL, ConfigError, "set optional = true"),
        ("last", Field("label", target=True, per="sample"), ConfigError, "needs targets at every step"),
        ("2024-01-01", Field("label", target=True, optional=True), DataError, "column 'day' has numbers"),
        ("day from 9", Field("label", target=True, optional=True), DataError, "leaves nothing to validate on"),
        ("dya from 2", Field("label", target=True, optional=True), DataError, "no column 'dya'"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(held_out, label, error, problem):
    with pytest.raises(error, match=problem):
        Encoding.fit(STEPS, [ITEM, label], ROWS, held_out=held_out)


def test_scoring_what_was_trained_on_is_reported(caplog):
    fields = [ITEM, Field("label", target=True, per="sample")]
    encoding = Encoding.from_json(Encoding.fit(STEPS, fields, ROWS[ROWS.user != "b"])[0].to_json())
    encoding.open(ROWS[ROWS.user == "b"].assign(label=True))
    encoding.open(ROWS, targets=False)
    Encoding.fit(BASKETS, [ITEM, NEXT], ROWS)[0].open(ROWS)  # the same users are expected again
    numbered = ROWS.assign(id=range(len(ROWS)))
    Encoding.fit(Format("csv"), [ITEM, LABEL], numbered)[0].open(numbered)
    assert "also in the training data" not in caplog.text
    encoding.open(ROWS)
    assert "row 1: the id 'a' is also in the training data, so the scores may be too good" in caplog.text
    assert "Such samples: 2 of 3." in caplog.text


def test_the_overlap_with_many_ids_is_estimated(monkeypatch, caplog):
    monkeypatch.setattr(overlap, "MOST_HASHES", 1000)
    rows = pd.DataFrame({"id": [f"u{n}" for n in range(8000)], "item": "x", "label": 1})
    Encoding.fit(Format("csv"), [ITEM, LABEL], rows[:5000])[0].open(rows[3000:])
    assert float(caplog.text.split("about ")[1].split()[0]) == pytest.approx(2000, rel=0.15)
