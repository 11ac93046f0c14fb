"""Trains the config that `rgm init` writes for each of five event data sets, unedited, and scores it beside a baseline.

The answers are taken out of what the model sees, and the scores are computed here. It needs pandas and scikit-learn.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

import rgm
from benchmarks import baselines, harness
from benchmarks.baselines import TOP, Rankings


@dataclass(frozen=True)
class Contest:
    """A data set, ready to be tried.

    Attributes:
        arguments: Those of `rgm.init`.
        predict: Gives a trained model's guesses for the test data.
        baseline: Gives the baseline's.
        score: Judges either.
    """

    arguments: Mapping[str, Any]
    predict: Callable[[rgm.Model], Any]
    baseline: Callable[[], Any]
    score: Callable[[Any], float]


def recall(wanted: pd.Series, rankings: Rankings) -> float:
    """The mean share of a sample's wanted items that its ranking has."""
    return fmean(len(items.intersection(rankings[sample])) / len(items) for sample, items in wanted.items())


def ndcg(wanted: pd.Series, rankings: Rankings) -> float:
    """The mean discounted gain of a sample's ranking, as a share of the best that there could be."""
    gains = 1 / np.log2(2 + np.arange(TOP))
    return fmean(
        sum(gain for gain, item in zip(gains, rankings[sample], strict=False) if item in items)
        / gains[: len(items)].sum()
        for sample, items in wanted.items()
    )


