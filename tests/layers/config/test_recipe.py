"""The models that `init` writes: they learn what each kind of event data holds, within a budget and as a stream."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same

import rgm
from rgm.layers.config.drafting import recipe


def baskets(rng):
    """Each customer keeps buying three products of its own, among many."""
    for customer in range(200):
        habits = rng.sample(range(300), 3)
        for basket in range(6):
            for product in {*rng.sample(habits, 2), rng.randrange(300)}:
                yield {"customer_id": customer, "basket": basket, "product_id": product}


def clicks(rng):
    """Each item has one that always follows it."""
    for user in range(300):
        item = rng.randrange(101)
        for position in range(8):
            yield {"user_id": user, "position": position, "item_id": (item := (item * 7 + 3) % 101)}


def answers(rng):
    """A student knows some skills and not others, which only the earlier answers show."""
    for user in range(150):
        knows = [rng.random() < 0.5 for _ in range(3)]
        for position in range(30):
            skill = rng.randrange(3)
            asked = {"item_id": rng.randrange(400), "skill_id": skill, "correct": int(knows[skill])}
            yield {"user_id": user, "position": position} | asked


def measurements(rng):
    """A stay goes badly if its pulse is unusual, either way. Its other parameters say nothing."""
    for stay in range(300):
        pulse = rng.choice([50, 80, 80, 110])
        for minute in range(0, 40, 10):
            for name, usual in {"pulse": pulse, "sodium": 140, "ph": 7, "urine": 900}.items():
                measured = {"parameter": name, "value": round(usual * rng.gauss(1, 0.03), 2)}
                yield {"stay_id": stay, "minute": minute, "died": int(pulse != 80)} | measured


def orders(rng):
    """A household's label is the total of its prices, which have a long tail."""
    for household in range(300):
        lines = [(order, round(rng.lognormvariate(1, 1), 2)) for order in range(rng.randint(2, 5)) for _ in range(3)]
        total = round(sum(price for _, price in lines), 2)
        for order, price in lines:
            ids = {"household_id": household, "order_id": 10 * household + order, "date": f"2024-03-1{order}"}
            yield ids | {"aisle": rng.choice(["tea", "milk", "jam"]), "price": price, "spend": total}


TASKS = {
    baskets: {"label": "product_id", "next_step": True},
    clicks: {"label": "item_id", "next_step": True},
    answers: {"label": "correct", "history": True},
    measurements: {"label": "died"},
    orders: {"label": "spend"},
}


def table(make, seed=0):
    return pd.DataFrame(make(random.Random(seed)))


def drafted(make, **flags):
    table(make).to_csv("train.csv", index=False)
    return rgm.init("train.csv", **TASKS[make], **flags)


def trained(draft, passes=None, **options):
    model = rgm.from_config(draft, threads=1, **options)
    model.fit(**{"num_passes": passes} if passes else {})
    return model


def numbers(found):
    """All the numbers of some records, in an order that ties cannot change."""
    if isinstance(found, dict):
        return numbers([found[key] for key in sorted(found)])
    if isinstance(found, list):
        return [number for each in found for number in numbers(each)]
    return [found] if isinstance(found, float) else []


@pytest.mark.parametrize(
    ("make", "types", "score", "least"),
    [
        (baskets, ["item_softmax", "residual_rnn"], "last_recall@5", 0.6),  # the habits are two thirds of a basket
        (clicks, ["item_softmax", "residual_rnn"], "accuracy", 0.95),
        (answers, ["history", "cross"], "auroc", 0.95),
        (measurements, ["cross", "set", "summary"], "auroc", 0.98),
        (orders, ["fields", "set", "summary"], "r2", 0.95),
    ],
)
def test_the_unedited_config_learns(folder, make, types, score, least):
    draft = drafted(make)
    assert [each for each in types if f'type = "{each}"' not in draft.text] == []
    assert trained(draft).evaluate(table(make, seed=1))[score] >= least


@pytest.mark.parametrize(
    ("make", "cell", "score"),
    [
        (clicks, "lru", "accuracy"),
        (answers, "gated_delta", "auroc"),
        (orders, "decay_gru", "r2"),
        (orders, "slstm", "r2"),
    ],
)
def test_a_cell_takes_the_place_of_the_gru(folder, make, cell, score):
    draft = drafted(make, cell=cell)
    assert f'"{cell}"' in draft.text and "gru2" not in draft.text
    assert trained(draft).evaluate(table(make, seed=1))[score] >= 0.95


@pytest.mark.slow
def test_many_rare_tags_are_learnt_from_the_words_that_name_them(folder):
    rng, tags = random.Random(0), [f"topic{number}" for number in range(200)]

    def line():
        chosen = rng.sample(tags, 2)
        words = rng.sample([*chosen, *rng.choices(["so", "it", "goes", "on", "and", "off"], k=4)], 6)
        return " ".join([*(f"__label__{tag}" for tag in chosen), *words]) + "\n"

    for name, count in (("train.txt", 1000), ("test.txt", 200)):
        Path(name).write_text("".join(line() for _ in range(count)))
    assert trained(rgm.init("train.txt")).evaluate("test.txt")["f1"] >= 0.85


