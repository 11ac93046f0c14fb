"""Two ranks of one thread beside one rank of two threads, and the bytes that a rank receives for an update."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import harness, workloads
from benchmarks.harness import duration, ratio

ROWS = tuple(workloads.SIZES)


def train(name: str, data: Path | None, quick: bool, threads: int) -> None:
    """As one of the ranks: a pass to warm up and then some more, of which the first rank prints the fastest."""
    from benchmarks import rgm_models
    from rgm import Model
    from rgm.distributed.sharing import joined
    from rgm.readers.memory_source import Samples
    from rgm.runtime import feed

    workload = workloads.load(name, data, quick)
    job = rgm_models.build(workload).job
    source = Samples(job.graph.inputs, feed.checked(workload.columns, job.graph.inputs, list(workload.columns)))
    with joined() as ranks:
        reports = Model(replace(job, train=source), threads=threads).fit(num_passes=2 if quick else 4)
        updates = sum(report.batches for report in reports)
        received = sum(ranks.all_gather(getattr(ranks, "received", 0))) / ranks.size / updates
    if ranks.is_first:
        seconds = min(report.seconds / report.batches for report in reports[1:])
        print(json.dumps({"seconds": seconds, "bytes": received, "cost": reports[-1].cost}))


def launched(name: str, options: argparse.Namespace, ranks: int, threads: int) -> dict[str, float]:
    launcher = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if launcher is None:
        sys.exit("There is no mpiexec. Install it with: pip install mpi4py mpich")
    command = [sys.executable, "-m", "benchmarks.mpi", name, f"--threads={threads}", *["--quick"] * options.quick]
    command += [f"--data={options.data.resolve()}"] if options.data else []
    done = subprocess.run([launcher, "-n", str(ranks), *command], cwd=harness.ROOT, stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def race(name: str, options: argparse.Namespace) -> list[object]:
    """The two take turns, so that other work on the machine hinders both alike."""
    turns = [(launched(name, options, 1, 2), launched(name, options, 2, 1)) for _ in range(1 if options.quick else 3)]
    threads, ranks = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*turns, strict=True))
    times = duration(threads["seconds"]), duration(ranks["seconds"]), ratio(ranks["seconds"], threads["seconds"])
    return [name, *times, f"{ranks['bytes']:,.0f}", f"{threads['cost']:.4g}", f"{ranks['cost']:.4g}"]


def main(arguments: Sequence[str] | None = None) -> None:
    flags = harness.parser(__doc__, ROWS)
    flags.add_argument("--threads", type=int, help="be one rank of a launch, with this many threads, for one row")
    if (given := flags.parse_args(arguments)).threads:
        return train(given.rows[0], given.data, given.quick, given.threads)
    options = harness.start(flags, arguments, ROWS, ())
    harness.table(
        "One update",
        ["workload", "2 threads", "2 ranks", "ranks / threads", "bytes a rank", "last cost, threads", "and ranks"],
        (race(name, options) for name in options.rows),
    )


if __name__ == "__main__":
    main()