def hide_last_steps(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Split rows of (sample, step, item) into the earlier ones, and the set of last items of each sample with any."""
    samples, steps, items = (rows[name] for name in rows)
    is_last = steps == steps.groupby(samples).transform("max")
    return rows[~is_last], items[is_last].groupby(samples).agg(set).loc[samples[~is_last].unique()]


def _rankings(history: pd.DataFrame, model: rgm.Model) -> Rankings:
    rankings = {}
    for record in model.predict(history, top=TOP, last=True):
        chances = record[f"next_{history.columns[-1]}_probabilities"]
        rankings[int(record["id"])] = [int(item) for item in sorted(chances, key=chances.get, reverse=True)]
    return rankings


def _by_sample(records: Sequence[Mapping[str, Any]], samples: Sequence[int], key: str) -> list[Any]:
    found = {int(record["id"]): record[key] for record in records}
    return [found[sample] for sample in samples]


def icu(folder: Path, scratch: Path) -> Contest:
    train, dev, events = folder / "train.csv.gz", folder / "dev.csv.gz", folder / "events.parquet"
    stays = pd.read_csv(folder / "test.csv.gz")
    died = stays.pop("died")

    def predict(model: rgm.Model) -> list[float]:
        records = model.predict(stays, events=events)
        return [chances["1"] for chances in _by_sample(records, stays.stay_id, "died_probabilities")]

    return Contest(
        {"file": train, "label": "died", "dev_data": dev, "events": events},
        predict,
        lambda: baselines.trees_on_summaries(pd.read_parquet(events), pd.read_csv(train), stays),
        partial(roc_auc_score, died),
    )


def tafeng(folder: Path, scratch: Path) -> Contest:
    train = folder / "train.csv.gz"
    history, wanted = hide_last_steps(pd.read_csv(folder / "test.csv.gz"))
    return Contest(
        {"file": train, "label": "product_id", "next_step": True, "dev_data": folder / "dev.csv.gz"},
        partial(_rankings, history),
        lambda: baselines.own_counts(pd.read_csv(train), history),
        partial(recall, wanted),
    )


def video(folder: Path, scratch: Path) -> Contest:
    history, wanted = hide_last_steps(pd.read_csv(folder / "events.csv.gz"))
    history.to_csv(scratch / "history.csv", index=False)
    return Contest(
        {"file": scratch / "history.csv", "label": "item_id", "next_step": True, "held_out": "last"},
        partial(_rankings, history),
        partial(baselines.followers, history),
        partial(ndcg, wanted),
    )


def assist(folder: Path, scratch: Path) -> Contest:
    train, answers = folder / "train.csv.gz", pd.read_csv(folder / "test.csv.gz").sort_values(["user_id", "position"])

    def predict(model: rgm.Model) -> list[float]:
        users = _by_sample(model.predict(answers), answers.user_id.unique(), "correct_probabilities")
        return [chances["1"] for steps in users for chances in steps]

    return Contest(
        {"file": train, "label": "correct", "history": True},
        predict,
        lambda: baselines.regression_on_counts(pd.read_csv(train), answers),
        partial(roc_auc_score, answers.correct),
    )


def journey(folder: Path, scratch: Path) -> Contest:
    train, label, leak = folder / "train.csv.gz", "spend_next_quarter", "redeems_later"
    rows = pd.read_csv(folder / "test.csv.gz").drop(columns=leak)
    spent = rows.pop(label).groupby(rows.household_id).first()
    return Contest(
        {"file": train, "label": label, "drop": leak, "dev_data": folder / "dev.csv.gz"},
        lambda model: _by_sample(model.predict(rows), spent.index, label),
        lambda: baselines.ridge_on_totals(pd.read_csv(train), rows, label),
        partial(r2_score, spent),
    )


# What prepares each data set, its score, and its baseline.
TASKS = {
    "icu": (icu, "AUROC", "boosted trees"),
    "tafeng": (tafeng, "recall@10", "own counts"),
    "video": (video, "NDCG@10", "followers"),
    "assist": (assist, "AUROC", "logistic regression"),
    "journey": (journey, "R²", "ridge regression"),
}


def measure(name: str, options: argparse.Namespace, scratch: Path) -> list[str]:
    """One row of the table. The times are the means of drafting, training and predicting once."""
    prepare, score, baseline = TASKS[name]
    contest = prepare(options.data.resolve() / name, scratch)
    scores, dev_costs, began, spent = [], [], time.perf_counter(), time.process_time()
    for seed in options.seeds:
        draft = rgm.init(**contest.arguments, cell=options.cell, output=scratch / f"{name}.toml", overwrite=True)
        model = rgm.from_config(draft, seed=seed, threads=options.threads)
        reports = model.fit(**{"num_passes": 1} if options.quick else {})
        dev_costs.append(min(report.cost for report in reports if report.data == "dev"))
        scores.append(contest.score(contest.predict(model)))
    times = [f"{each / len(scores):.0f} s" for each in (time.perf_counter() - began, time.process_time() - spent)]
    mean, rival = fmean(scores), contest.score(contest.baseline())
    figures = [f"{mean:.4f}", ", ".join(f"{each:.4f}" for each in scores), f"{rival:.4f}", f"{mean - rival:+.4f}"]
    return [f"`{name}`", score, *figures, baseline, f"{fmean(dev_costs):.4g}", *times]


def _rows(options: argparse.Namespace) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows:
            yield measure(name, options, Path(scratch))


def main(arguments: Sequence[str] | None = None) -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.set_defaults(no_peers=True)
    flags.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(TASKS)}; by default all")
    flags.add_argument("--data", type=Path, metavar="FOLDER", required=True, help="see benchmarks/README.md")
    flags.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], metavar="N")
    flags.add_argument("--cell", help="as for rgm init")
    flags.add_argument("--threads", type=int, default=harness.CORES)
    flags.add_argument("--quick", action="store_true", help="one pass, to see that it runs")
    options = harness.start(flags, arguments, TASKS, ())
    if missing := [name for name in options.rows if not (options.data / name).is_dir()]:
        flags.error(f"there is no folder {options.data / missing[0]}; see benchmarks/README.md")
    print(f"- Seeds: {', '.join(map(str, options.seeds))}; threads: {options.threads}")
    figures = ["rgm", "by seed", "baseline", "difference", "the baseline is", "lowest dev cost"]
    harness.table("On the test data", ["data", "score", *figures, "time", "processor time"], _rows(options))


if __name__ == "__main__":
    main()
