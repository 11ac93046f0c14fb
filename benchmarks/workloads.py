"""The models' sizes and their data, real or generated, as nested lists of ids that every contestant can read."""

from __future__ import annotations

import csv
import gzip
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

Columns = dict[str, list[Any]]  # by field, an item for each sample
VOCABULARY, WIDTH, LETTERS = 10_000, 128, 32
ITEMS, PARAMETERS, NARROW = 23_716, 37, 64
UNKNOWN, MARK = 0, 1
FIXED_LENGTH = 100
HEADS = 2


@dataclass(frozen=True)
class Workload:
    model: str  # a function of `rgm_models`, and a key of each peer's `MODELS`
    columns: Columns
    batch: int
    classes: int
    hidden: int = WIDTH
    precision: str = "float32"

    @property
    def tokens(self) -> int:
        return len(leaves(self.columns["words"]))

    @property
    def vocabulary(self) -> int:
        """The number of different `words`."""
        return {"attend": LETTERS, "items": self.classes, "events": PARAMETERS}.get(self.model, VOCABULARY)

    def batches(self) -> Iterator[Columns]:
        for start in range(0, len(self.columns["words"]), self.batch):
            yield {name: items[start : start + self.batch] for name, items in self.columns.items()}

    @property
    def flops(self) -> int:
        """Of a training pass in the plain mathematics: matrix products only, with no padding and no short cuts."""
        words, hidden = self.columns["words"], self.hidden
        lstm, upper_lstm = 4 * hidden * (WIDTH + hidden), 8 * hidden**2
        gru, upper_gru = 3 * hidden * (WIDTH + hidden), 6 * hidden**2
        products = hidden * self.classes * len(leaves(self.columns["label"]))
        match self.model:
            case "hier":
                products += lstm * self.tokens + upper_lstm * sum(map(len, words))
            case "chained":
                products += gru * self.tokens + upper_gru * sum(map(len, words))
            case "cell":
                products += 2 * hidden * (WIDTH + hidden) * self.tokens
            case "attend":
                for letters, sounds in zip(words, self.columns["label"], strict=True):
                    decoder = gru + 4 * hidden**2 + 2 * hidden * len(letters)
                    products += (gru + hidden**2) * len(letters) + decoder * len(sounds)
            case "fixed":
                products += (lstm + upper_lstm) * self.tokens
            case "items":
                products += upper_gru * self.tokens
            case "events":
                products += upper_gru * sum(map(len, words))
            case "linear":
                products += 2 * hidden * (WIDTH + hidden) * self.tokens
            case "tagger":
                products += lstm * self.tokens
            case _:
                raise ValueError(f"there is no count of operations for '{self.model}'")
        return 6 * products  # a multiplication and an addition, forward and for each of two gradients


def leaves(nested: list[Any]) -> list[Any]:
    while nested and isinstance(nested[0], list):
        nested = list(chain.from_iterable(nested))
    return nested


# By name: samples, batch size, classes and hidden size.
SIZES = {
    "hier": (256, 16, 2, WIDTH),
    "chained": (64, 8, 48, WIDTH),
    "cell": (4096, 32, 20, WIDTH),
    "attend": (4096, 64, 48, WIDTH),
    "fixed": (256, 64, 2, 256),
    "items": (512, 64, ITEMS, NARROW),
    "events": (2048, 32, 2, NARROW),
    "linear": (256, 16, 2, WIDTH),
}


def load(name: str, folder: Path | None, quick: bool = False) -> Workload:
    count, batch, classes, hidden = SIZES[name]
    if quick:
        count, batch = 4, 2
    words, labels = _READERS[name](folder, count) if folder else _generated(name, count, classes)
    if name == "fixed":
        words = [np.resize(leaves(document), FIXED_LENGTH).tolist() for document in words]
    if name == "linear":
        words = list(map(leaves, words))
    if quick:
        words = [sample[:4] for sample in words]
        labels = [label[:4] if isinstance(label, list) else label for label in labels]
    columns = {"words": words, "label": labels}
    if name == "attend":
        columns |= {"before": [[MARK, *each] for each in labels], "label": [[*each, MARK] for each in labels]}
    if name == "events":  # its words are pairs of a parameter and a value
        columns["words"] = [[[parameter for parameter, _ in moment] for moment in stay] for stay in words]
        columns["values"] = [[[[value] for _, value in moment] for moment in stay] for stay in words]
    return Workload(name, columns, batch, classes, hidden)


