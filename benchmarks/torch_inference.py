"""Prediction in PyTorch, with given weights."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.ao.quantization import quantize_dynamic

from benchmarks.lstm import Array, Classifier, Lstm, padded


def _lstm(weights: Lstm, threads: int) -> nn.LSTM:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    lstm = nn.LSTM(len(weights.input), weights.hidden)
    given = {"weight_ih": weights.input.T, "weight_hh": weights.recurrent.T, "bias_ih": weights.bias}
    given["bias_hh"] = 0 * weights.bias
    lstm.load_state_dict({f"{name}_l0": torch.tensor(values) for name, values in given.items()})
    return lstm.eval()


def classifier(weights: Classifier, threads: int) -> Callable[[list[list[int]]], Array]:
    lstm, table, scores = _lstm(weights.lstm, threads), torch.tensor(weights.table), torch.tensor(weights.scores)

    @torch.inference_mode()
    def predict(sentences: list[list[int]]) -> Array:
        # Padded rather than packed, since packed sequences miss the fused kernel.
        ids, lengths = map(torch.from_numpy, padded(sentences))
        outputs, _ = lstm(nn.functional.embedding(ids, table))
        last = outputs[-1] if len(sentences) == 1 else outputs[lengths - 1, torch.arange(len(sentences))]
        return (last @ scores).softmax(dim=1).numpy()

    return predict


def recurrence(weights: Lstm, bits: int, threads: int) -> Callable[[Array], Callable[[], Array]]:
    network = nn.Sequential(_lstm(weights, threads))
    if bits == 8:
        network = quantize_dynamic(network, {nn.LSTM}, torch.qint8)
    return lambda inputs: torch.inference_mode()(lambda: network(torch.from_numpy(inputs))[0].numpy())
