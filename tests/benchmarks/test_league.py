"""The script that scores the unedited configs of `rgm init`, and its baselines."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

sys.path.append(str(Path(__file__).resolve().parents[2]))

from benchmarks import baselines, league


def test_rankings_are_scored_as_scikit_learn_does():
    random = np.random.default_rng(0)
    scores, truth = random.random((20, 30)), random.random((20, 30)) < np.linspace(0.2, 0.6, 20)[:, None]
    best = np.argsort(-scores)[:, :10]
    wanted, rankings = pd.Series([set(np.flatnonzero(each)) for each in truth]), dict(enumerate(best.tolist()))
    assert league.ndcg(wanted, rankings) == pytest.approx(ndcg_score(truth, scores, k=10))
    hits = np.take_along_axis(truth, best, axis=1)
    assert league.recall(wanted, rankings) == pytest.approx(np.mean(hits.sum(axis=1) / truth.sum(axis=1)))


def test_the_last_step_is_hidden_and_a_sample_with_no_other_is_not_scored():
    rows = pd.DataFrame({"user": [1, 1, 1, 2], "basket": [1, 2, 2, 1], "item": [7, 8, 9, 7]})
    history, wanted = league.hide_last_steps(rows)
    assert (history.to_numpy().tolist(), wanted.to_dict()) == ([[1, 1, 7]], {1: {8, 9}})


def test_followers_come_before_popular_items_and_none_is_a_repeat():
    users = {1: [5, 6], 2: [7, 8], 3: [7, 5]}
    rows = [(user, position, item) for user, items in users.items() for position, item in enumerate(items)]
    rankings = baselines.followers(pd.DataFrame(rows, columns=["user_id", "position", "item_id"]))
    assert (rankings[1], rankings[3]) == ([7, 8], [6, 8])


def test_a_row_has_each_seed_and_the_baseline(folder, capsys):
    Path("tafeng").mkdir()
    baskets = [(customer, basket, customer % 60) for customer in range(120) for basket in range(1, 4)]
    for split in ("train", "dev", "test"):
        rows = [(*each[:2], each[2] + more) for each in baskets for more in (0, 1)]
        table = pd.DataFrame(rows, columns=["customer_id", "basket", "product_id"])
        table.to_csv(f"tafeng/{split}.csv.gz", index=False)
    league.main(["tafeng", "--data=.", "--seeds", "1", "2", "--threads=1", "--quick"])
    _, _, mean, by_seed, baseline, *_ = capsys.readouterr().out.splitlines()[-1].split(" | ")
    assert [float(each) > 0.9 for each in (mean, *by_seed.split(", "))] == [True] * 3
    assert float(baseline) == 1


def test_a_missing_folder_is_named_before_any_training(folder, capsys):
    with pytest.raises(SystemExit):
        league.main(["icu", "--data=."])
    assert "there is no folder icu" in capsys.readouterr().err
