"""Outside implementations of the cells in PyTorch, with the way from their parameters to rgm's.

A peer maps rows of [batch, steps, width] to the same. `roles` gives rgm's parameters by role, from `get`, which reads
either a parameter or its gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

import rgm
from benchmarks import rgm_models, torch_models
from benchmarks.workloads import HEADS, WIDTH, Columns, Workload, gaps_of
from rgm import layers

Getter = Callable[[Tensor], Tensor]
Roles = dict[str, Tensor]
BUCKETS = (1, 4)  # into which a batch is sorted by length: fewer steps for a loop, or less padding


class Peer(nn.Module):
    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        raise NotImplementedError

    def roles(self, get: Getter) -> Roles:
        raise NotImplementedError


class Lstm(Peer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTM(size, size, batch_first=True)
        nn.init.zeros_(self.cell.bias_hh_l0)

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        return self.cell(x)[0]

    def roles(self, get: Getter) -> Roles:
        found = {"gates": "weight_ih_l0", "gates_state": "weight_hh_l0", "gates_bias": "bias_ih_l0"}
        gates = {role: get(getattr(self.cell, name)).chunk(4) for role, name in found.items()}
        return {role: torch.cat([g, i, f, o]).t() for role, (i, f, g, o) in gates.items()}


def _gru_roles(weights: Tensor, recurrent: Tensor, biases: Tensor, recurrent_biases: Tensor) -> Roles:
    names, roles = ("reset", "update", "candidate"), {"candidate_state_bias": recurrent_biases.chunk(3)[2]}
    for suffix, whole in {"": weights, "_state": recurrent, "_bias": biases}.items():
        roles |= {name + suffix: part.t() for name, part in zip(names, whole.chunk(3), strict=True)}
    return roles


class Gru(Peer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.cell = nn.GRU(size, size, batch_first=True)
        nn.init.zeros_(self.cell.bias_hh_l0[: 2 * size])

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        return self.cell(x)[0]

    def roles(self, get: Getter) -> Roles:
        return _gru_roles(*map(get, self.cell.parameters()))


class DecayGru(Peer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.cell, self.decay = nn.GRUCell(size, size), nn.Linear(1, size)
        nn.init.zeros_(self.cell.bias_hh[: 2 * size])

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        states = [torch.zeros_like(x[:, 0])]
        for row, kept in zip(x.unbind(1), torch.exp(-self.decay(gaps).relu()).unbind(1), strict=True):
            states.append(self.cell(row, kept * states[-1]))
        return torch.stack(states[1:], 1)

    def roles(self, get: Getter) -> Roles:
        decay = {"decay": get(self.decay.weight).t(), "decay_bias": get(self.decay.bias)}
        return _gru_roles(*map(get, self.cell.parameters())) | decay


class MinGru(Peer):
    def __init__(self, size: int) -> None:
        from minGRU_pytorch import minGRU

        super().__init__()
        self.cell = minGRU(size)

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        return self.cell(x)

    def roles(self, get: Getter) -> Roles:
        candidate, update = get(self.cell.to_hidden_and_gate.weight).t().chunk(2, dim=1)
        return {"candidate": candidate, "update": update}


class Lru(Peer):
    """The formula, in complex numbers."""

    def __init__(self, size: int) -> None:
        super().__init__()
        matrices = ("input_real", "input_imaginary", "output_real", "output_imaginary", "skip")
        starts = {role: torch.randn(size, size) / size**0.5 for role in matrices}
        rows = {role: -5 * torch.rand(size) for role in ("log_rate", "log_phase")} | {"log_gain": torch.zeros(size)}
        self.weights = nn.ParameterDict(starts | rows)

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        w = self.weights
        factor = torch.exp(torch.complex(-w["log_rate"].exp(), w["log_phase"].exp()))
        gamma = torch.sqrt(1 - factor.abs() ** 2) * w["log_gain"].exp()
        driven = gamma * torch.complex(x @ w["input_real"], x @ w["input_imaginary"])
        states = [torch.zeros_like(driven[:, 0])]
        for row in driven.unbind(1):
            states.append(torch.addcmul(row, factor, states[-1]))
        h = torch.stack(states[1:], 1)
        return h.real @ w["output_real"] + h.imag @ w["output_imaginary"] + x @ w["skip"]

    def roles(self, get: Getter) -> Roles:
        return {role: get(each) for role, each in self.weights.items()}


class Slstm(Peer):
    """xLSTM's vanilla back end, with one head."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gates, self.recurrent = nn.Linear(size, 4 * size), nn.Linear(size, 4 * size, bias=False)

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        from xlstm.blocks.slstm.src.vanilla import slstm_forward, slstm_forward_pointwise_slstm

        given, start = functional.linear(x, self.gates.weight).transpose(0, 1), x.new_zeros(4, len(x), x.shape[2])
        states = slstm_forward(
            given, start, self.recurrent.weight[None], self.gates.bias, slstm_forward_pointwise_slstm
        )
        return states[0][0, 1:].transpose(0, 1)

    def roles(self, get: Getter) -> Roles:
        names, roles = ("input", "forget", "candidate", "output"), {}
        for suffix, whole in {"": self.gates.weight, "_state": self.recurrent.weight, "_bias": self.gates.bias}.items():
            roles |= {name + suffix: part.t() for name, part in zip(names, get(whole).chunk(4), strict=True)}
        del roles["input_bias"]  # it has no effect
        return roles


