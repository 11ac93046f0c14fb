"""The figures of `rgm test`, recomputed from the output of `rgm predict` by scikit-learn, seqeval and plain loops."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import seqeval.metrics
from scored_tasks import TASKS, close, trained, write_lines
from sklearn import metrics

import rgm
from rgm.metrics.reports import scores_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of scikit-learn, about classes that never occur


class Scored:
    """A task as the commands give it. `true`, `found` and `chances` have an item for each step that has a label."""

    def __init__(self, cli, task):
        model, self.train, self.test = trained(task)
        model.save("model")
        self.json = json.loads(cli("test", "--init_model_path=model", "--test_data=test.jsonl", "--json").stdout)
        self.figures, self.target = self.json["evaluators"], self.json["targets"]["y"]
        lines = cli("predict", "--init_model_path=model", "--input=test.jsonl", "--top=1000").stdout.splitlines()
        self.records, self.steps = list(map(json.loads, lines)), []
        for sample, record in zip(self.test, self.records, strict=True):
            true, found, chances = sample["y"], record["y"], record.get("y_probabilities")
            if not model.job.graph.inputs["y"].depth:
                true, found, chances = [true], [found], [chances]
            shift = int(task.startswith("next"))
            for at in range(len(true) - shift):
                is_last = at + shift + 1 == len(true)
                self.steps.append((true[at + shift], found[at], chances and chances[at], true[: at + shift], is_last))

    def keep(self, condition):
        self.steps = [step for step in self.steps if condition(step[0])]

    def __getattr__(self, name):
        return [step[("true", "found", "chances", "pasts", "lasts").index(name)] for step in self.steps]

    def popularity(self):
        """The training data's labels from the commonest, with ties in the order of the model's own."""
        counts = Counter(each for sample in self.train for each in np.hstack(sample["y"]).tolist())
        names = [name for name in rgm.load("model").job.encoding.names("y") if name != "<unk>"]
        return sorted(names, key=lambda name: -counts[name])


def of_classes(true, found):
    return {"accuracy": metrics.accuracy_score(true, found), "macro_f1": metrics.f1_score(true, found, average="macro")}


def of_two(is_positive, scores):
    auroc, auprc = metrics.roc_auc_score(is_positive, scores), metrics.average_precision_score(is_positive, scores)
    return {"auroc": auroc, "auprc": auprc}


def log_loss(true, chances):
    return {"log_loss": np.mean([-math.log(row[y]) for y, row in zip(true, chances, strict=True) if y in row])}


def of_numbers(true, found):
    rmse = metrics.mean_squared_error(true, found) ** 0.5
    return {"r2": metrics.r2_score(true, found), "mae": metrics.mean_absolute_error(true, found), "rmse": rmse}


def of_sets(true, found):
    names = sorted(set().union(*true, *found))
    true, found = ([[name in each for name in names] for each in sets] for sets in (true, found))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        true, found, average="micro", zero_division=np.nan
    )
    precision = None if np.isnan(precision) else precision
    return {"f1": f1, "f1.precision": precision, "f1.recall": recall, "accuracy": metrics.accuracy_score(true, found)}


def of_ranking(wanted, ranked, cutoffs):
    """One step's scores. scikit-learn needs a score for the wanted items that were not ranked, so they come last."""
    padded = [*ranked, *range(10), *(each for each in wanted if each not in ranked)]
    relevance, order = [[each in wanted for each in padded]], [list(range(len(padded), 0, -1))]
    scores = {"mrr": next((1 / place for place, each in enumerate(ranked, 1) if each in wanted), 0)}
    for k in cutoffs:
        hits = len(set(ranked[:k]) & set(wanted))
        scores |= {f"precision@{k}": hits / k, f"recall@{k}": hits / len(wanted)}
        scores[f"ndcg@{k}"] = metrics.ndcg_score(relevance, order, k=k)
    return scores


def of_rankings(true, rankings, lasts, cutoffs=(5, 10)):
    are_sets = isinstance(true[0], list)
    steps = [of_ranking(y if are_sets else [y], list(row), cutoffs) for y, row in zip(true, rankings, strict=True)]
    names = [name for name in steps[0] if are_sets or "precision" not in name]
    last = [step for step, is_last in zip(steps, lasts, strict=True) if is_last]
    return {
        prefix + name: np.mean([step[name] for step in chosen])
        for prefix, chosen in (("", steps), ("last_", last))
        for name in names
    }


def by_counts(past, popular):
    """The items of some steps by their counts there and then by popularity, and after them all other popular ones."""
    counts = Counter(np.hstack(past).tolist())
    return sorted({*counts, *popular}, key=lambda each: (-counts[each], [*popular, each].index(each)))