def documents(cell: str, folder: Path | None, quick: bool = False) -> Workload:
    """The first documents of `hier`, each as one sequence of words, for one of `rgm_models.CELLS`."""
    hier = load("hier", folder, quick)
    words, labels = [leaves(each) for each in hier.columns["words"][:64]], hier.columns["label"][:64]
    gaps = {"gaps": list(map(gaps_of, words))} if cell == "decay_gru" else {}
    return Workload(cell, {"words": words, "label": labels, **gaps}, hier.batch, hier.classes)


def gaps_of(words: Sequence[int]) -> list[list[float]]:
    """A made-up gap in time before each word."""
    return [[word % 4 / 2] for word in words]


def measurements(batch: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A batch of `events` as flat rows: their parameters, values [rows, 1] and places in a block [moment, stay]."""
    stays = batch["words"]
    places = [
        step * len(stays) + number for number, stay in enumerate(stays) for step, ids in enumerate(stay) for _ in ids
    ]
    return np.array(leaves(stays)), np.array(leaves(batch["values"]), np.float32)[:, None], np.array(places)


def tagging(lengths: Sequence[int], batch: int, classes: int = 20, hidden: int = WIDTH) -> Workload:
    """Generated sequences of the given lengths, with a label for each word."""
    words = _sequences(np.random.default_rng(0), lengths)
    labels = [[word % classes for word in sentence] for sentence in words]
    return Workload("tagger", {"words": words, "label": labels}, batch, classes, hidden)


# Generated data, with about the lengths of the real


def _generated(name: str, count: int, classes: int) -> tuple[list[Any], list[Any]]:
    random = np.random.default_rng(0)

    def lengths(count: int, mean: float, deviation: float) -> list[int]:
        drawn = random.gamma((mean / deviation) ** 2, deviation**2 / mean, count)
        return [max(1, round(length)) for length in drawn]

    if name == "cell":
        words = _sequences(random, lengths(count, 16, 12))
        return words, [[word % classes for word in sentence] for sentence in words]
    if name == "attend":
        words = _sequences(random, lengths(count, 7.5, 2.2), LETTERS)
        return words, [word[: round(0.85 * len(word))] for word in words]
    if name == "items":
        users = _sequences(random, [1 + length for length in lengths(count, 22, 30)], ITEMS)
        return [user[:-1] for user in users], [user[1:] for user in users]
    if name == "events":
        stays = [_sequences(random, lengths(moments, 5.8, 3), PARAMETERS) for moments in lengths(count, 75, 23)]
        measured = [[list(zip(ids, random.random(len(ids)).tolist(), strict=True)) for ids in stay] for stay in stays]
        return measured, [stay[-1][0] % classes for stay in stays]
    if name == "chained":
        talks = [_sequences(random, lengths(turns, 7.3, 7.5)) for turns in lengths(count, 190, 70)]
        return talks, [[turn[-1] % classes for turn in talk] for talk in talks]
    texts = [_sequences(random, lengths(sentences, 23, 12.5)) for sentences in lengths(count, 32, 15)]
    return texts, [text[0][0] % classes for text in texts]


def _sequences(random: np.random.Generator, lengths: Sequence[int], size: int = VOCABULARY) -> list[Any]:
    """Ids whose frequencies follow Zipf's law."""
    weights = np.cumsum(1 / np.arange(1, size - MARK))
    ids = MARK + 1 + np.searchsorted(weights, weights[-1] * random.random(sum(lengths)))
    return [part.tolist() for part in np.split(ids, np.cumsum(lengths)[:-1])]


# Real data


def _required(file: Path) -> Path:
    if not file.is_file():
        sys.exit(f"{file} is missing. benchmarks/README.md lists the files that --data needs.")
    return file


def _lines(file: Path) -> Iterator[str]:
    with gzip.open(_required(file), "rt", encoding="utf-8", newline="") as lines:
        yield from lines


def _numbered(nested: list[Any]) -> list[Any]:
    """Strings as ids, the commonest first."""
    commonest = Counter(leaves(nested)).most_common(VOCABULARY - MARK - 1)
    ids = {text: MARK + 1 + place for place, (text, _) in enumerate(commonest)}

    def replaced(items: list[Any]) -> list[Any]:
        return [ids.get(item, UNKNOWN) if isinstance(item, str) else replaced(item) for item in items]

    return replaced(nested)


def _reviews(folder: Path, count: int) -> tuple[list[Any], list[Any]]:
    reviews = list(map(json.loads, islice(_lines(folder / "polarity/train.jsonl.gz"), count)))
    return _numbered([each["text"] for each in reviews]), [int(each["label"] == "pos") for each in reviews]


def _dialogues(folder: Path, count: int) -> tuple[list[Any], list[Any]]:
    turns, acts = defaultdict(list), defaultdict(list)
    for row in csv.DictReader(_lines(folder / "swda/train.csv.gz")):
        if len(turns) == count and row["dialogue_id"] not in turns:
            break
        if words := row["text"].lower().split():
            turns[row["dialogue_id"]].append(words)
            acts[row["dialogue_id"]].append(row["act"])
    return _numbered([*turns.values()]), _numbered([*acts.values()])


def _treebank(folder: Path, count: int) -> tuple[list[Any], list[Any]]:
    forms: list[list[str]] = []
    tags: list[list[str]] = []
    for line in _lines(folder / "ewt/en_ewt-ud-train.conllu.gz"):
        place, *cells = line.split("\t")
        if place == "1":
            forms.append([])
            tags.append([])
        if place.isdigit():
            forms[-1].append(cells[0])
            tags[-1].append(cells[2])
    return _numbered(forms[:count]), _numbered(tags[:count])


def _pronunciations(folder: Path, count: int) -> tuple[list[Any], list[Any]]:
    # The file is in alphabetical order, so take entries from all through it.
    entries = list(map(str.split, islice(_lines(folder / "cmudict/train.txt.gz"), 0, 26 * count, 26)))
    return _numbered([list(word) for word, *_ in entries]), _numbered([sounds for _, *sounds in entries])


def _reviewed_items(folder: Path, count: int) -> tuple[list[Any], list[Any]]:
    by_user = defaultdict(list)
    for row in csv.DictReader(_lines(folder / "video/events.csv.gz")):
        by_user[row["user_id"]].append(int(row["item_id"]))
    users = [items for items in by_user.values() if len(items) > 1][:count]
    return [items[:-1] for items in users], [items[1:] for items in users]


def _stays(folder: Path, count: int) -> tuple[list[Any], list[Any]]:
    """Each measurement is its parameter's number, and its value's rank within that parameter from 0 to 1."""
    died = {
        int(row["stay_id"]): int(row["died"])
        for row in islice(csv.DictReader(_lines(folder / "icu/train.csv.gz")), count)
    }
    query = """
        SELECT stay_id, minute, dense_rank() OVER (ORDER BY parameter) - 1,
            percent_rank() OVER (PARTITION BY parameter ORDER BY value)
        FROM read_parquet(?) WHERE stay_id IN (SELECT unnest(?)) ORDER BY ALL"""
    stays: dict[int, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    with duckdb.connect() as database:
        rows = database.execute(query, [str(_required(folder / "icu/events.parquet")), list(died)]).fetchall()
    for stay, minute, *measurement in rows:
        stays[stay][minute].append(tuple(measurement))
    return [list(moments.values()) for moments in stays.values()], [died[stay] for stay in stays]


_READERS = {
    **dict.fromkeys(("hier", "fixed", "linear"), _reviews),
    "chained": _dialogues,
    "cell": _treebank,
    "attend": _pronunciations,
    "items": _reviewed_items,
    "events": _stays,
}