def test_a_forecast_starts_from_the_latest_value(folder):
    def sales(store, start):
        return [{"store_id": store, "date": f"2024-01-1{day}", "sales": start + 10 * day} for day in range(8)]

    pd.DataFrame(row for store in range(40) for row in sales(store, 97 * store)).to_csv("train.csv", index=False)
    (record,) = trained(rgm.init("train.csv", "sales", next_step=True)).predict(pd.DataFrame(sales(99, 3001)))
    np.testing.assert_allclose(record["next_sales"], 3011 + 10 * np.arange(8), atol=8)


def test_a_cell_reads_text_both_ways(folder, cli):
    Path("moods.csv").write_text(
        "text,label\n" + "".join(f"day {n} was {mood},{mood}\n" for n in range(40) for mood in "ab")
    )
    cli("init", "moods.csv", "--cell=mamba2")
    assert 'type = "mamba2"' in Path("moods.toml").read_text() and "bidirectional" in Path("moods.toml").read_text()
    assert trained("moods.toml", 5).evaluate("moods.csv")["accuracy"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cell=mamba"], "there is no cell 'mamba'. Did you mean 'mamba2'"),
        (["--cell=decay_gru"], "no steps that have times, so there is no use for --cell decay_gru"),
        (["--cell=lru", "--drop=text"], "no steps in order, so there is no use for --cell lru"),
    ],
)
def test_a_cell_that_has_no_place_is_refused(folder, cli, flags, message):
    Path("moods.csv").write_text(
        "text,cups,label\n" + "".join(f"day {n} was so,{n % 7 / 2},{n % 2}\n" for n in range(40))
    )
    assert message in cli("init", "moods.csv", *flags, fails=True).output
    assert not Path("moods.toml").exists()


def test_a_large_catalogue_is_learnt_from_a_sample_of_it(folder, monkeypatch):
    monkeypatch.setattr(recipe, "_FULL_SOFTMAX", 100)
    monkeypatch.setattr(recipe, "_SAMPLED", 16)
    draft = drafted(clicks)
    assert "sampled = 16" in draft.text
    trained(draft).save("model")
    Path("train.csv").unlink()
    assert rgm.load("model").evaluate(table(clicks, seed=1))["accuracy"] >= 0.95


def test_no_prediction_depends_on_its_own_label_or_a_later_one(folder):
    model, rows = trained(drafted(answers), 1), table(answers, seed=1).head(30)
    flipped = rows.assign(correct=rows.correct.where(rows.position < 10, 1 - rows.correct))
    before, after = (numbers(model.predict(each)[0]["correct_probabilities"])[::2] for each in (rows, flipped))
    assert np.not_equal(before, after).tolist() == [False] * 11 + [True] * 19


@pytest.mark.parametrize("make", [baskets, measurements, orders])
def test_the_order_of_the_rows_in_a_set_changes_nothing(folder, make):
    model, rows = trained(drafted(make), 1), table(make, seed=1).head(200)
    found, wanted = (sorted(model.predict(each), key=lambda one: one["id"]) for each in (rows[::-1], rows))
    np.testing.assert_allclose(numbers(found), numbers(wanted), rtol=1e-4)


@pytest.mark.parametrize("make", TASKS)
def test_a_budget_that_cuts_a_sample_changes_nothing(folder, make):
    draft, rows = drafted(make), table(make, seed=1)
    sample, step = rows.columns[:2]
    steps = rows.groupby([sample, step]).ngroup()
    one_long_sample = rows.assign(**{sample: 0, step: steps})[steps < 600]
    if make in (measurements, orders):
        one_long_sample[TASKS[make]["label"]] = 1
    free = rgm.from_config(draft, threads=1)
    batch = free.encode(one_long_sample.to_dict("records"))
    wanted = free.machine.backward(batch, seed=3)
    bounded = rgm.from_config(draft, threads=1, memory_budget=free.machine.peak_memory // 3)
    assert bounded.machine.backward(batch, seed=3).cost == pytest.approx(wanted.cost, rel=1e-4)
    for name in free.parameters:
        gradient = free.machine.gradients.dense(name)
        tolerance = 1e-5 + 1e-4 * np.abs(gradient).max()
        np.testing.assert_allclose(bounded.machine.gradients.dense(name), gradient, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("make", TASKS)
def test_a_one_way_model_streams(folder, make):
    model, rows = trained(drafted(make, one_way=True), 1), table(make, seed=1)
    sample, step = rows.columns[:2]
    rows = rows[rows[sample] == 0]
    stream = model.stream()
    fed = [stream.feed(each.to_dict("records"))[0] for _, each in rows.groupby(step)]
    (whole,) = model.predict(rows)
    key = list(whole)[-1]
    assert_same(
        numbers([each[key] for each in fed] if isinstance(whole[key], list) else fed[-1][key]), numbers(whole[key])
    )