def check_table(target, true, found, names):
    table = metrics.precision_recall_fscore_support(true, found, labels=names, zero_division=np.nan)
    rows = {row["label"]: [row[key] for key in ("precision", "recall", "f1", "support")] for row in target["classes"]}
    np.testing.assert_allclose(np.array([rows[name] for name in names], float), np.transpose(table), rtol=1e-12)


def test_two_classes(cli):
    task = Scored(cli, "two")
    is_yes, chance = np.equal(task.true, "yes"), [row["yes"] for row in task.chances]
    loss = metrics.log_loss(is_yes, chance)
    assert task.figures == close(of_two(is_yes, chance) | of_classes(task.true, task.found) | {"log_loss": loss})
    prior = [np.mean([sample["y"] == "yes" for sample in task.train])] * len(is_yes)
    plain = of_two(is_yes, prior) | of_classes(task.true, ["no"] * len(is_yes))
    assert task.target["baselines"] == {"commonest class": close(plain | {"log_loss": metrics.log_loss(is_yes, prior)})}
    assert (task.target["main"], task.target["positive"]) == ("auroc", "yes")
    check_table(task.target, task.true, task.found, ["no", "yes"])


def test_several_classes_with_blank_and_unseen_labels(cli):
    task = Scored(cli, "several")
    assert task.target["left_out"] == {"blank": task.true.count(""), "unseen": task.true.count("z")}
    assert all(task.target["left_out"].values())
    task.keep(lambda label: label not in ("", "z"))
    assert task.figures == close(of_classes(task.true, task.found) | log_loss(task.true, task.chances))
    assert (task.target["main"], task.target["steps"]) == ("macro_f1", len(task.true))
    check_table(task.target, task.true, task.found, list("abcd"))
    every_pairing = np.repeat(task.true, len(task.true)), np.tile(task.true, len(task.true))
    assert task.target["baselines"]["random guess"] == close(of_classes(*every_pairing))


def test_classes_that_the_vocabulary_lacks_are_misses(cli):
    task = Scored(cli, "rare")
    assert "<unk>" not in json.dumps(task.records)
    assert task.figures == close(of_classes(task.true, task.found) | log_loss(task.true, task.chances))
    assert task.target["unknown"] == sum(label not in task.chances[0] for label in task.true) > 0


@pytest.mark.parametrize("name", ["bio", "bioes", "crf"])
def test_tags(cli, name):
    task = Scored(cli, name)
    true, found = ([each["y"] for each in side] for side in (task.test, task.records))
    by_type = seqeval.metrics.classification_report(true, found, output_dict=True)
    spans = {
        f"span_{key.removesuffix('-score')}": by_type["micro avg"][key] for key in ("precision", "recall", "f1-score")
    }
    loss = {} if name == "crf" else log_loss(task.true, task.chances)
    assert task.figures == close(spans | of_classes(task.true, task.found) | loss)
    assert task.target["main"] == "span_f1" and spans["span_f1"] > 0
    assert {row["label"]: (row["support"], row["f1"]) for row in task.target["classes"]} == {
        kind: (row["support"], close(row["f1-score"])) for kind, row in by_type.items() if "avg" not in kind
    }


def test_many_labels(cli):
    task = Scored(cli, "labels")
    wanted = of_sets(task.true, task.found)
    plain = of_sets(task.true, [task.popularity()[:2]] * len(task.true))
    assert task.target["left_out"]["empty"] == task.true.count([]) > 0
    assert task.target["unknown"] == sum(label in "gh" for labels in task.true for label in labels) > 0
    task.keep(bool)
    ranking = of_rankings(task.true, task.chances, task.lasts, (1, 3, 5))
    assert task.figures == close(wanted | {key: ranking[key] for key in ranking if key.startswith(("prec", "recall"))})
    assert task.target["baseline_score"] == close(plain["f1"])


@pytest.mark.parametrize("name", ["next_item", "next_unfed", "next_basket", "next_ranked_item", "next_ranked_basket"])
def test_the_next_item_or_basket(cli, name):
    task = Scored(cli, name)
    assert "<unk>" not in json.dumps(task.records)
    wanted = of_rankings(task.true, task.chances, task.lasts)
    if name == "next_basket":
        wanted |= of_sets(task.true, task.found)
    elif "basket" not in name:
        wanted |= of_classes(task.true, task.found) | log_loss(task.true, task.chances)
    assert task.target["scores"] == close(wanted)
    assert {key: task.figures[key] for key in wanted} == close(wanted)
    assert task.target["unknown"] == sum(each not in task.chances[0] for each in np.hstack(task.true)) > 0
    assert task.target["main"] == "ndcg@10" and not any(task.target["left_out"].values())

    popular = task.popularity()
    for baseline, rankings in {
        "popularity": [popular] * len(task.true),
        "last value": [by_counts(past[-1:], popular) for past in task.pasts],
        "own most frequent": [by_counts(past, popular) for past in task.pasts],
    }.items():
        plain = of_rankings(task.true, rankings, task.lasts)
        if "basket" not in name:
            plain["accuracy"] = metrics.accuracy_score(task.true, [each[0] for each in rankings])
        assert {key: task.target["baselines"][baseline][key] for key in plain} == close(plain)
    assert task.target["baseline_score"] == max(each["ndcg@10"] for each in task.target["baselines"].values())


