"""Streams by id equal the prediction from each whole history, however the events are fed, or are refused."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rgm
from rgm import layers as L
from rgm.inference.live import advancing, streams

START = pd.Timestamp("2024-03-01")


def purchases(seed=0, customers=24):
    """Lines of orders in time order. Orders of a customer may share a time, and lines may be equal."""
    random, rows = np.random.default_rng(seed), []
    for customer in range(customers):
        hours, age = 0, int(random.integers(18, 80))
        for order in range(random.integers(1, 9)):
            hours += int(random.choice([0, 1, 5, 60]))
            rows += [
                {
                    "customer_id": f"c{customer}",
                    "order_id": 1000 + 10 * customer + order,
                    "time": str(START + pd.Timedelta(hours=hours)),
                    "product_id": f"p{random.integers(4 if random.random() < 0.3 else 90)}",
                    "price": round(float(random.lognormal()), 2),
                    "age": age,
                    "spend": 1.5 * age + customer,
                }
                for _ in range(random.integers(1, 6))
            ]
    return pd.DataFrame(rows).sort_values("time", kind="stable", ignore_index=True)


def scrambled(model):
    """A model in which every weight matters, as those of the repeat term do not when they start."""
    random = np.random.default_rng(0)
    for name, values in model.parameters.items():
        model.parameters[name] = random.standard_normal(values.shape) * min(len(values) ** -0.5, 0.5)
    return model


def drafted(table, label, **options):
    related = {key: options[key] for key in ("events", "join") if key in options}
    draft = rgm.init(table, label, output="model.toml", **options)
    return scrambled(rgm.from_config(draft, train_data=table, threads=1, **related)), Path("model.toml").read_text()


def next_basket():
    table = purchases().drop(columns="spend")
    model, config = drafted(table, "product_id", next_step=True)
    assert all(key in config for key in ('history = "', 'kind = "time"', 'per = "sample"', 'per = "order_id"'))
    return model, purchases(1), None


def total_with_lookup():
    products = pd.DataFrame({"product_id": [f"p{n}" for n in range(90)], "aisle": ["tea", "jam", "oil"] * 30})
    model, config = drafted(purchases(), "spend", join=products.to_dict("records"))
    assert all(key in config for key in ("elapsed = true", 'type = "summary"', "inputs.aisle"))
    return model, purchases(1), None


def windows_beside_samples():
    random, count = np.random.default_rng(0), 1500
    stays = pd.DataFrame({"stay_id": range(30), "age": random.integers(18, 90, 30), "died": [0, 1] * 15})
    kinds = random.integers(0, 3, count)
    measured = {"parameter": np.array(["pH", "urea", "pulse"])[kinds], "value": random.normal(7, 0.2, count) * 4**kinds}
    events = pd.DataFrame({"stay_id": random.integers(0, 30, count), "minute": np.arange(count) // 9, **measured})
    model, config = drafted(stays, "died", events=events, overrides={"data.window": 20})
    assert all(key in config for key in ("window = 20", "scale_by", 'by = "parameter"'))
    return model, events[events.stay_id > 2][::4], stays


def answers_with_history():
    random, count = np.random.default_rng(0), 300
    table = pd.DataFrame({"user_id": random.integers(0, 20, count), "skill": random.choice(list("abcde"), count)})
    table = table.assign(position=table.groupby("user_id").cumcount(), correct=random.integers(0, 2, count))
    model, config = drafted(table, "correct", history=True, cell="mamba2")
    assert 'type = "history"' in config
    return model, table, None


def numbers(value):
    """All the floats in some records, whatever the order of their keys."""
    if isinstance(value, dict):
        return numbers([value[key] for key in sorted(value)])
    return [n for each in value for n in numbers(each)] if isinstance(value, list) else [value] * (type(value) is float)


def assert_same(got, wanted):
    assert [each["id"] for each in got] == [each["id"] for each in wanted]
    assert numbers(wanted) or not wanted
    np.testing.assert_allclose(numbers(got), numbers(wanted), rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("task", [next_basket, total_with_lookup, windows_beside_samples, answers_with_history])
def test_any_interleaving_equals_the_whole_histories(folder, task, monkeypatch):
    model, events, samples = task()
    monkeypatch.setattr(streams, "LARGE_BATCH", 13)
    monkeypatch.setattr(advancing, "MOST_STEPS", 3)
    column = model.job.encoding.format.id_column

    def given(rows):
        return {"data": rows} if samples is None else {"data": samples.to_dict("records"), "events": rows}

    for seed in range(2):
        random, live = np.random.default_rng(seed), model.live(top=200)
        # Each id goes at its own pace, and a feed may end in the middle of a basket or a window.
        turns = events.groupby(column)[column].transform(lambda ids: np.sort(random.integers(0, 6, len(ids))))  # noqa: B023
        seen = events[:0]
        for turn in range(6):
            rows = events[turns == turn]
            rows = rows.iloc[np.argsort(pd.factorize(rows[column])[0] % 3, kind="stable")]
            rows.to_csv("night.csv", index=False)
            previewed = live.preview(**given(rows.to_dict("records")))
            got = live.feed(**given({1: rows, 4: "night.csv"}.get(turn, rows.to_dict("records"))))
            seen = pd.concat([seen, rows])
            wanted = {
                str(each["id"]): each for each in model.predict(**given(seen.to_dict("records")), last=True, top=200)
            }
            assert numbers(previewed) == numbers(got)
            assert {str(each["id"]) for each in got} >= set(map(str, rows[column]))
            assert_same(got, [wanted[str(each["id"])] | {"id": each["id"]} for each in got])
            assert_same(live.predict(each["id"] for each in wanted.values()), list(wanted.values()))
            if random.random() < 0.4:
                gone = random.choice(seen[column].unique(), 3, replace=False)
                assert live.forget(gone) == 3 and gone[0] not in live
                seen = seen[~seen[column].isin(gone)]
            if random.random() < 0.6:
                live.save("live.state")
                live = model.live(top=200, state="live.state")


def built(fields, format, table, network):
    def define():
        return network(L.read_data(format, fields, train=table))

    return scrambled(rgm.build(define, threads=1))


def baskets(two_way=False):
    """A small model over orders, whose steps read the age and whose head alone reads the spend."""
    fields = [L.Field("product_id", "categories", per="order_id"), L.Field("time", "time", per="order_id")]
    fields += [L.Field(name, "numbers", per="sample") for name in ("age", "spend")]

    def network(data):
        steps = L.fields_layer([data.layer(name) for name in ("product_id", "time", "age")], 4)
        states = L.gru(steps, 4, bidirectional=two_way, name="orders")
        return L.fc_layer([L.last_seq(states), data.layer("spend")], 2, name="score")

    format = L.Format("csv", group_by=["customer_id", "order_id"], order_by="time")
    return built(fields, format, purchases(), network)


def line(order, hour, product="p1", customer="ann", **others):
    row = {"customer_id": customer, "order_id": order, "time": f"2024-03-01 {hour:02}:00", "product_id": product}
    return row | {"age": 40, "spend": 70} | others


def saved(live):
    live.save("now.state")
    return Path("now.state").read_bytes()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line(3, 8), r"row 2: by 'time', this event is older than the last of the id 'ann', so nothing was fed"),
        (line(1, 11), r"row 2: this event is in a 'order_id' that the id 'ann' has left for a later one"),
        (line(3, 11, age=41), r"the id 'ann': field 'age' has changed, and the earlier steps have read its old value"),
        (line("", 11), r"row 2: column 'order_id': the id is blank"),
        (line(3, 11, time="soon"), r"row 2: .*'soon'"),
    ],
)
def test_a_refused_feed_changes_nothing(folder, monkeypatch, bad, message):
    monkeypatch.setattr(streams, "LARGE_BATCH", 1)  # so that bob's batch has run by then
    live = baskets().live()
    live.feed([line(1, 9), line(2, 10), line(5, 9, customer="bob")])
    before = saved(live)
    with pytest.raises(rgm.DataError, match=message):
        live.feed([line(6, 12, customer="bob"), bad, line(7, 12, customer="cy")])
    assert saved(live) == before and live.ids() == ["ann", "bob"]


def test_a_feed_whose_predictions_cannot_be_written_changes_nothing(folder):
    live = baskets().live()
    with pytest.raises(OSError):
        live.feed_to_file([line(1, 9)], "nowhere/scores.csv")
    assert not len(live)


def test_an_attribute_that_only_the_head_reads_may_change_or_be_blank(folder):
    model = baskets()
    live = model.live()
    live.feed([line(1, 9)])
    live.feed([line(2, 10, spend=90)])
    got = live.feed([line(3, 11, spend=None, age=None)])
    assert_same(got, model.predict([line(order, 8 + order, spend=90) for order in (1, 2, 3)]))


def test_skipping_serves_exports_that_overlap(folder, caplog):
    model, rows = baskets(), [line(order, 8 + order, f"p{order}") for order in range(5)]
    live = model.live(late="skip")
    live.feed(rows[:3])
    assert_same(live.feed(rows[1:]), model.predict(rows))
    assert "row 1: by 'time', this event is no later than the last of the id 'ann'" in caplog.text
    assert "Such events are skipped: 2 of 4." in caplog.text


@pytest.mark.parametrize("order_by", ["time", ()])
def test_a_table_that_comes_again_is_not_counted_twice(folder, caplog, order_by):
    def network(data):
        return L.pooling_layer(L.embedding_layer(data.layer("product_id"), 3), pooling_type=L.SumPooling())

    model = built(
        [L.Field("product_id")], L.Format("csv", group_by="customer_id", order_by=order_by), purchases(), network
    )
    nights = [pd.DataFrame([line(0, hour, f"p{hour % 4}", who) for who in ("ann", "bob")]) for hour in (9, 10)]
    live, wanted = model.live(), model.predict(pd.concat(nights))
    for night in (*nights, *nights[::-1]):
        night.to_csv("night.csv", index=False)
        got = live.feed("night.csv")
        live.save("live.state")
        live = model.live(state="live.state")
    assert_same(got, wanted)
    assert caplog.text.count("This table was fed before, so its events are not counted again: 2.") == 2
    live.forget(["bob"])
    for night in (nights[0], *nights, nights[1]):  # they bring bob back, once
        got = live.feed(night)
    assert_same(got, wanted)


def test_events_of_a_live_id_need_its_row_among_the_samples(folder, caplog):
    model, events, stays = windows_beside_samples()
    live = model.live()
    with caplog.at_level(logging.WARNING):
        live.feed(stays[:20], events=events[:100])
    assert "Ids that have events but no row among the samples" in caplog.text and len(live) == 20
    with pytest.raises(rgm.DataError, match=r"the live id '\d+' has events, but no row in the table of samples"):
        live.feed(stays[:10], events=events[100:])
    with pytest.raises(rgm.DataError, match=r"row 3: the id 0 has a second row in the table of samples"):
        live.feed(stays.iloc[[0, 1, 0]], events=events[-1:].assign(stay_id=0))


def test_records_with_all_columns_need_none_of_the_training_tables(folder):
    model, events, stays = windows_beside_samples()
    rows, live = events[:9].merge(stays).to_dict("records"), model.live()
    for row in rows:
        live.feed([row])
    wanted = model.predict(rows)
    assert_same(live.predict(each["id"] for each in wanted), wanted)
    assert_same(live.feed(stays[stays.stay_id == rows[0]["stay_id"]], events=[]), wanted[:1])


@pytest.mark.parametrize(("marks", "split", "parts"), [("start", "words", 1), (None, ["sentences", "words"], 2)])
def test_records_of_text_go_on_from_their_ids(folder, marks, split, parts):
    def network(data):
        return L.gru(L.embedding_layer(data.layer("note"), 4), 4, name="state")

    notes = [
        ("a", ""),
        ("b", "Tea is hot."),
        ("a", "Milk is cold. Tea."),
        ("b", ""),
        ("a", "Tea is cold."),
        ("c", "Is."),
    ]
    records = [{"id": id, "note": note} for id, note in notes]
    model = built([L.Field("note", split=split, marks=marks)], "jsonl", records, network)
    live = model.live()
    for start, stop in ((0, 2), (2, 5), (5, 6)):
        live.feed(records[start:stop])
        whole = [{"id": id, "note": " ".join(note for own, note in notes[:stop] if own == id)} for id in live.ids()]
        assert_same(live.predict(live.ids()), model.predict(whole, last=True))
        assert model.job.graph.inputs["note"].depth == parts


def test_a_model_without_readers_boots_once_and_keeps_its_last_inner_step(folder):
    def network():
        start = L.fc_layer(L.data_layer("kind", 3), 2)

        def step(sets):
            before = L.memory("total", 2, boot_layer=start)
            rows = L.addto_layer([L.fc_layer(sets, 2), L.expand_layer(before, sets)])
            L.addto_layer([L.pooling_layer(rows, pooling_type=L.SumPooling()), before], L.TanhActivation(), "total")
            return rows

        return L.recurrent_group(step, L.SubsequenceInput(L.data_layer("sets", 5)))

    inputs = {"kind": rgm.InputType("binary", 3), "sets": rgm.InputType("binary", 5, 2)}
    model = scrambled(rgm.build(network, inputs, threads=1))
    live, past = model.live(), []
    for kind, steps in (([0], []), ([1], [[[0, 1], [2]]]), ([1], [[[3]], []]), ([1], [[]]), ([1], [[[], [4]]])):
        past += steps
        got = live.feed([{"id": 7, "kind": kind, "sets": steps}])
        wanted = model.predict([{"id": 7, "kind": kind, "sets": past}], last=True)
        assert_same(got, wanted) if past else np.testing.assert_equal(got, wanted)
    with pytest.raises(rgm.DataError, match="field 'kind' has changed"):
        live.feed([{"id": "7", "kind": [2], "sets": []}])
    with pytest.raises(rgm.DataError, match="there is no 'id'"):
        live.feed([{"kind": [2], "sets": []}])


def test_what_cannot_stream_is_refused_by_name(folder):
    with pytest.raises(rgm.ConfigError, match=r"layer 'orders.*' looks ahead"):
        baskets(two_way=True).live()
    model, _, _ = next_basket()
    with pytest.raises(rgm.ConfigError, match=r"field 'next_product_id'.* a stream reads no labels"):
        model.live("next_product_id")
    with pytest.raises(rgm.ConfigError, match="data with a cutoff cannot stream"):
        rgm.load(Path(__file__).parents[1] / "checkpoint/format2/run").live()


def test_mistaken_calls_are_explained(folder):
    model = baskets()
    live = model.live()
    assert live.feed([]) == [] and live.predict([]) == [] and live.forget(["ann"]) == 0
    for call, message in (
        (lambda: live.predict(["ann"]), "there is no stream with the id 'ann'"),
        (lambda: live.forget("ann"), "expected a list of ids"),
        (lambda: live.feed(line(1, 9)), r"For one record, pass \[record\]"),
        (lambda: model.live(late="drop"), "no way 'drop' to treat late events"),
        (lambda: model.live(state="none.state"), "there is no state file none.state"),
    ):
        with pytest.raises(rgm.RgmError, match=message):
            call()
    scrambled(model)  # which assigns the same weights
    assert live.feed_table(pd.DataFrame([line(1, 9)]))["customer_id"].tolist() == ["ann"]
    model.parameters["_score.wbias"] = [1, 2]
    with pytest.raises(rgm.ConfigError, match="weights have changed since these streams began"):
        live.feed([line(2, 10)])


def test_a_table_whose_rows_come_in_another_order_is_not_counted_again(caplog):
    live = baskets().live()
    night = pd.DataFrame([line(0, 9, product, who) for who in ("ann", "bob") for product in ("p1", "p2", "p3")])
    wanted = live.feed(night)
    assert_same(live.feed(night[::-1])[::-1], wanted)
    assert "was fed before" in caplog.text
    caplog.clear()
    live.feed(night.assign(product_id=["p1", "p1", "p3", "p2", "p2", "p3"]))  # the same words, for other ids
    assert "was fed before" not in caplog.text


def test_the_nightly_job(cli):
    model, table = baskets(), purchases(1)
    model.save("model")
    for name, rows in (("monday", table[:-60]), ("tuesday", table[-60:]), ("both", table[-90:])):
        rows.to_csv(f"{name}.csv", index=False)

    def night(*flags, **options):
        return cli("predict", "--init_model_path=model", "--state=live.state", *flags, **options)

    assert "Started live.state. Ids: 24, of which new: 24." in night("--input=monday.csv").stderr
    first, again = night(input=Path("tuesday.csv").read_text()), night("--input=tuesday.csv")
    assert first.stdout == again.stdout and "was fed before" in again.stderr
    got, wanted = list(map(json.loads, again.stdout.splitlines())), {each["id"]: each for each in model.predict(table)}
    assert_same(got, [wanted[each["id"]] for each in got])
    before = Path("live.state").read_bytes()
    assert "both.csv, line " in night("--input=both.csv", fails=True).stderr
    assert "cannot be combined with --state" in night("--input=both.csv", "--batch_size=2", fails=True).stderr
    assert "is given twice" in night("--input=tuesday.csv", "--input=./tuesday.csv", fails=True).stderr
    assert "a folder that exists" in night("--state=typo/live.state", fails=True).stderr
    assert "--late needs --state" in cli("predict", "--init_model_path=model", "--late=skip", fails=True).stderr
    assert Path("live.state").read_bytes() == before
    assert "are skipped" in night("--input=both.csv", "--late=skip", "--output=scores.csv").stderr
    assert list(pd.read_csv("scores.csv")) == ["customer_id", "score"]
    assert "Forgot 1 of the 2 ids" in night("--forget=c3", "--forget=nobody").stderr
    assert "c3" not in model.live(state="live.state")
