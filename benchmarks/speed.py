"""A warm training pass (batching, forward, backward and Adam) on five workloads, beside PyTorch and JAX."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from benchmarks import harness, workloads
from benchmarks.harness import duration, ratio

ROWS = tuple(workloads.SIZES)
IN_JAX = ("chained", "cell", "attend")


def race(name: str, options: argparse.Namespace, environment: dict[str, str], rate: float) -> list[object]:
    workload = workloads.load(name, options.data, options.quick)
    passes, patience = (2, 0.0) if options.quick else (4, 5.0)
    own = harness.isolated(
        "rgm_training.train", workload, passes, None, options.precision, environment=environment
    ).seconds
    peers = {
        peer: harness.isolated(f"{peer}_models.train", workload, patience, environment=environment)
        for peer in options.peers
        if peer == "torch" or name in IN_JAX
    }
    if options.precision == "bfloat16" and "torch" in peers:
        mixed = harness.isolated("torch_models.train", workload, patience, None, True, environment=environment)
        peers["torch"] = min(peers["torch"], mixed)
    times, useful = map(duration, (own, peers.get("torch"), peers.get("jax"))), workload.flops / own
    lead = ratio(min(peers.values(), default=None), own)
    return [name, f"{workload.tokens:,}", *times, lead, f"{useful / 1e9:.0f}", f"{useful / rate:.0%}"]


def main(arguments: Sequence[str] | None = None) -> None:
    flags = harness.parser(__doc__, ROWS)
    flags.add_argument("--avx2", action="store_true", help="limit every contestant to AVX2")
    flags.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        default="float32",
        help="with bfloat16, PyTorch gets the faster of autocast and float32",
    )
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
