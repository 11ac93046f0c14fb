"""Explanations add up, find a planted cause, and name it in the user's terms."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from networks import dense, ids

import rgm
from rgm import layers as L
from rgm.explanation.integration import integrate


def shop(seed, count=300):
    """A customer complains exactly if one of its lines is a kettle, and `spent` is the total of its prices."""
    rng, customers, lines = random.Random(seed), [], []
    for number in range(count):
        own = [
            {"customer": f"c{number}", "order_id": 100 * number + order, "date": f"2024-03-1{order}"}
            | {"product": rng.choice(["tea", "jam", "milk", "=bread"]), "price": rng.randrange(1, 40) / 4}
            for order in range(rng.randint(2, 5))
            for _ in range(3)
        ]
        if number % 2:
            rng.choice(own)["product"] = "kettle"
        labels = {"complains": "yes" if number % 2 else "no", "spent": sum(line["price"] for line in own)}
        customers.append({"customer": f"c{number}", "age": rng.uniform(20, 80)} | labels)
        lines += own
    rng.shuffle(lines)
    return pd.DataFrame(customers), pd.DataFrame(lines)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    customers, lines = shop(0)
    config = tmp_path_factory.mktemp("shop") / "shop.toml"
    draft = rgm.init(customers, ["complains", "spent"], events=lines, output=config)
    trained = rgm.from_config(draft, train_data=customers, events=lines, threads=1)
    trained.fit(num_passes=15)
    return trained


@pytest.mark.slow
def test_a_planted_cause_ranks_first_under_its_own_row_and_date(model):
    (customers, lines), found = shop(1, 80), []
    for customer in customers.customer[1::2]:
        table = model.explain(customers, customer, events=lines).to_frame()
        strongest = table.loc[table.attribution.idxmax()]
        line = lines.iloc[int(strongest["row"])]
        assert (line.customer, line.order_id, line.date) == (customer, strongest.order_id, strongest.date)
        found.append(line["product"] == "kettle" and "product kettle" in strongest.value)
    assert np.mean(found) >= 0.95


@pytest.mark.parametrize(("target", "label"), [("complains", None), ("complains", "no"), ("spent", None)])
def test_every_view_adds_up_to_the_change_of_the_prediction(model, target, label):
    customers, lines = shop(2, 6)
    for record in model.predict(customers, events=lines):
        explanation = model.explain(customers, record["id"], target=target, label=label, events=lines)
        wanted = record["spent"] if target == "spent" else record["complains_probabilities"][label or "yes"]
        assert explanation.prediction == pytest.approx(wanted, rel=1e-4, abs=1e-6)
        for by in ("field", "group", "event", "value"):
            total = sum(row["attribution"] for row in explanation.rows(by))
            assert total == pytest.approx(wanted - explanation.baseline, rel=0.02, abs=1e-5)


def test_the_fields_that_matter_over_a_data_set(model):
    customers, lines = shop(3, 40)
    assert next(iter(model.explain_fields(customers, events=lines, max_samples=7))) == "product"
    sizes = model.explain_fields(customers, events=lines, target="spent", max_samples=7)
    assert set(sizes) == {"age", "date", "product", "price"} and sizes["price"] > 3 * sizes["age"]


@pytest.mark.parametrize(("max_samples", "chosen"), [(1, [1]), (3, [1, 3, 5]), (4, [1, 2, 4, 6]), (9, range(1, 8))])
def test_the_fields_are_judged_on_samples_from_all_parts_of_the_data(max_samples, chosen):
    model = rgm.build(lambda: L.fc_layer(L.data_layer("x", 1), 1, L.LinearActivation(), "map"), {"x": dense(1, 0)})
    model.parameters["_map.w0"] = np.ones((1, 1))
    sizes = model.explain_fields({"x": [[value] for value in range(1, 8)]}, max_samples=max_samples)
    assert sizes == pytest.approx({"x": np.mean(chosen)})


def test_the_first_gap_in_time_stays_in_the_baseline(folder):
    Path("gaps.toml").write_text(
        """
        data = { format = "csv", group_by = "user", order_by = "at" }
        inputs = { at = { kind = "time" }, page = { optional = true } }
        layers.steps = { type = "fc", input = ["at", { type = "embedding", input = "page", size = 2 }], size = 4 }
        layers.total = { type = "pooling", input = "steps", pooling_type = "sum" }
        targets.spent = { kind = "numbers", per = "sample", input = "total" }
        """
    )
    visits = pd.DataFrame(
        {"user": [1, 1, 1, 2], "at": [5, 7, 40, 3], "page": ["a", "", "b", "a"], "spent": [1, 1, 1, 4]}
    )
    rows = rgm.from_config("gaps.toml", train_data=visits).explain(visits, 1).rows("value")
    assert [row["attribution"] != 0 for row in rows if row["field"] == "at"] == [False, True, True]
    assert [row["value"] for row in rows if row["field"] == "page"] == ["a", "blank", "b"]


def test_a_linear_model_gives_each_term():
    def define():
        words = L.embedding_layer(L.data_layer("word", 4), 1, name="table")
        scaled = L.fc_layer(L.data_layer("x", 2), 1, L.LinearActivation(), "map")
        return L.pooling_layer(L.recurrent_group(lambda a, b: a + b, [words, scaled]), L.SumPooling(), name="total")

    model = rgm.build(define, {"word": ids(4, 1), "x": dense(2, 1)})
    explanation, weights = model.explain({"word": [[3, 1]], "x": [[[1, 2], [0, -1]]]}), model.parameters
    found = {(row["field"], *row["position"]): row["attribution"] for row in explanation.rows("value")}
    terms = {"word": weights["_table.w0"][[3, 1], 0], "x": [[1, 2], [0, -1]] @ weights["_map.w0"][:, 0]}
    assert found == pytest.approx({(name, at): each[at] for name, each in terms.items() for at in range(2)}, rel=1e-5)


def test_statistics_by_id_credit_the_values_that_they_select_and_the_ids_that_they_count():
    def define():
        summary = L.summary_layer(L.data_layer("x", 1), L.data_layer("by", 2), ["count", "mean", "max", "last"])
        return L.fc_layer(summary, 1, L.LinearActivation(), "map")

    model = rgm.build(define, {"x": dense(1, 1), "by": ids(2, 1)})
    model.parameters["_map.w0"] = np.repeat([[1], [10], [100], [1000]], 2, axis=0)
    rows = model.explain({"x": [[[4], [-3], [2]]], "by": [[0, 1, 0]]}).rows("value")
    found = {name: [row["attribution"] for row in rows if row["field"] == name] for name in ("x", "by")}
    assert found["by"] == pytest.approx([1, 1, 1])
    assert found["x"] == pytest.approx([4 * (5 + 100), -3 * (10 + 100 + 1000), 2 * (5 + 1000)])


def test_ids_keep_their_gates_inside_groups_and_under_a_norm():
    def define():
        def read(sentence):
            return L.last_seq(L.gru(L.layer_norm(L.embedding_layer(sentence, 8)), 4))

        return L.fc_layer(L.gru(L.recurrent_group(read, L.data_layer("word", 9)), 4), 3, L.SoftmaxActivation())

    model, batch = rgm.build(define, {"word": ids(9, 2)}), {"word": [[[1, 2, 3], [], [4]]]}
    explanation = model.explain(batch, label=2)
    assert [row["position"] for row in explanation.rows()] == [[0, 0], [0, 1], [0, 2], [2, 0]]
    assert explanation.baseline == pytest.approx(1 / 3)
    assert sum(row["attribution"] for row in explanation.rows()) == pytest.approx(
        explanation.prediction - 1 / 3, rel=0.02
    )


def test_a_steep_stretch_of_the_path_is_found():
    def probe(points):
        return np.tanh(5000 * points), 5000 * (1 - np.tanh(5000 * points)[:, None] ** 2) * [0.25, 0.75]

    np.testing.assert_allclose(integrate(probe, lambda outputs: 2 * outputs).parts, [0.5, 1.5], rtol=0.01)


def test_words_are_shown_as_the_file_spells_them(folder):
    Path("moods.csv").write_text(
        "text,label\n" + "".join(f"day {n} was {m},{m}\n" for n in range(30) for m in ("fine", "bad"))
    )
    model = rgm.from_config(rgm.init("moods.csv"))
    model.fit(num_passes=5)
    Path("new.csv").write_text("text\nthe Day was fine\n")
    rows = model.explain("new.csv", label="fine").rows()
    assert [row["value"] for row in rows] == ["the", "Day", "was", "fine"]
    assert max(rows, key=lambda row: row["attribution"])["value"] == "fine"
    assert [row["value"] for row in model.explain(["was bad"]).rows()] == ["was", "bad"]


def test_an_id_and_a_label_are_found_however_their_accents_are_written(folder):
    rows = [f"Zoe\u0301{n}{m[0]},day {n} was {m},{m}\n" for n in range(30) for m in ("g\xe9nial", "bad")]
    Path("moods.csv").write_text("id,text,label\n" + "".join(rows), "utf-8")
    model = rgm.from_config(rgm.init("moods.csv"))
    wanted = model.explain("moods.csv", "Zoe\u03017g", label="g\xe9nial").rows()
    assert model.explain("moods.csv", "Zo\xe97g", label="ge\u0301nial").rows() == wanted


def test_what_no_gate_can_fade_is_named(caplog):
    def define():
        item = L.data_layer("item", 9)
        return L.item_softmax(L.embedding_layer(item, 4), 9, history=item, name="next")

    rgm.build(define, {"item": ids(9, 1)}).explain({"item": [[1, 2]]})
    assert "layer 'next' makes of the ids in 'item' is not explained" in caplog.text


def test_the_command_prints_writes_and_draws(model, cli):
    customers, lines = shop(4, 4)
    lines.loc[lines["product"] != "kettle", "product"] = "=bread"
    model.save("model")
    customers.to_csv("customers.csv", index=False)
    lines.to_csv("lines.csv", index=False)
    flags = "explain", "--init_model_path=model", "--input=customers.csv", "--events=lines.csv"
    printed = cli(*flags, "--id=c1", "--output=why.png").stdout
    assert "Sample c1: the probability that complains is yes is" in printed and "kettle" in printed
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")
    cli(*flags, "--id=c1", "--output=why.csv", "--by=value")
    assert "'=bread" in set(pd.read_csv("why.csv").value)
    assert cli(*flags).stdout.splitlines()[1].endswith("product")
    for wrong, message in {
        "--id=c9": "no sample with the id 'c9'",
        "--top=3": "--top is for one sample",
        "--label=maybe": "no label 'maybe'",
        "--target=spend": "no output 'spend'. Did you mean 'spent'",
    }.items():
        assert message in cli(*flags, wrong, fails=True).output
    with pytest.raises(rgm.DataError, match="several samples, so say which"):
        model.explain(customers, events=lines)
