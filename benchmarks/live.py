"""Streams by id: the memory of a million states, and the time of a feed as the number of idle ids grows."""

from __future__ import annotations

import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rgm
from benchmarks import harness
from benchmarks.harness import duration, megabytes, ratio

ROWS = {"1k": 1000, "100k": 100_000, "1m": 1_000_000}  # live ids
FEEDS = (1, 1000)  # events, each of another id
PAGES, CHUNK = 20, 10_000


class Measured(NamedTuple):
    feeds: list[float]  # the median seconds for each of `FEEDS`
    resident: int  # bytes that the ids add
    peak: int  # the same at its highest, through feeding and saving
    file: int
    save: float
    load: float


def visits(users: Sequence[int], turn: int) -> list[dict[str, object]]:
    time = f"{np.datetime64('2024-01-01T00:00') + turn}"
    return [{"user": f"u{user:07}", "time": time, "page": f"p{(user + turn) % PAGES}"} for user in users]


def drafted(folder: Path) -> rgm.Model:
    """What `rgm init` writes to predict the next page: a GRU over pages and times. Its weights are random."""
    rows = [row for turn in range(10) for row in visits(range(100), 97 * turn**2)]
    (folder / "visits.csv").write_text(
        "user,time,page\n" + "".join(f"{','.join(map(str, each.values()))}\n" for each in rows)
    )
    draft = rgm.init(folder / "visits.csv", "page", next_step=True, output=folder / "visits.toml")
    return rgm.from_config(draft, threads=1)


def bare_bytes(model: rgm.Model) -> int:
    """The size of one id's memories, as float32."""
    return 4 * sum(memory.width for memory in model.job.graph.memories)


def resident() -> int:
    """In bytes. Where the system does not say, the peak stands in for it."""
    status = Path("/proc/self/status")
    found = re.search(r"VmRSS:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else harness.peak_resident()


def measure(ids: int, repeats: int) -> tuple[int, Measured]:
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        model = drafted(folder)
        model.live(top=3).feed(visits(range(min(CHUNK, ids)), 0))  # a feed's scratch memory is no part of the states
        usual, live = resident(), model.live(top=3)
        for start in range(0, ids, CHUNK):
            live.feed(visits(range(start, min(start + CHUNK, ids)), 0))
        medians, turns = [], iter(range(1, sys.maxsize))
        for size in FEEDS:
            feeds = (visits(random.choice(ids, min(size, ids), replace=False), next(turns)) for _ in range(repeats))
            medians.append(statistics.median(harness.seconds(lambda: live.feed(each)) for each in feeds))  # noqa: B023
        held, file = resident() - usual, folder / "live.state"
        save = harness.seconds(lambda: live.save(file))
        peak = harness.peak_resident() - usual
        load = harness.seconds(lambda: model.live(top=3, state=file))
        return bare_bytes(model) * len(live), Measured(medians, held, peak, file.stat().st_size, save, load)


def row(ids: int, repeats: int) -> list[object]:
    bare, found = harness.isolated("live.measure", ids, repeats)
    sizes = [megabytes(each) for each in (bare, found.resident, found.peak, found.file)]
    times = map(duration, (*found.feeds, found.save, found.load))
    return [f"{ids:,}", *sizes, ratio(found.resident, bare) if ids >= ROWS["100k"] else "", *times]


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS, data=False), arguments, ROWS, ())
    scale, repeats = (1000, 2) if options.quick else (1, 51)
    sizes = ["bare states", "resident", "peak", "file", "resident over bare"]
    harness.table(
        "Streams by id, on one thread",
        ["live ids", *sizes, *(f"a feed of {each:,}" for each in FEEDS), "save", "load"],
        (row(ROWS[name] // scale, repeats) for name in options.rows),
    )


if __name__ == "__main__":
    main()
