"""What a user is told: scores that do not exist, what is left out, baselines, leaks, and which pass is kept."""

import json
import math
import random
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scored_tasks import POOLED, trained, write_lines, write_task

import rgm
from rgm import layers as L
from rgm.ragged import InputType


def scores_of(cli, records, model="model"):
    """The JSON and the text of `rgm test` on some records."""
    write_lines("new.jsonl", records)
    result = cli("test", f"--init_model_path={model}", "--test_data=new.jsonl", "--json")
    return json.loads(result.stdout), result.stderr


def learnable(count, classes="ab", noise=0.0):
    """Samples whose first word mostly gives the label."""
    draw = random.Random(count)
    labels = draw.choices(classes, k=count)
    return [{"x": [draw.choice(classes) if draw.random() < noise else y, "and"], "y": y} for y in labels]


def write_config(train, target="", extra="", **training):
    write_lines("train.jsonl", train)
    settings = {"learning_method": "adam", "learning_rate": 0.05, "num_passes": 6} | training
    Path("config.toml").write_text(
        f'[data]\nformat = "jsonl"\ntrain = "train.jsonl"\nheld_out = 0.3\n{POOLED}[targets.y]\ninput = "state"\n'
        f"{target}\n{extra}\n[training]\n"
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    )


def train(cli, *flags):
    return cli("train", "--config=config.toml", "--save_dir=model", "--trainer_count=1", *flags).stderr


def passes():
    return [json.loads(line)["dev"] for line in Path("model/metrics.jsonl").read_text().splitlines()]


def evaluated(evaluator, scores, labels):
    """The figures of one evaluator on given scores."""
    width = len(scores[0])

    def define():
        output = L.data_layer("scores", width)
        evaluator(output, L.data_layer("label", width))
        return output

    model = rgm.build(define, {"scores": InputType("dense", width), "label": InputType("ids", width)})
    return model.evaluate({"scores": scores, "label": labels})


def test_auc_tells_the_smallest_scores_apart():
    scores = [[1, each] for each in (3e-12, 5e-11, 2e-10, 7e-9)]
    assert evaluated(lambda *both: L.auc_evaluator(*both, "auc"), scores, [0, 1, 0, 1])["auc"] == 0.75


def test_precision_recall_keeps_the_originals_formula_beside_the_usual_macro_f1():
    figures = evaluated(L.precision_recall_evaluator, [np.eye(8)[2]] * 3, [5] * 3)
    assert (figures["macro-average-F1-score"], figures["macro_f1"]) == (7 / 8, 0)


def test_a_score_that_does_not_exist_is_null(cli):
    write_config(
        learnable(60), "optional = true", '[evaluators.area]\ntype = "auc"\ninput = "y_prediction"\nlabel = "y"'
    )
    train(cli)
    found, text = scores_of(cli, [{"x": ["b"], "y": "b"}] * 3)
    assert [found["evaluators"][name] for name in ("accuracy", "area", "auroc", "auprc")] == [1, None, None, None]
    assert found["targets"]["y"]["beats_baseline"] is None and "all labels are of one class" in text
    found, text = scores_of(cli, [{"x": ["b"], "y": ""}] * 3)
    assert {found["cost"], *found["evaluators"].values()} == {None}
    assert found["targets"]["y"]["left_out"]["blank"] == 3 and "Left out: 3 with a blank label" in text


def test_samples_that_are_left_out_are_counted(cli):
    write_config(learnable(60, "abc"))
    train(cli)
    found, text = scores_of(cli, [{"x": [y, "and"], "y": y} for y in "abcaqrs"])
    assert (found["evaluators"]["accuracy"], found["samples"], found["left_out"]) == (1, 4, 3)
    assert "Left out: 3 of 7 samples" in text


def test_unknown_is_no_hit_and_no_recommendation_even_where_it_is_likeliest(cli):
    rare = [{"x": ["b"], "y": f"once{number}"} for number in range(60)]
    error = '[evaluators.error]\ntype = "classification_error"\ninput = "y_prediction"\nlabel = "y"'
    write_config(rare + [{"x": ["b"], "y": "usual"}] * 20, "min_count = 2\nrecall_at = 1", error)
    train(cli)
    last = json.loads(Path("model/metrics.jsonl").read_text().splitlines()[-1])
    for figures in (last["train"]["evaluators"], last["dev"]["evaluators"]):
        assert 0 < figures["accuracy"] == figures["recall@1"] == pytest.approx(1 - figures["error"])
        assert figures["accuracy"] < 0.5
    model = rgm.load("model")
    (record,), (ranked,) = model.predict([{"x": ["b"]}]), model.predict([{"x": ["b"]}], top=5)
    assert record["y"] == "usual" and list(record["y_probabilities"]) == ["usual", "<unk>"]
    assert record["y_probabilities"]["<unk>"] > 0.5 and list(ranked["y_probabilities"]) == ["usual"]
    assert "y_probability_<unk>" not in model.predict_table([{"x": ["b"]}], top=5)
    found, text = scores_of(cli, [{"x": ["b"], "y": "novel"}] * 4)
    assert found["evaluators"]["accuracy"] == 0 and "Counted as misses: 4 labels" in text


