"""How rgm's speed holds up with a user's own cell, more threads, other lengths and sizes, and denormals."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks import harness, workloads
from benchmarks.harness import duration, ratio, table
from benchmarks.workloads import Workload, tagging

USUAL_LENGTH, USUAL_BATCH = 25, 32


def _hier(options: Namespace) -> Workload:
    """Half of the speed workload, which is enough to compare rgm with itself."""
    whole = workloads.load("hier", options.data, options.quick)
    return replace(whole, columns={name: items[: len(items) // 2] for name, items in whole.columns.items()})


def _passes(options: Namespace) -> int:
    return 1 if options.quick else 3


def _against_first(names: Sequence[str], times: Sequence[float]) -> list[list[str]]:
    return [[name, duration(time), ratio(time, times[0])] for name, time in zip(names, times, strict=True)]


def written(options: Namespace) -> None:
    hier, models = _hier(options), ("hier", "written", "written with peepholes")
    times = harness.isolated("rgm_training.train_each", [replace(hier, model=m) for m in models], _passes(options))
    rows = _against_first(["built-in", *models[1:]], times)
    table("An LSTM from plain layers, in `hier`", ["LSTM", "a pass", "/ built-in"], rows)


def threads(options: Namespace) -> None:
    hier = _hier(options)
    one, two = (harness.isolated("rgm_training.train", hier, _passes(options), count) for count in (1, 2))
    unset = harness.isolated("rgm_training.train", hier, 1)
    rates = [harness.product_rate(count, options.quick) for count in (1, 2)]
    rows = [
        ["`hier`, a pass", duration(one.seconds), duration(two.seconds), ratio(one.seconds, two.seconds)],
        ["matrix product", *(f"{rate / 1e9:.0f} GFLOP/s" for rate in rates), ratio(rates[1], rates[0])],
    ]
    table("Two threads against one", ["work", "1 thread", "2 threads", "speed-up"], rows)
    busy = [[name, f"{each.busy_cores:.2f}"] for name, each in (("1", one), ("2", two), ("by default", unset))]
    table("Busy cores, with no environment variables", ["threads", "processor time / wall time"], busy)


def tenfold(options: Namespace) -> None:
    length, batch, tokens = (2, 2, 40) if options.quick else (USUAL_LENGTH, USUAL_BATCH, 80_000)
    shapes = [(length, batch), (10 * length, batch), (length, 10 * batch), (10 * length, 10 * batch)]
    cases = [tagging([length] * max(batch, tokens // length), batch) for length, batch in shapes]
    times = harness.isolated("rgm_training.train_each", cases, _passes(options))
    each = [time / case.tokens for time, case in zip(times, cases, strict=True)]
    rows = _against_first([f"{length} x {batch}" for length, batch in shapes], each)
    table("Ten times the length or the batch: training an LSTM tagger", ["length x batch", "a token", "/ usual"], rows)


def lengths(options: Namespace) -> None:
    *shorter, longest = (10, 40) if options.quick else (100, 400, 1000, 4000)
    batches = [*([length] * 4 for length in (*shorter, longest)), [longest], [longest, 1, 1, 1]]
    cases = [tagging(batch, len(batch)) for batch in batches]
    times = harness.isolated("rgm_training.differentiate_each", cases, 0.0 if options.quick else 0.5)
    names, each = list(map(str, batches)), [time / case.tokens for time, case in zip(times, cases, strict=True)]
    header = ["lengths", "a token", "/ the first"]
    table("Length: forward and backward in an LSTM tagger", header, _against_first(names[:-2], each[:-2]))
    table("Short samples beside a long one", header, _against_first(names[-2:], each[-2:]))


def sizes(options: Namespace) -> None:
    def case(hidden: int, classes: int, batches: int) -> Workload:
        length, batch, batches = (3, 2, 1) if options.quick else (USUAL_LENGTH, USUAL_BATCH, batches)
        return tagging([length] * batch * batches, batch, classes, hidden)

    cases = [case(50, 20, 24), case(100, 20, 16), case(128, 20, 16), case(200, 20, 12), case(500, 20, 4)]
    cases.append(case(128, 10_000, 3))
    own = harness.isolated("rgm_training.train_each", cases, _passes(options))
    torch = [None] * len(cases)
    if "torch" in options.peers:
        torch = harness.isolated("torch_models.train_each", cases, 0.0 if options.quick else 0.7)

    def rows() -> Iterator[list[object]]:
        usual = own[2] / cases[2].flops
        for each, time, peer in zip(cases, own, torch, strict=True):
            costs = [spent and duration(spent / each.flops * 1e9) for spent in (time, peer)]
            yield [each.hidden, f"{each.classes:,}", *costs, ratio(time / each.flops, usual), ratio(peer, time)]

    header = ["hidden", "classes", "rgm, a GFLOP", "PyTorch, a GFLOP", "rgm / rgm at 128", "PyTorch / rgm"]
    table("Sizes: training an LSTM tagger", header, rows())


def denormals(options: Namespace) -> None:
    def row(cell: str) -> list[str]:
        length, patience = (10, 0.0) if options.quick else (2000, 0.5)
        (usual, *fading), restored = harness.isolated("rgm_training.fading", cell, length, patience)
        return [cell, duration(usual), *(ratio(time, usual) for time in fading), "yes" if restored else "NO"]

    header = ["cell", "random numbers", "inputs 0.1 / random", "inputs -0.1 / random", "caller's mode restored"]
    table("Denormals: forward and backward with all weights -0.1", header, map(row, ("LSTM", "GRU")))


ROWS = {each.__name__: each for each in (written, threads, tenfold, lengths, sizes, denormals)}


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS), arguments, ROWS, ("torch",))
    for name in options.rows:
        ROWS[name](options)


if __name__ == "__main__":
    main()
