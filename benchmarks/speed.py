"""A warm training pass (batching, forward, backward and Adam) on eight workloads, beside PyTorch and JAX."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import harness, workloads
from benchmarks.harness import duration, ratio

ROWS = tuple(workloads.SIZES)
# PyTorch has no scan, and JAX no fused cell. Each runs what it can be good at.
WORKLOADS_OF = {"torch": set(ROWS) - {"linear"}, "jax": {"chained", "cell", "attend", "events", "linear"}}


def race(name: str, options: argparse.Namespace, environment: dict[str, str], rate: float) -> list[object]:
    plain = workloads.load(name, options.data, options.quick)
    workload = replace(plain, precision=options.precision)
    passes, patience = (2, 0.0) if options.quick else (4, 3.0)
    entries = [(peer, plain) for peer in options.peers if name in WORKLOADS_OF[peer]]
    if options.precision != plain.precision and ("torch", plain) in entries:
        entries.append(("torch", workload))
    own, peers = math.inf, dict[str, float]()
    for _ in range(options.rounds):
        own = min(own, harness.isolated("rgm_training.train", workload, passes, environment=environment).seconds)
        for peer, given in entries:
            tuned = environment | harness.TUNED_ALLOCATOR
            seconds = harness.isolated(f"{peer}_models.train", given, patience, environment=tuned)
            peers[peer] = min(peers.get(peer, math.inf), seconds)
    times, useful = map(duration, (own, peers.get("torch"), peers.get("jax"))), workload.flops / own
    lead = ratio(min(peers.values(), default=None), own)
    return [name, f"{workload.tokens:,}", *times, lead, f"{useful / 1e9:.0f}", f"{useful / rate:.0%}"]


def main(arguments: Sequence[str] | None = None) -> None:
    flags = harness.parser(__doc__, ROWS, rounds=True)
    flags.add_argument("--avx2", action="store_true", help="limit every contestant to AVX2")
    precisions = "float32", "bfloat16"
    flags.add_argument("--precision", choices=precisions, default="float32", help="PyTorch may keep to float32")
    options = harness.start(flags, arguments, ROWS, ("torch", "jax"))
    environment = harness.AVX2 if options.avx2 else {}
    rate = harness.product_rate(harness.CORES, options.quick, environment)
    print(f"- Matrix-product rate: {rate / 1e9:.0f} GFLOP/s")
    harness.table(
        f"One training pass in {options.precision}" + (", limited to AVX2" if options.avx2 else ""),
        ["workload", "tokens", "rgm", "PyTorch", "JAX", "faster peer / rgm", "useful GFLOP/s", "share of the rate"],
        (race(name, options, environment, rate) for name in options.rows),
    )


if __name__ == "__main__":
    main()
