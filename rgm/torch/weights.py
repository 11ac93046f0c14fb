"""Copying weights between PyTorch's `LSTM`, `GRU`, `Embedding` and `Linear` and the layers that equal them."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgm.errors import ConfigError
from rgm.model import Model


class _Link(NamedTuple):
    """Some columns of one of rgm's parameters, and the views of PyTorch's whose sum they equal."""

    name: str
    views: tuple[Tensor, ...]
    columns: slice = slice(None)


def load_weights(model: Model, layer: str, source: nn.Module) -> None:
    """Give a layer the weights of a PyTorch layer, so that the two compute the same.

    Args:
        model: The model to change.
        layer: The name of its `lstm`, `gru`, `embedding_layer` or `fc_layer`, of the same sizes as `source`.
        source: An `nn.LSTM`, `nn.GRU`, `nn.Embedding` or `nn.Linear`.
    """
    for name, views, columns in _checked_links(model, layer, source):
        values = model.parameters[name].copy()
        values[:, columns] = torch.stack(views).float().sum(0).cpu().numpy()
        model.parameters[name] = values


def store_weights(model: Model, layer: str, target: nn.Module) -> None:
    """The reverse of `load_weights`. Of two biases that PyTorch adds up, the second becomes zeros.

    Args:
        model: The model to read.
        layer: The name of its layer.
        target: The PyTorch layer to change.
    """
    for name, (first, *others), columns in _checked_links(model, layer, target):
        first.copy_(torch.tensor(model.parameters[name][:, columns]))
        for view in others:
            view.zero_()


def _checked_links(model: Model, layer: str, module: nn.Module) -> list[_Link]:
    """The links between two layers, once it is known that they cover all the parameters of both."""
    graph, kind = model.job.graph, type(module).__name__
    graph.layer(layer)  # which refuses an unknown name
    if not isinstance(module, nn.LSTM | nn.GRU | nn.Embedding | nn.Linear):
        raise ConfigError(f"the weights of an LSTM, a GRU, an Embedding or a Linear can be copied, but not of a {kind}")
    names = graph.parameters_by_layer().get(layer, [])
    if isinstance(module, nn.RNNBase):
        if module.proj_size or not module.bias:
            raise ConfigError(f"rgm's {kind.lower()} always has a bias, and never a projection")
        links = list(_recurrent_links(layer, module))
        role = "gates" if isinstance(module, nn.LSTM) else "reset"
        if f"_{_stacked(layer, module.num_layers)}.w_{role}" in graph.parameters:
            raise ConfigError(f"layer '{layer}' stacks more than the {module.num_layers} of {module}")
    else:
        tensors = [module.weight] if isinstance(module, nn.Embedding) else [module.weight.T, module.bias]
        views = [torch.atleast_2d(each.detach()) for each in tensors if each is not None]
        # A view that the layer has no parameter for gets no name, and is refused below.
        links = [_Link(name, (view,)) for name, view in zip_longest(names[: len(views)], views, fillvalue="")]
    for name, (view, *_), columns in links:
        if name not in model.parameters or model.parameters[name][:, columns].shape != view.shape:
            raise ConfigError(f"layer '{layer}' is not of the kind and the sizes of {module}")
    if spare := set(names) - {link.name for link in links}:
        raise ConfigError(f"layer '{layer}' has the parameter '{min(spare)}', which {module} lacks")
    return links


def _stacked(layer: str, number: int) -> str:
    """The name of a lower layer of a stack, counted from 1."""
    name, at, groups = layer.partition("@")
    return f"{name}_{number}{at}{groups}"


def _recurrent_links(layer: str, module: nn.RNNBase) -> Iterator[_Link]:
    size = module.hidden_size
    for number in range(module.num_layers):
        prefix = f"_{layer if number + 1 == module.num_layers else _stacked(layer, number + 1)}.w_"
        for way in ("", "_reverse") if module.bidirectional else ("",):
            kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            tensors = (getattr(module, f"{kind}_l{number}{way}").detach() for kind in kinds)
            by_gate = zip(*(each.view(len(each), -1).T.split(size, dim=1) for each in tensors), strict=True)
            for gate, (weights, recurrent, bias, recurrent_bias) in enumerate(by_gate):
                views = {"": (weights,), "_state": (recurrent,), "_bias": (bias, recurrent_bias)}
                if isinstance(module, nn.LSTM):
                    place = (1, 2, 0, 3)[gate]  # of i, f, g and o among g, i, f and o
                    role, columns = "gates", slice(place * size, (place + 1) * size)
                else:
                    role, columns = ("reset", "update", "candidate")[gate], slice(None)
                if role == "candidate":  # the reset gate comes between its two biases
                    views |= {"_bias": (bias,), "_state_bias": (recurrent_bias,)}
                yield from (_Link(f"{prefix}{role}{part}{way}", each, columns) for part, each in views.items())