def test_a_chunk_evaluator_reads_the_names_of_tags(folder):
    write_task("bio")
    with Path("config.toml").open("a") as config:
        config.write('[evaluators.named]\ntype = "chunk"\ninput = ["y_prediction", "y"]\n')
        config.write('[evaluators.stated]\ntype = "chunk"\ninput = ["y_prediction", "y"]\n')
        config.write('chunk_scheme = "IOB"\nnum_chunk_types = 2\n')
    figures = rgm.from_config("config.toml").evaluate("test.jsonl")
    assert figures["named"] == figures["stated"] == figures["span_f1"] > 0


def test_the_verdict_says_whether_the_model_beats_its_baseline(cli):
    write_config(learnable(200))
    assert re.search(r"y: auroc 1.0000 .*, against 0.5000 for the baseline \(commonest class\).\n$", train(cli))
    _, text = scores_of(cli, [{"x": [x], "y": y} for x, y in ["ab", "ba"] * 5])
    assert "y: auroc 0.0000" in text and "does not beat the baseline" in text
    found, text = scores_of(cli, [{"x": [x], "y": y} for x, y in ["aa", "bb"] * 3 + ["ab", "ba"] * 2])
    assert found["targets"]["y"]["beats_baseline"] and "may be chance" in text


@pytest.mark.parametrize(
    ("usual", "rare", "positive"),
    [
        ("-1", "1", "1"),
        ("1", "-1", "1"),
        ("10", "9", "10"),
        ("Yes", "no", "Yes"),
        ("TRUE", "false", "TRUE"),
        ("normal", "fraud", "fraud"),
        ("ham", "spam", "spam"),
    ],
)
def test_the_positive_class(cli, usual, rare, positive):
    records = [{"x": ["a"], "y": y} for y in [usual, usual, usual, rare] * 10]
    write_config(records, num_passes=1)
    train(cli)
    found, text = scores_of(cli, records)
    assert found["targets"]["y"]["positive"] == positive and f"\n{positive} (positive) " in text
    assert found["evaluators"]["auprc"] == (0.75 if positive == usual else 0.25)


def test_guessing_does_not_pass_for_skill_under_macro_f1(cli):
    write_config(learnable(200, "abcd"))
    train(cli)
    unrelated = [{"x": [x, "and"], "y": y} for x in "abcd" for y in "abcd"] * 20
    found, text = scores_of(cli, unrelated)
    target = found["targets"]["y"]
    assert target["baselines"]["commonest class"]["macro_f1"] == pytest.approx(0.1)
    assert (target["score"], target["baseline_score"], target["baseline"]) == (0.25, 0.25, "random guess")
    assert "does not beat the baseline" in text


def test_baselines_come_from_the_training_data_wherever_the_model_goes(cli):
    write_config([{"x": ["a"], "y": y} for y in "aaaaaaabbc" * 4])
    write_lines("new.jsonl", [{"x": ["a"], "y": y} for y in "abbb"])
    untrained = rgm.from_config("config.toml").test("new.jsonl")[0].targets["y"]
    assert untrained.baselines["commonest class in this data"]["accuracy"] == 0.75
    train(cli)
    rgm.load("model").save("copy")
    for model in (rgm.load("copy"), rgm.from_config("config.toml", init_model_path="model")):
        assert model.test("new.jsonl")[0].targets["y"].baselines["commonest class"]["accuracy"] == 0.25


def test_steps_that_were_trained_on_are_history_and_not_left_out(folder):
    samples, _ = write_task("next_item")
    model = rgm.from_config("config.toml", overrides={"data.held_out": "last"}, threads=1)
    dev, labels = model.fit(num_passes=1)[1].targets["y"], [each["y"] for each in samples if len(each["y"]) > 1]
    assert dev.steps == len(labels) and not any(dev.left_out.values())
    assert dev.scores["mrr"] == dev.scores["last_mrr"]
    assert dev.baselines["last value"]["accuracy"] == np.mean([each[-1] == each[-2] for each in labels])


def test_a_second_target_has_its_own_scores(folder):
    records = [{**each, "z": len(each["x"]) + number % 3} for number, each in enumerate(learnable(40))]
    write_config(records, extra='[targets.z]\nkind = "numbers"\ninput = "state"')
    (report,) = rgm.from_config("config.toml").test(records)
    assert {name: each.main for name, each in report.targets.items()} == {"y": "auroc", "z": "r2"}
    assert report.evaluators["z_r2"] == report.targets["z"].score and "r2" not in report.evaluators


