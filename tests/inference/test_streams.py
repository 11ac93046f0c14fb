"""A stream of records equals the whole prediction, or is refused."""

import numpy as np
import pytest

import rgm
from rgm import layers as L

VISITS = [
    {"user": user, "day": f"2024-03-{day:02}T{day:02}:30", "visit": day // 4, "item": "abc"[day % 3]}
    for day in (1, 2, 5, 6, 9, 17)
    for user in ("ann", "bob")
    if (user, day) != ("bob", 2)
]


def states(records):
    return [each["layers"]["state"] for each in records]


def marked_model(folder, marks, split="words"):
    (folder / "notes.jsonl").write_text('{"note": "Tea is hot. Milk is cold."}\n')

    def define():
        data = L.read_data("jsonl", [L.Field("note", split=split, marks=marks)], train="notes.jsonl")
        return L.last_seq(L.simple_gru(L.embedding_layer(data.layer("note"), 4), 4), name="state")

    return rgm.build(define)


def timed_model(folder, group_by="user", elapsed=False, **keys):
    lines = [",".join(map(str, row)) for row in [VISITS[0], *map(dict.values, VISITS)]]
    (folder / "visits.csv").write_text("\n".join(lines))

    def define():
        format = L.Format("csv", group_by=group_by, order_by="day", **keys)
        data = L.read_data(format, [L.Field("item"), L.Field("day", "time", elapsed=elapsed)], train="visits.csv")
        steps = L.fc_layer([L.embedding_layer(data.layer("item"), 4), data.layer("day")], 4)
        return L.last_seq(L.simple_gru(steps, 4), name="state")

    return rgm.build(define)


@pytest.mark.parametrize(("marks", "split"), [("start", "words"), ("both", ["sentences", "words"])])
def test_a_stream_has_the_marks_of_the_whole(folder, marks, split):
    model = marked_model(folder, marks, split)
    stream, feeds = model.stream("state"), [("Tea is hot.", ""), ("Milk is cold.", "Tea is cold."), ("", "Milk.")]
    for _ in range(2):
        for count, texts in enumerate(feeds, 1):
            got = stream.feed([{"note": text} for text in texts])
            wanted = model.predict([{"note": " ".join(past)} for past in zip(*feeds[:count], strict=True)], "state")
            np.testing.assert_allclose(states(got), states(wanted), atol=1e-6)
        stream.reset()


@pytest.mark.parametrize("marks", ["end", "both"])
def test_an_end_mark_is_refused(folder, marks):
    with pytest.raises(rgm.ConfigError, match=r"'note'.* ends each sample with a mark"):
        marked_model(folder, marks).stream("state").feed([{"note": "Tea"}])


@pytest.mark.parametrize("group_by", ["user", ["user", "visit"]])
@pytest.mark.parametrize("elapsed", [False, True])
def test_a_duration_reaches_into_the_calls_before(folder, group_by, elapsed):
    model = timed_model(folder, group_by, elapsed)
    stream = model.stream("state")
    for start, stop in ((0, 3), (3, 7), (7, 9), (9, 11)):
        got, wanted = stream.feed(VISITS[start:stop]), model.predict(VISITS[:stop], "state")
        assert [each["id"] for each in got] == ["ann", "bob"]
        np.testing.assert_allclose(states(got), states(wanted), atol=1e-6)


def test_rows_that_do_not_go_on_are_refused_and_forgotten(folder):
    model = timed_model(folder)
    stream = model.stream("state")
    stream.feed(VISITS[:7])
    with pytest.raises(rgm.DataError, match=r"follows the samples .*bob.*, not .*cy"):
        stream.feed([VISITS[7], VISITS[8] | {"user": "cy"}])
    with pytest.raises(rgm.DataError, match="field 'day' is earlier than in a step that was fed before"):
        stream.feed([VISITS[9], VISITS[4]])
    np.testing.assert_allclose(states(stream.feed(VISITS[7:])), states(model.predict(VISITS, "state")), atol=1e-6)


def test_windows_of_time_are_refused(folder):
    with pytest.raises(rgm.ConfigError, match="data with a window cannot stream"):
        timed_model(folder, window="2d").stream("state").feed(VISITS)
