"""Peak resident size and time for one update on one very long sample, with a budget and without, beside PyTorch."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from benchmarks import harness, workloads
from benchmarks.harness import duration, megabytes, ratio
from benchmarks.long_sample import SHORT, Usage

MODELS = {"hier": "hier", "chained": "chained", "tagger": "cell"}  # and the workload whose data each reads
ROWS = (*MODELS, "growth")
UNBOUNDED = 2**50  # the default budget would follow this machine's memory
# PyTorch's graph for `chained` has nodes for every word, so it gets fewer. Its memory is linear in the length.
TORCH_SHARES = {"hier": 1, "chained": 50, "tagger": 10}

Measure = Callable[..., Usage]


def measurer(options: Namespace) -> Measure:
    @cache
    def workload(model: str) -> workloads.Workload:
        loaded = replace(workloads.load(MODELS[model], options.data, options.quick), model=model)
        # Compiling would count in a peak, so a process of its own does that first, windows and all.
        harness.isolated("long_sample.in_rgm", loaded, 2 * SHORT, "2MB")
        return loaded

    @cache
    def measure(library: str, model: str, *arguments: object) -> Usage:
        usage: Usage = harness.isolated(f"long_sample.in_{library}", workload(model), *arguments)
        return usage

    return measure


def compared(measure: Measure, model: str, tokens: int, budget: str, peers: Sequence[str]) -> Iterator[list[object]]:
    def row(who: str, count: int, usage: Usage) -> list[object]:
        slowdown = ratio(usage.seconds / count, unbounded.seconds / tokens)
        figures = megabytes(usage.extra), f"{usage.extra / count:,.0f}", duration(usage.seconds), slowdown
        return [model, who, f"{count:,}", *figures]

    unbounded = measure("rgm", model, tokens, UNBOUNDED)
    yield row("rgm, no budget", tokens, unbounded)
    yield row(f"rgm, {budget}", tokens, measure("rgm", model, tokens, budget))
    if "torch" in peers:
        count = tokens // TORCH_SHARES[model]
        yield row("PyTorch", count, measure("torch", model, count))


def growth(measure: Measure, lengths: Sequence[int], budget: str) -> Iterator[list[object]]:
    first = measure("rgm", "hier", lengths[0], budget)
    for tokens in lengths:
        usage = measure("rgm", "hier", tokens, budget)
        sizes = map(megabytes, (usage.extra, usage.extra - first.extra, usage.input - first.input))
        slowdown = ratio(usage.seconds / tokens, first.seconds / lengths[0])
        yield [f"{tokens:,}", *sizes, duration(usage.seconds), slowdown]


def main(arguments: Sequence[str] | None = None) -> None:
    flags = harness.parser(__doc__, ROWS)
    flags.add_argument("--huge", action="store_true", help="take `growth` on to 10,000,000 tokens")
    options = harness.start(flags, arguments, ROWS, ("torch",))
    if options.huge and "growth" not in options.rows:
        flags.error("--huge needs the row `growth`")
    tokens, budget = (3000, "2MB") if options.quick else (1_000_000, "128MB")
    measure, peak = measurer(options), f"peak above {SHORT:,} tokens"
    if models := [name for name in options.rows if name in MODELS]:
        harness.table(
            "One update on one sample",
            ["model", "contestant", "tokens", peak, "bytes a token", "time", "time a token / no budget"],
            (row for model in models for row in compared(measure, model, tokens, budget, options.peers)),
        )
    if "growth" in options.rows:
        harness.table(
            f"Growth of `hier` at {budget}",
            ["tokens", peak, "growth", "growth of the input", "time", "time a token / the first"],
            growth(measure, [tokens // 10, tokens, *([10 * tokens] if options.huge else [])], budget),
        )


if __name__ == "__main__":
    main()
