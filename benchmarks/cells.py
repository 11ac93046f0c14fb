"""The recurrent cells and self-attention beside outside implementations: their agreement, and a training pass."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from benchmarks import harness, rgm_models, workloads
from benchmarks.harness import duration, ratio

ROWS = tuple(rgm_models.CELLS)
LENGTHS = (150, 1, 32, 45)  # around the chunks and blocks of both sides
TOLERANCE = 1e-4


def race(name: str, options: argparse.Namespace) -> list[object]:
    errors: Sequence[object] = (None, None)
    if "cells" in options.peers:
        found = harness.isolated("torch_cells.differences", name, LENGTHS)
        if not all(each <= TOLERANCE for each in found):
            sys.exit(f"{name} differs from its peer by {found[0]:.1e} in values and {found[1]:.1e} in gradients")
        errors = [f"{each:.0e}" for each in found]
    workload = workloads.documents(name, options.data, options.quick)
    passes, patience = (2, 0.0) if options.quick else (4, 2.0)
    own = harness.isolated("rgm_training.train", workload, passes).seconds
    targets = {"cells": "torch_cells.train", "jax": "jax_cells.train"}
    peers = [
        harness.isolated(each, workload, patience) if peer in options.peers else None for peer, each in targets.items()
    ]
    return [name, *errors, *map(duration, (own, *peers)), ratio(min(filter(None, peers), default=None), own)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS), arguments, ROWS, ("cells", "jax"))
    harness.table(
        f"One training pass over {workloads.documents('lstm', options.data, options.quick).tokens:,} tokens",
        ["layer", "error in values", "in gradients", "rgm", "PyTorch", "JAX", "faster peer / rgm"],
        (race(name, options) for name in options.rows),
    )


if __name__ == "__main__":
    main()