def _convolutions(get: Getter, conv: nn.Conv1d, sizes: dict[str, int]) -> Roles:
    parts = {"filters": get(conv.weight)[:, 0]} | ({} if conv.bias is None else {"bias": get(conv.bias)})
    return {
        f"{role}_{kind}": part.t()
        for kind, whole in parts.items()
        for role, part in zip(sizes, whole.split([*sizes.values()]), strict=True)
    }


class Mamba2(Peer):
    def __init__(self, size: int) -> None:
        from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

        super().__init__()
        shape = {"num_heads": 2 * HEADS, "head_dim": size // HEADS, "state_size": 64, "n_groups": 1}
        self.cell = Mamba2Mixer(Mamba2Config(hidden_size=size, chunk_size=32, **shape), 0)
        self.sizes = {"values": 2 * size, "keys": 64, "queries": 64}

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        return self.cell(x)

    def roles(self, get: Getter) -> Roles:
        cell, sizes = self.cell, {"gate": self.sizes["values"], **self.sizes, "step": 2 * HEADS}
        roles = dict(zip(sizes, get(cell.in_proj.weight).t().split([*sizes.values()], dim=1), strict=True))
        rows = {"step_bias": cell.dt_bias, "log_rate": cell.A_log, "skip": cell.D, "gain": cell.norm.weight}
        roles |= {role: get(each) for role, each in rows.items()} | {"output": get(cell.out_proj.weight).t()}
        return roles | _convolutions(get, cell.conv1d, self.sizes)


class GatedDelta(Peer):
    def __init__(self, size: int) -> None:
        from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextConfig, Qwen3NextGatedDeltaNet

        super().__init__()
        shape = {f"linear_num_{kind}_heads": HEADS for kind in ("key", "value")}
        shape |= {f"linear_{kind}_head_dim": size // HEADS for kind in ("key", "value")}
        self.cell, self.size = Qwen3NextGatedDeltaNet(Qwen3NextConfig(hidden_size=size, **shape), 0), size
        nn.init.uniform_(self.cell.dt_bias, -6, -2)  # so that the state outlasts a chunk

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        return self.cell(x)

    def roles(self, get: Getter) -> Roles:
        def by_head(linear: nn.Linear, *names: str) -> Roles:
            parts = get(linear.weight).view(HEADS, len(names), -1, self.size).unbind(1)
            return {name: part.flatten(0, 1).t() for name, part in zip(names, parts, strict=True)}

        cell, mixed = self.cell, ("queries", "keys", "values")
        roles = by_head(cell.in_proj_qkvz, *mixed, "gate") | by_head(cell.in_proj_ba, "rate", "step")
        rows = {"step_bias": cell.dt_bias, "log_rate": cell.A_log, "gain": cell.norm.weight}
        roles |= {role: get(each) for role, each in rows.items()} | {"output": get(cell.out_proj.weight).t()}
        return roles | _convolutions(get, cell.conv1d, dict.fromkeys(mixed, self.size))


class Attention(Peer):
    """It runs PyTorch's fused kernel. Causal attention needs no mask, since the padding comes last."""

    def __init__(self, size: int, causal: bool) -> None:
        super().__init__()
        self.input, self.output, self.causal = nn.Linear(size, 3 * size), nn.Linear(size, size), causal

    def forward(self, x: Tensor, gaps: Tensor, is_real: Tensor) -> Tensor:
        q, k, v = self.input(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mask = None if self.causal or is_real.all() else is_real[:, None, None]
        attended = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal)
        return self.output(attended.transpose(1, 2).flatten(2))

    def roles(self, get: Getter) -> Roles:
        linears = {"input": self.input, "output": self.output}
        weights = {role: get(each.weight).t() for role, each in linears.items()}
        return weights | {f"{role}_bias": get(each.bias) for role, each in linears.items()}


PEERS: dict[str, Callable[[int], Peer]] = {
    "lstm": Lstm,
    "gru": Gru,
    "decay_gru": DecayGru,
    "min_gru": MinGru,
    "lru": Lru,
    "slstm": Slstm,
    "mamba2": Mamba2,
    "gated_delta": GatedDelta,
    "self_attention": partial(Attention, causal=False),
    "causal_attention": partial(Attention, causal=True),
}


def differences(name: str, lengths: Sequence[int]) -> tuple[float, float]:
    """rgm's largest error in the outputs and in any parameter's gradient, as a share of the peer's largest value there.

    The peer has the same weights, and runs one sequence at a time, in float64 as far as it keeps to that.
    """

    def define() -> layers.Layer:
        output = rgm_models.CELLS[name](layers.data_layer("x", WIDTH), WIDTH, name="cell")
        return layers.sum_cost(output * layers.data_layer("weight", WIDTH))

    def error(ours: np.ndarray, theirs: Tensor) -> float:
        wanted = theirs.detach().numpy()
        return float(abs(ours.reshape(wanted.shape) - wanted).max() / abs(wanted).max())

    torch.manual_seed(0)
    peer, sizes = PEERS[name](WIDTH).double(), {"x": WIDTH, "weight": WIDTH, "gaps": 1}
    batch = {field: [torch.randn(length, size).double() for length in lengths] for field, size in sizes.items()}
    batch["gaps"] = [each.abs() for each in batch["gaps"]]
    samples = zip(batch["x"], batch["gaps"], strict=True)
    outputs = torch.cat([peer(x[None], gaps[None], torch.ones(1, len(x), dtype=torch.bool))[0] for x, gaps in samples])
    (outputs * torch.cat(batch["weight"])).sum().backward()

    model = rgm.build(define, {field: rgm.InputType("dense", size, 1) for field, size in sizes.items()})
    weights, gradients = peer.roles(Tensor.detach), peer.roles(lambda each: each.grad)
    for parameter, values in model.parameters.items():
        model.parameters[parameter] = weights[parameter.removeprefix("_cell.w_")].reshape(values.shape).numpy()
    fields = {field: [each.numpy() for each in batch[field]] for field in model.machine.graph.inputs}
    found = model.machine.backward(fields, ["cell"]).values["cell"].array
    slopes = [error(model.machine.gradients.dense(f"_cell.w_{role}"), each) for role, each in gradients.items()]
    return error(found, outputs), float(np.max(slopes))  # unlike `max`, it keeps a NaN


class Documents(torch_models.Network):
    """A peer over each document's words, and a classifier of its mean output."""

    def __init__(self, name: str, buckets: int, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.peer, self.buckets = PEERS[name](hidden), buckets

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        order = np.argsort(list(map(len, batch["words"])))
        groups = [[batch["words"][at] for at in part] for part in np.array_split(order, self.buckets) if len(part)]
        gaps = [rnn.pad_sequence([torch.tensor(gaps_of(each)) for each in group], True) for group in groups]
        real = [rnn.pad_sequence([torch.ones(len(each), dtype=torch.bool) for each in group], True) for group in groups]
        return torch_models.Blocks(groups), gaps, real, torch.tensor(batch["label"])[order]

    def forward(self, blocks: torch_models.Blocks, gaps: list[Tensor], real: list[Tensor], labels: Tensor) -> Tensor:
        means = []
        for (words, _), elapsed, is_real in zip(blocks.embedded(self.table), gaps, real, strict=True):
            shares = is_real / is_real.sum(1, keepdim=True)
            means.append((shares[:, None] @ self.peer(words.transpose(0, 1), elapsed, is_real))[:, 0])
        return self.cost(torch.cat(means), labels)


def train(workload: Workload, patience: float) -> float:
    """Seconds for the fastest pass, with the better number of buckets."""
    networks = (partial(Documents, workload.model, buckets) for buckets in BUCKETS)
    return min(torch_models.train(workload, patience, network) for network in networks)
