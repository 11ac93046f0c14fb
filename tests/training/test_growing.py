"""Continued training: `grow` adds what is new and keeps all that was learnt, and without it the unknown is reported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rgm
from rgm import layers as L


def month(products, aisles, outcomes, seed=0):
    """Baskets of 40 customers. A later month has more of each kind of thing."""
    random, rows = np.random.default_rng(seed), []
    for customer in range(40):
        for order in range(4):
            for product in random.integers(0, products, 3):
                row = {"customer_id": f"c{customer}", "order_id": 1000 + 10 * customer + order, "day": order + 1}
                row |= {"product_id": f"p{product}", "aisle": ["tea", "jam", "oil", "fig", "rye"][product % aisles]}
                rows.append(
                    row | {"price": random.lognormal(), "outcome": ["stays", "goes", "rests"][customer % outcomes]}
                )
    return pd.DataFrame(rows)


def clicks(products, aisles, outcomes, seed=0):
    table = month(products, aisles, outcomes, seed).drop(columns=["order_id", "price"])
    return table.assign(day=table.groupby("customer_id").cumcount(), outcome=np.roll(table.outcome, 5)[::-1])


def trained(config, **options):
    """Random weights show a misplaced one better than a little training does."""
    model, random = rgm.from_config(config, threads=1, **options), np.random.default_rng(0)
    for name, values in model.parameters.items():
        model.parameters[name] = random.standard_normal(values.shape) * min(len(values) ** -0.5, 0.5)
    model.save("old")
    return model


def rows_of(model, table):
    fields = model.encode(table.to_dict("records"))
    (value,) = model.machine.forward(fields).values.values()
    return value.array


TASKS = {
    "next basket": (month, "product_id", {"next_step": True, "drop": "outcome"}, ()),
    "sampled": (month, "product_id", {"next_step": True, "drop": "outcome"}, ["targets.next_product_id.sampled=9"]),
    "summaries": (month, "outcome", {}, ()),
    "history": (clicks, "outcome", {"history": True}, ()),
}


@pytest.mark.parametrize("task", TASKS)
def test_growing_keeps_ids_and_the_ranking_of_old_items(folder, task):
    make, label, options, overrides = TASKS[task]
    before, later = make(60, 3, 2), make(75, 5, 3, seed=1)
    before.to_csv("before.csv", index=False)
    config = rgm.init("before.csv", label, output="model.toml", order_by="day", held_out=0, **options)
    old = trained(config, overrides=overrides)
    alone = rgm.load("old", train_data=later, grow=True, threads=1)
    stated = rgm.from_config(config, overrides=overrides, init_model_path="old", train_data=later, grow=True, threads=1)
    was = rows_of(old, before)
    for new in (alone, stated):
        for name, field in old.job.encoding.fields.items():
            if names := old.job.encoding.names(name):
                grown = new.job.encoding.names(name)
                assert grown[: len(names)] == names and len(grown) > len(names)
                assert set(grown) - {"<unk>"} == {*before[field.columns[0]], *later[field.columns[0]]}
        now = rows_of(new, before)[:, : was.shape[1]]
        np.testing.assert_allclose(now / now.sum(axis=1, keepdims=True), was, rtol=2e-5)
        np.testing.assert_array_equal(np.argsort(-now)[:, :10], np.argsort(-was)[:, :10])
    for name, values in old.parameters.items():
        assert np.isin(values, alone.parameters[name]).all()
    assert all(check.passed for check in alone.check_gradients())
    alone.save("new")
    np.testing.assert_array_equal(rows_of(rgm.load("new", threads=1), later), rows_of(alone, later))


def tagged(words, tags):
    sentences = [[(start + step) % words for step in range(4)] for start in range(2 * words)]
    return [{"word": [f"w{n}" for n in each], "tag": [f"t{n % tags}" for n in each]} for each in sentences]


def saved_tagger(head, **keys):
    def define():
        data = L.read_data("jsonl", [L.Field("word", **keys), L.Field("tag", target=True)], train=tagged(4, 2))
        L.settings(batch_size=4, learning_rate=0.05, learning_method=L.AdamOptimizer())
        return head(L.embedding_layer(data.layer("word"), 8, param_attr=L.ParamAttr("table")), data.layer("tag"))

    model = rgm.build(define, threads=1)
    model.fit(num_passes=10)
    model.save("old")
    return model


def softmax(words, tag):
    return L.classification_cost(L.fc_layer(words, tag.size, L.SoftmaxActivation()), tag)


def crf(words, tag):
    scores, shared = L.fc_layer(words, tag.size, L.LinearActivation()), L.ParamAttr("moves")
    return L.crf_layer(scores, tag, param_attr=shared), L.crf_decoding_layer(scores, tag.size, param_attr=shared)


@pytest.mark.parametrize("head", [softmax, crf])
def test_new_words_start_as_the_unknown_one_and_are_learnt(folder, head):
    old, later = saved_tagger(head), tagged(8, 4)
    new = rgm.load("old", train_data=later, grow=True, threads=1)
    np.testing.assert_array_equal(new.parameters["table"], old.parameters["table"][[0, 1, 2, 3, 4, 0, 0, 0, 0]])

    def tags(model):
        return [next(value for key, value in each.items() if key != "id") for each in model.predict(later)]

    assert tags(new) == tags(old)
    new.fit(num_passes=30)
    assert tags(new) == [each["tag"] for each in later]


def test_only_what_a_new_vocabulary_would_hold_is_added(folder, caplog):
    saved_tagger(softmax, min_count=3)
    later = [*tagged(5, 2), {"word": ["rare", "w0"], "tag": ["t0", "t1"]}]
    with caplog.at_level("INFO", "rgm"):
        names = rgm.load("old", train_data=later, grow=True).job.encoding.names("word")
    assert names[5:] == ("w4",) and "(1 of 42). They are too rare to add." in caplog.text


def test_new_labels_get_class_weights_and_known_spellings_stay(folder):
    def define():
        fields = [L.Field("size"), L.Field("label", target=True, class_weights="balanced")]
        data = L.read_data("jsonl", fields, train=[{"size": n, "label": "ab"[n > 0]} for n in range(4)])
        return softmax(L.embedding_layer(data.layer("size"), 2), data.layer("label"))

    rgm.build(define).save("old")
    later = [{"size": f"{n}.0", "label": "abbbbc"[n]} for n in range(6)]
    encoding = rgm.load("old", train_data=later, grow=True).job.encoding
    assert encoding.names("size") == ("<unk>", "0", "1", "2", "3", "4.0", "5.0")
    assert encoding.encoder("label").fit.class_weights == pytest.approx((2, 2 / 3, 2))


def test_what_cannot_grow_is_refused_by_name(folder):
    def normalised(words, tag):
        scores = L.layer_norm(L.fc_layer(words, tag.size), name="even")
        return L.classification_cost(L.addto_layer(scores, L.SoftmaxActivation()), tag)

    saved_tagger(normalised).quantized().save("small")
    assert len(rgm.load("old", train_data=tagged(6, 2), grow=True).parameters["table"]) == 7
    for path, data, message in (
        ("old", tagged(6, 3), "layer 'even' cannot grow"),
        ("small", tagged(6, 2), "parameter 'table' is quantised, so it cannot grow"),
        ("old", None, "name that with --train_data"),
    ):
        with pytest.raises(rgm.ConfigError, match=message):
            rgm.load(path, train_data=data, grow=True)


def test_the_command_reports_or_grows(cli, caplog):
    clicks(6, 3, 2).to_csv("may.csv", index=False)
    (june := clicks(8, 3, 2)).to_csv("june.csv", index=False)
    cli("init", "may.csv", "--label=product_id", "--next_step", "--output=model.toml")
    assert "unknown" not in cli("train", "--config=model.toml", "--save_dir=may", "--num_passes=1").output
    more = ["train", "--init_model_path=may", "--train_data=june.csv", "--num_passes=1"]
    count = june.product_id.isin(["p6", "p7"]).sum()
    report = f"{count / 480:.1%} of its values are unknown to the model ({count} of 480). --grow would add 2 new ones"
    assert f"Warning: june.csv: field 'product_id_in': {report}" in cli(*more).stderr
    rgm.load("may").fit(june, num_passes=1)
    assert report in caplog.text
    for flags in (["--save_dir=june"], ["--save_dir=stated", "--config=model.toml"]):
        said = cli(*more, "--grow", *flags).stderr
        assert "Field 'product_id_in' grows from 7 to 9 values." in said and "unknown" not in said
    cli(*more[:-1], "--grow", "--save_dir=june", "--resume", "--num_passes=2")
    assert Path("june/pass-00001").is_dir()
    assert '"p7"' in cli("predict", "--init_model_path=june", "--input=june.csv", "--last").stdout
    assert "--init_model_path" in cli("train", "--config=model.toml", "--grow", fails=True).stderr


def test_a_generator_grows(folder):
    def define():
        fields = [L.Field("before", column="word", marks="start")]
        fields += [L.Field("word", target=True, marks="end", vocabulary="before")]
        data = L.read_data("jsonl", fields, train=tagged(4, 2))
        words = L.embedding_layer(data.layer("before"), 3, param_attr=L.ParamAttr("table"))

        def step(word, topic):
            shared = {"param_attr": [L.ParamAttr("own"), L.ParamAttr("topic")], "bias_attr": L.ParamAttr("bias")}
            return L.fc_layer([word, topic], data.size("word"), L.SoftmaxActivation(), **shared)

        topic, drawn = L.StaticInput(L.pooling_layer(words)), L.GeneratedInput(data.size("word"), "table", 3)
        cost = L.classification_cost(L.recurrent_group(step, [words, topic]), data.layer("word"))
        return cost, L.beam_search(step, [drawn, topic], 0, 1, beam_size=1, max_length=4, name="next")

    (old := rgm.build(define)).save("old")
    new = rgm.load("old", train_data=tagged(6, 2), grow=True)
    assert new.parameters["table"].shape == (9, 3)
    assert new.predict(tagged(4, 2)) == old.predict(tagged(4, 2))
