"""Reading event tables and predicting many tiny samples, beside pandas; and training on a table larger than memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import duration, megabytes, ratio

TIMESTAMPS = {"iso": "%Y-%m-%dT%H:%M:%S", "us": "%m/%d/%Y %I:%M:%S %p"}
ROWS = (*TIMESTAMPS, "parquet", "predict", "large")
EVENTS_FOR_EACH_USER = 20
EVENT_MODEL = """
data = { format = "csv", group_by = "user", order_by = "time" }
inputs = { event = {}, price = { kind = "numbers" }, time = { kind = "time" } }
layers.steps = { type = "fc", input = [{ type = "embedding", input = "event", size = 8 }, "price", "time"], size = 16 }
layers.user = { type = "last_seq", input = { type = "simple_gru", input = "steps", size = 16 } }
targets.churn = { input = "user", per = "sample" }
training = { batch_size = 256, num_passes = 1, learning_method = "adam" }
"""
TEXT_MODEL = """
data = { format = "csv" }
inputs.text = { split = "spaces" }
layers.mean = { type = "pooling", pooling_type = "avg", input = { type = "embedding", input = "text", size = 16 } }
targets.label = { input = "mean" }
"""


# The data


def write_events(path: Path, count: int, timestamp: str = TIMESTAMPS["iso"]) -> None:
    """A shop's events in no order, made by DuckDB from hashes of the rows' numbers."""
    import duckdb

    moment = "TIMESTAMP '2023-01-01' + to_seconds(hash(n, 1) % 30000000)"
    time = moment if path.suffix == ".parquet" else f"strftime({moment}, '{timestamp}')"
    duckdb.execute("SET enable_progress_bar = false").execute(
        f"""COPY (
            SELECT 'u' || id AS user, {time} AS time, 'e' || hash(n, 2) % 500 AS event,
                (hash(n, 3) % 10000) / 100 AS price, id % 3 = 0 AS churn
            FROM (SELECT range AS n, hash(range) % {count // EVENTS_FOR_EACH_USER} AS id FROM range({count}))
        ) TO ?""",
        [str(path)],
    )


def write_texts(path: Path, count: int) -> None:
    words = np.random.default_rng(0).zipf(1.3, (count, 4)) % 1000
    lines = (f"s{n},w{a} w{b} w{c} w{d},{'yes' if a % 2 else 'no'}\n" for n, (a, b, c, d) in enumerate(words.tolist()))
    path.write_text("id,text,label\n" + "".join(lines))


# The contestants, each of which runs in a process of its own


def read_in_rgm(path: Path, patience: float) -> float:
    from rgm.readers import Encoding, Field, Format

    fields = [Field("event"), Field("price", "numbers"), Field("churn", target=True, per="sample")]
    format = Format("csv", group_by="user", order_by="time")
    return harness.fastest(lambda: Encoding.fit(format, fields, path), patience)


def read_in_pandas(path: Path, patience: float, timestamp: str | None) -> float:
    import pandas as pd

    def read() -> object:
        table = pd.read_csv(path, parse_dates=["time"], date_format=timestamp) if timestamp else pd.read_parquet(path)
        table["user"] = pd.factorize(table["user"])[0]
        table = table.sort_values(["user", "time"], kind="stable")
        price, labels = table["price"], table.groupby("user")["churn"].first()
        return pd.factorize(table["event"]), (price - price.mean()) / price.std(), np.bincount(table["user"]), labels

    return harness.fastest(read, patience)


def predict_in_rgm(texts: Path, output: Path, patience: float) -> float:
    model = _model(TEXT_MODEL, texts)
    return harness.fastest(lambda: model.predict_to_file(texts, output), patience)


def predict_in_pandas(texts: Path, output: Path, patience: float) -> float:
    """The same arithmetic in NumPy, with random weights."""
    import pandas as pd

    random, vocabulary = np.random.default_rng(0), pd.Index([f"w{number}" for number in range(1000)])
    vectors, weights = random.standard_normal((1000, 16), np.float32), random.standard_normal(16, np.float32)

    def predict() -> None:
        table = pd.read_csv(texts, usecols=["id", "text"])
        words = table.pop("text").str.split()
        lengths = words.str.len().to_numpy()
        sums = np.add.reduceat(vectors[vocabulary.get_indexer(words.explode())], lengths.cumsum() - lengths)
        yes = 1 / (1 + np.exp(-sums @ weights / lengths))
        table = table.assign(label=np.where(yes > 0.5, "yes", "no"), no=1 - yes, yes=yes)
        if output.suffix == ".csv":
            table.to_csv(output, index=False)
        else:
            table.to_json(output, orient="records", lines=True)

    return harness.fastest(predict, patience)


def train_in_rgm(events: Path) -> tuple[float, int]:
    """The time to read the events and train for a pass, and the process's peak."""
    return harness.seconds(lambda: _model(EVENT_MODEL, events).fit()), harness.peak_resident()


def _model(config: str, data: Path) -> Any:
    import rgm

    data.with_suffix(".toml").write_text(config)
    return rgm.from_config(data.with_suffix(".toml"), train_data=data)


# The tables


def compared(name: str, job: str, peers: Sequence[str], *arguments: object, extra: Sequence[object] = ()) -> list[str]:
    ours = harness.isolated(f"tables.{job}_in_rgm", *arguments)
    theirs = harness.isolated(f"tables.{job}_in_pandas", *arguments, *extra) if "pandas" in peers else None
    return [name, duration(ours), duration(theirs), ratio(theirs, ours)]


def reading(
    folder: Path, kinds: Sequence[str], count: int, peers: Sequence[str], patience: float
) -> Iterator[list[str]]:
    for kind in kinds:
        path = folder / (f"{kind}.csv" if kind in TIMESTAMPS else "events.parquet")
        write_events(path, count, TIMESTAMPS.get(kind, ""))
        yield compared(kind, "read", peers, path, patience, extra=[TIMESTAMPS.get(kind)])


def predicting(folder: Path, count: int, peers: Sequence[str], patience: float) -> Iterator[list[str]]:
    write_texts(folder / "texts.csv", count)
    for kind in ("jsonl", "csv"):
        yield compared(kind, "predict", peers, folder / "texts.csv", folder / f"out.{kind}", patience)


def growth(folder: Path, counts: Sequence[int]) -> Iterator[list[str]]:
    path, first = folder / "large.csv", None
    write_events(path, 1000)
    harness.isolated("tables.train_in_rgm", path)  # so that compiling is not counted
    for count in counts:
        write_events(path, count)
        time, peak = harness.isolated("tables.train_in_rgm", path)
        first = first or time / count
        yield [f"{count:,}", megabytes(peak), duration(time), ratio(time / count, first)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS, data=False), arguments, ROWS, ("pandas",))
    count, patience = (2000, 0.0) if options.quick else (2_000_000, 5.0)
    columns = ["rgm", "pandas", "pandas / rgm"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if kinds := [name for name in options.rows if name in (*TIMESTAMPS, "parquet")]:
            rows = reading(folder, kinds, count, options.peers, patience)
            harness.table(f"Grouping, ordering and encoding {count:,} events", ["file", *columns], rows)
        if "predict" in options.rows:
            rows = predicting(folder, count // 2, options.peers, patience)
            harness.table(f"Predicting {count // 2:,} texts of four words, file to file", ["output", *columns], rows)
        if "large" in options.rows:
            header = ["events", "peak resident size", "time", "time an event / the first"]
            harness.table(
                "Reading a CSV and training for a pass", header, growth(folder, [count, 5 * count, 10 * count])
            )


if __name__ == "__main__":
    main()
