"""Whether explanations find the events that matter: removing the top ones from `icu` stays, against random ones."""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import rgm
from benchmarks import harness, league

REMOVED, DRAWS = 10, 5  # events of each stay, and random choices of them


def train(folder: Path) -> rgm.Model:
    """The model that `rgm init` drafts, as `league` trains it."""
    with tempfile.TemporaryDirectory() as scratch:
        draft = rgm.init(**league.icu(folder, Path(scratch)).arguments, output=Path(scratch, "icu.toml"))
        model = rgm.from_config(draft, seed=1)
    model.fit()
    return model


def measure(model: rgm.Model, stay: pd.DataFrame, events: pd.DataFrame) -> dict[str, float]:
    """How far one stay's prediction moves without each choice of events, and the error of the attributions' sum."""
    explanation, random = model.explain(stay, events=events), np.random.default_rng(stay.stay_id.item())
    parts, change = explanation.to_frame("event"), explanation.prediction - explanation.baseline
    by_row = parts.dropna(subset="row").astype({"row": int}).set_index("row").attribution

    def moved(rows: pd.Series) -> float:
        (record,) = model.predict(stay, events=events.drop(events.index[rows.index[:REMOVED]]))
        return float(abs(record["died_probabilities"]["1"] - explanation.prediction))

    return {
        "strongest either way": moved(by_row.abs().nlargest(REMOVED)),
        "strongest towards the prediction": moved((by_row * np.sign(change)).nlargest(REMOVED)),
        "random": float(np.mean([moved(by_row.sample(frac=1, random_state=random)) for _ in range(DRAWS)])),
        "error": abs(parts.attribution.sum() / change - 1),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.set_defaults(no_peers=True, rows=[], quick=False)
    flags.add_argument("--data", type=Path, metavar="FOLDER", required=True, help="see benchmarks/README.md")
    flags.add_argument("--model", type=Path, metavar="FOLDER", help="a checkpoint for icu; by default one is trained")
    flags.add_argument("--stays", type=int, default=100, metavar="N", help="how many of the first test stays")
    options = harness.start(flags, arguments, (), ())
    folder = options.data.resolve() / "icu"
    model = rgm.load(options.model) if options.model else train(folder)
    logging.getLogger("rgm").setLevel(logging.ERROR)  # each stay with no height would be warned of
    events = pd.read_parquet(folder / "events.parquet").groupby("stay_id")
    stays = pd.read_csv(folder / "test.csv.gz").head(options.stays).groupby("stay_id")
    found = pd.DataFrame(measure(model, stay, events.get_group(id)) for id, stay in stays if id in events.indices)
    errors, moves = found.pop("error"), found.mean()
    print(f"- Largest error of the attributions' sum: {errors.max():.2%}")
    harness.table(
        f"The mean move of the probability of death, without {REMOVED} events, over {len(found)} test stays",
        ["events", "move", "against random ones"],
        ([name, f"{move:.4f}", harness.ratio(move, moves["random"])] for name, move in moves.items()),
    )


if __name__ == "__main__":
    main()
