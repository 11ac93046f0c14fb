"""Whether explanations find the events that matter: removing the top ones from `icu` stays, against random ones."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import rgm
from benchmarks import harness, league

REMOVED = 10  # events of each stay


def measure(model: rgm.Model, stay: pd.DataFrame, events: pd.DataFrame, seed: int) -> tuple[float, float, float]:
    """How far the prediction moves without the top events and without random ones, and the attributions' error."""
    explanation = model.explain(stay, events=events)
    parts = explanation.to_frame("event")
    change = explanation.prediction - explanation.baseline
    error = abs(parts.attribution.sum() / change - 1)
    parts = parts.dropna(subset="row")
    top = parts.loc[(parts.attribution * np.sign(change)).nlargest(REMOVED).index]

    def moved(without: pd.DataFrame) -> float:
        (record,) = model.predict(stay, events=events.drop(events.index[without.row.astype(int)]))
        return float(abs(record["died_probabilities"]["1"] - explanation.prediction))

    return moved(top), moved(parts.sample(len(top), random_state=seed)), error


def main(arguments: Sequence[str] | None = None) -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.set_defaults(no_peers=True, rows=[])
    flags.add_argument("--data", type=Path, metavar="FOLDER", required=True, help="laid out as docs/accuracy.md says")
    flags.add_argument("--quick", action="store_true", help="one pass and a few stays, to see that it runs")
    options = harness.start(flags, arguments, (), ())
    folder = options.data.resolve() / "icu"
    with tempfile.TemporaryDirectory() as scratch:
        draft = rgm.init(**league.icu(folder, Path(scratch)).arguments, output=Path(scratch, "icu.toml"))
        model = rgm.from_config(draft)
        model.fit(**{"num_passes": 1} if options.quick else {})
    stays = pd.read_csv(folder / "test.csv.gz").head(3 if options.quick else 50)
    events = pd.read_parquet(folder / "events.parquet").groupby("stay_id")
    found = np.array([measure(model, stay, events.get_group(id), id) for id, stay in stays.groupby("stay_id")])
    (top, random, _), error = found.mean(axis=0), found[:, 2].max()
    harness.table(
        f"The mean move of the probability of death, without {REMOVED} events, over {len(stays)} test stays",
        ["the top ones", "random ones", "ratio", "largest error of the attributions' sum"],
        [
            [
                f"{top.mean():.4f}",
                f"{random.mean():.4f}",
                harness.ratio(top.mean(), random.mean()),
                f"{errors.max():.1%}",
            ]
        ],
    )


if __name__ == "__main__":
    main()