def test_a_leak_is_named_beside_the_score(cli, caplog):
    write_task("next_item")
    two_way = "--set=layers.state.type=bidirectional_gru", "--set=layers.state.return_seq=true"
    warning = "Warning: layer 'state_bw' lets the model see the 'y' that it predicts"
    log = train(cli, *two_way, "--dev_data=test.jsonl")
    assert log.index(warning) < log.index("Pass=0") and log.rindex(warning) > log.index("y: ndcg@10")
    found, text = scores_of(cli, [{"y": ["item1", "item2"]}])
    assert found["targets"]["y"]["leak"] == "state_bw" and warning in text
    rgm.load("model").evaluate("new.jsonl")
    assert "state_bw" in caplog.text


def test_predictions_that_are_not_finite_are_no_hits(folder):
    model, _, test = trained("next_item")
    model.parameters["_y_prediction.wbias"] = np.full_like(model.parameters["_y_prediction.wbias"], np.nan)
    figures = model.evaluate(test)
    assert figures["recall@10"] == figures["mrr"] == 0 and math.isnan(figures["log_loss"])


@pytest.mark.parametrize(
    ("monitor", "count", "classes", "score", "sign"),
    [
        ("auto", 400, "ab", "auroc", 1),
        ("auto", 400, "abc", "macro_f1", 1),
        ("auto", 60, "abc", "cost", -1),
        ("log_loss", 60, "abc", "log_loss", -1),
        ("auprc", 60, "ab", "auprc", 1),
    ],
)
def test_early_stopping_follows_the_score(cli, monitor, count, classes, score, sign):
    records = [{**each, "x": [*each["x"], f"w{n % 50}"]} for n, each in enumerate(learnable(count, classes, 0.6))]
    write_config(records, monitor=monitor, early_stopping=3, num_passes=50)
    log = train(cli)
    ranked = [(sign * {**each, **each["evaluators"]}[score], -each["cost"] * (monitor == "auto")) for each in passes()]
    assert f"the {score} on the dev data has not improved since pass {ranked.index(max(ranked))}." in log


def test_a_score_at_its_most_leaves_the_choice_to_the_cost(cli):
    write_config(learnable(400), monitor="auto", early_stopping=2)
    assert "The best pass is 5." in train(cli)
    assert [each["evaluators"]["auroc"] for each in passes()] == [1] * 6


def random_events(draw, users):
    """Rows in which every column is drawn apart from all the others, and from its own other rows."""
    lines = ["user,day,page,outcome,grade,spend,tag,correct"]
    for user in users:
        own = [draw.choice(["kept", "kept", "lost"]), draw.choice("ABCD"), round(draw.gauss(40, 9), 2)]
        for day in range(1, draw.randrange(4, 9)):
            page = f"p{int(30 * draw.random() ** 2)}"
            step = [draw.choice(["O", "B-X", "I-X"]), draw.choice("01")]
            lines.append(",".join(map(str, [f"u{user}", f"2024-01-{day:02}", page, *own, *step])))
    return "\n".join(lines) + "\n"


def random_baskets(draw, users, pages=30, size=3):
    baskets = (f"u{user},{number}" for user in users for number in range(5))
    rows = (f"{basket},p{int(pages * draw.random() ** 2)}\n" for basket in baskets for _ in range(size))
    return "user,basket,page\n" + "".join(rows)


NEXT_BASKET = "--label=page --next_step --group_by=user --group_by=basket"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "flags", "score", "chance"),
    [
        (random_events, "--label=outcome", "auroc", 0.5),
        (random_events, "--label=grade", "macro_f1", 0.25),
        (random_events, "--label=spend", "r2", 0),
        (random_events, "--label=tag", "accuracy", 1 / 3),
        (random_events, "--label=correct --history", "auroc", 0.5),
        (random_events, "--label=page --next_step", "recall@10", (10 / 30) ** 0.5),
        (random_events, "--label=page --next_step --held_out=last", "recall@10", (10 / 30) ** 0.5),
        (random_baskets, NEXT_BASKET, "recall@10", (10 / 30) ** 0.5),
        (partial(random_baskets, pages=400), NEXT_BASKET, "recall@10", (10 / 400) ** 0.5),
        (partial(random_baskets, pages=400, size=1), "--label=page --next_step", "recall@10", (10 / 400) ** 0.5),
    ],
)
def test_no_generated_config_scores_above_chance_on_random_labels(cli, rows, flags, score, chance):
    draw = random.Random(flags)
    Path("train.csv").write_text(rows(draw, range(200)))
    Path("test.csv").write_text(rows(draw, range(200, 1400)))
    cli("init", "train.csv", *flags.split(), "--output=config.toml")
    log = train(cli, "--num_passes=5")
    ((_, target),) = rgm.load("model").test("test.csv")[0].targets.items()
    assert target.scores[score] < chance + 0.05  # three standard errors, for 1,200 samples
    assert target.leak is None and ("may be chance" in log or "does not beat" in log or target.main == "span_f1")
