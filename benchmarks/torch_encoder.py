"""A warm training pass of `hier` in PyTorch, with `rgm.torch.Module` as its encoder and with PyTorch's own layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import rgm.torch
from benchmarks import harness, rgm_models, torch_models, workloads
from benchmarks.workloads import VOCABULARY, Columns, Workload
from rgm import layers
from rgm.layers.base.layer import Layer


class Hier(torch_models.Network):
    """The twin of `torch_models.Hier`. Its last layer, cost and optimiser are PyTorch's."""

    def __init__(self, hidden: int, classes: int) -> None:
        def define() -> Layer:
            sentences = layers.last_seq(layers.lstm(rgm_models.embedded(), hidden, levels=1), levels=1)
            return layers.last_seq(layers.lstm(sentences, hidden))

        super().__init__(hidden, classes)
        del self.table
        self.encoder = rgm.torch.Module(rgm.build(define, {"words": rgm.InputType("ids", VOCABULARY, 2)}))

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        return batch["words"], torch.tensor(batch["label"])

    def forward(self, words: list[Any], labels: Tensor) -> Tensor:
        return self.cost(self.encoder(words=words), labels)


def train(workload: Workload, patience: float) -> float:
    return torch_models.train(workload, patience, Hier)


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ["hier"]), arguments, ["hier"], ["torch"])
    workload, patience = workloads.load("hier", options.data, options.quick), 0.0 if options.quick else 5.0
    own = harness.isolated("torch_encoder.train", workload, patience)
    peer = harness.isolated("torch_models.train", workload, patience) if options.peers else None
    harness.table(
        "One training pass in PyTorch",
        ["with rgm's encoder", "all PyTorch", "ratio"],
        [[harness.duration(own), harness.duration(peer), harness.ratio(peer, own)]],
    )


if __name__ == "__main__":
    main()