def test_the_next_of_two_classes(cli):
    task = Scored(cli, "next_of_two")
    is_one, plain = np.equal(task.true, "1"), task.target["baselines"]
    wanted = of_two(is_one, [row["1"] for row in task.chances]) | of_classes(task.true, task.found)
    assert task.target["scores"] == close(wanted | log_loss(task.true, task.chances))
    last = [past[-1] for past in task.pasts]
    assert plain["last value"] == close(of_two(is_one, np.equal(last, "1")) | of_classes(task.true, last))
    shares = [past.count("1") / len(past) for past in task.pasts]
    assert plain["own most frequent"]["auroc"] == close(metrics.roc_auc_score(is_one, shares))


@pytest.mark.parametrize("name", ["number", "ranked_number", "vector", "next_number"])
def test_numbers(cli, name):
    task = Scored(cli, name)
    wanted = of_numbers(task.true, task.found)
    assert {key: task.figures[key] for key in wanted} == close(wanted) == task.target["scores"]
    labels = [sample["y"] for sample in task.train]
    mean = np.mean(np.hstack(labels) if name == "next_number" else labels, axis=0)
    plain = {"mean": [mean] * len(task.true)}
    if name == "next_number":
        plain |= {"last value": [past[-1] for past in task.pasts], "own mean": list(map(np.mean, task.pasts))}
    assert task.target["baselines"] == {key: close(of_numbers(task.true, found)) for key, found in plain.items()}


def test_the_gap_until_the_next_event_is_scored_in_seconds(cli):
    task = Scored(cli, "next_gap")

    def gaps(times):
        return np.diff(np.array(times, "datetime64[s]")).astype(float)

    true = [gaps([past[-1], time])[0] for past, time in zip(task.pasts, task.true, strict=True)]
    wanted = of_numbers(true, task.found)
    assert {key: task.figures[key] for key in wanted} == close(wanted) == task.target["scores"]
    mean = np.concatenate([gaps(sample["y"]) for sample in task.train]).mean()
    last = [gaps(past)[-1] if len(past) > 1 else mean for past in task.pasts]
    assert task.target["baselines"]["mean"] == close(of_numbers(true, [mean] * len(true)))
    assert task.target["baselines"]["last value"] == close(of_numbers(true, last))


@pytest.mark.parametrize("name", TASKS)
def test_scores_are_the_same_over_threads_and_batch_sizes(folder, name):
    model, _, test = trained(name)
    model.save("model")
    wanted = scores_json(model.test("test.jsonl")[0])
    for threads, size in ((1, 1), (3, 7)):
        other = rgm.from_config(
            "config.toml", overrides={"training.batch_size": size}, init_model_path="model", threads=threads
        )
        assert scores_json(other.test("test.jsonl")[0]) == close(wanted)
    if name not in ("several", "labels"):  # records refuse an unseen label
        assert scores_json(model.test(test)[0]) == close(wanted)


def test_the_interval_is_that_of_a_bootstrap_of_whole_samples(folder):
    """Each sample repeats one step, so its length tells nothing more, and resampling steps would be far too sure."""
    model, *_ = trained("next_unfed")
    test = [{"x": ["p"] * 21, "y": [f"item{number % 16}"] * 21} for number in range(150)]
    write_lines("repeats.jsonl", test)
    target = model.test("repeats.jsonl")[0].targets["y"]
    ranked = list(model.predict(test[:1], last=True, top=1000)[0]["y_probabilities"])
    gains = np.array([of_ranking(each["y"][:1], ranked, [10])["ndcg@10"] for each in test])
    margin = 1.96 * gains.std() / len(gains) ** 0.5
    assert target.interval == pytest.approx((gains.mean() - margin, gains.mean() + margin), abs=margin / 8)
    assert (target.baseline_score, target.beats_baseline) == (1, False)
    assert target.lead_interval == pytest.approx(np.subtract(target.interval, 1))
