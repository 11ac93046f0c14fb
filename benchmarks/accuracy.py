"""Trains each config of data/examples on its public data set, and tests the pass that did best on the dev data."""

from __future__ import annotations

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness

EXAMPLES = harness.ROOT / "data" / "examples"


@dataclass(frozen=True)
class Task:
    config: str
    files: str  # within the data folder, with {} for train, dev or test
    goal: float
    measure: str = "accuracy"
    has_dev: bool = True

    def file(self, folder: Path, split: str) -> Path:
        return folder / self.files.format(split)

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "dev", "test") if self.has_dev else ("train", "test")


TASKS = {
    "tagger": Task("tagger.toml", "ewt/en_ewt-ud-{}.conllu.gz", 0.946),
    "dialogue": Task("dialogue.toml", "swda/{}.csv.gz", 0.76),
    "reviews": Task("reviews.toml", "polarity/{}.jsonl.gz", 0.80),
    "vowels": Task("vowels.toml", "vowels/{}.csv.gz", 0.96, has_dev=False),
    "spelling": Task("spelling.py", "cmudict/{}.txt.gz", 0.31, "word error"),
}


def rgm(command: str, **flags: object) -> str:
    """Run a command as a user would, and give its standard output."""
    words = [f"--{name}={value}" for name, value in flags.items()]
    done = subprocess.run([sys.executable, "-m", "rgm.cli", command, *words], capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(f"{done.stderr}rgm {command} ended with status {done.returncode}")
    return done.stdout


def accuracy(model: Path, file: Path, threads: int) -> float:
    report = json.loads(rgm("test", init_model_path=model, test_data=file, trainer_count=threads, json=True))
    return float(report["evaluators"]["accuracy"])


def word_error(model: Path, file: Path, threads: int) -> float:
    """Each distinct word counts once, and is right if it matches any of its pronunciations."""
    accepted = defaultdict(list)
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        for word, *phonemes in filter(None, map(str.split, lines)):
            accepted[word].append(phonemes)
    records = rgm("predict", init_model_path=model, input=file, trainer_count=threads).splitlines()
    guesses = {record["id"]: record["phonemes"] for record in map(json.loads, records)}
    return sum(guesses[word] not in accepted[word] for word in accepted) / len(accepted)


def _processor_time() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(name: str, options: argparse.Namespace, models: Path) -> list[str]:
    """Training never sees the test file."""
    task, model = TASKS[name], models / name
    files = {f"{split}_data": task.file(options.data, split) for split in task.splits}
    test = files.pop("test_data")
    flags = {"seed": options.seed, "trainer_count": options.threads, **({"num_passes": 1} if options.quick else {})}
    flags["precision"] = options.precision
    began, spent = time.perf_counter(), _processor_time()
    rgm("train", config=EXAMPLES / task.config, save_dir=model, keep_last=1, **files, **flags)
    times = [f"{each:.0f} s" for each in (time.perf_counter() - began, _processor_time() - spent)]
    figure = (accuracy if task.measure == "accuracy" else word_error)(model, test, options.threads)
    reached = figure >= task.goal if task.measure == "accuracy" else figure <= task.goal
    return [f"`{task.config}`", task.measure, f"{figure:.2%}", f"{task.goal:.1%}", "yes" if reached else "no", *times]


def main(arguments: Sequence[str] | None = None) -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.set_defaults(no_peers=True)
    flags.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(TASKS)}; by default all")
    flags.add_argument("--data", type=Path, metavar="FOLDER", required=True, help="see benchmarks/README.md")
    flags.add_argument("--seed", type=int, default=1)
    flags.add_argument("--threads", type=int, default=harness.CORES)
    flags.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    flags.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the models, each under its row's name")
    flags.add_argument("--quick", action="store_true", help="one pass, to see that it runs")
    options = harness.start(flags, arguments, TASKS, ())
    for task in map(TASKS.__getitem__, options.rows):
        for split in task.splits:
            if not task.file(options.data, split).is_file():
                flags.error(f"there is no file {task.file(options.data, split)}; see benchmarks/README.md")
    print(f"- Seed: {options.seed}; threads: {options.threads}; precision: {options.precision}")
    with tempfile.TemporaryDirectory() as scratch:
        harness.table(
            "On the test data",
            ["config", "measure", "measured", "goal", "reached", "training", "processor time"],
            (measure(name, options, options.keep or Path(scratch)) for name in options.rows),
        )


if __name__ == "__main__":
    main()
