"""A model's machine as a `torch.nn.Module`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from rgm.errors import ConfigError, DataError, suggest
from rgm.machine import Tape
from rgm.model import Model
from rgm.ragged import Ragged
from rgm.ragged.value import offsets_of
from rgm.spec.options import as_names


class Nested(NamedTuple):
    """A batch of sequences, laid out as a `Ragged` is, with a tensor for its rows.

    Args:
        rows: The rows of all samples, [n_rows, size].
        offsets: The offsets of each level, from the outermost inwards.
    """

    rows: torch.Tensor
    offsets: Sequence[Any]


class Module(torch.nn.Module):
    """A model as a layer of a PyTorch model, on the CPU and in float32.

    Call it with each input field by name. Dense fields that are given as tensors receive gradients: as
    [n_samples, size] with no nesting, as [n_samples, steps, size] or a list of [steps, size] for sequences, or as
    `Nested` at any depth. Any field may also be nested lists or a `Ragged`. An output is a tensor, or `Nested` if it is
    a sequence. Dropout follows `train()` and `eval()`, and PyTorch's seed.

    Args:
        model: The model. Its parameters and the module's are the same memory, so training either trains both.
        outputs: The name of the layer to give, or several names for a dict of them. By default the model's outputs.

    Attributes:
        weights: The parameters, by their names in the model with '/' in place of '.'. Quantised ones are left out.

    Example:
        encoder = rgm.torch.Module(model, "document")
        scores = torch.nn.Linear(128, 2)(encoder(words=[[[3, 1], [4]], [[1, 5, 9]]]))
    """

    def __init__(self, model: Model, outputs: str | Sequence[str] = ()) -> None:
        super().__init__()
        graph, parameters = model.job.graph, model.parameters
        self.model, self.outputs = model, as_names(outputs) or graph.outputs
        self._gives_one = isinstance(outputs, str) or (not outputs and len(self.outputs) == 1)
        self._fields = graph.inputs_needed_by(self.outputs)
        used = {node.op.parameter_name for node in graph.needed_by(map(graph.layer, self.outputs))}
        self._names = [name for name in parameters if name in used and name not in parameters.quantized]
        self._seen = np.zeros(0, np.int32)  # the bits of the parameters at the last call
        self.weights = torch.nn.ParameterDict()
        for name in self._names:
            shared = torch.from_numpy(parameters.region(parameters.flat, name))
            self.weights[_key(name)] = torch.nn.Parameter(shared, requires_grad=not graph.parameters[name].is_static)

    def forward(self, **fields: Any) -> Any:
        """Compute the outputs for a batch.

        Args:
            **fields: The inputs, each with an item for each sample.
        """
        if unknown := [name for name in fields if name not in self.model.job.graph.inputs]:
            raise DataError(f"the model has no field '{unknown[0]}'. {suggest(unknown[0], self._fields)}")
        given = {name: _as_nested(name, value) for name, value in fields.items() if name in self._fields}
        batch = {name: _as_ragged(each) if isinstance(each, Nested) else each for name, each in given.items()}
        inputs = {
            name: each.rows for name, each in given.items() if isinstance(each, Nested) and each.rows.requires_grad
        }
        weights = self._synchronised()
        machine, seed = self.model.machine, int(torch.randint(2**62, ())) if self.training else 0
        if torch.is_grad_enabled():
            tape = machine.record(batch, self.outputs, gradients=inputs, training=self.training, seed=seed)
            values, rows = tape.values, _Run.apply(self, tape, tuple(inputs), *inputs.values(), *weights)
        else:
            values = machine.forward(batch, self.outputs, training=self.training, seed=seed).values
            rows = [torch.from_numpy(values[name].array) for name in self.outputs]
        results = {
            name: Nested(each, tuple(map(torch.from_numpy, values[name].offsets))) if values[name].depth else each
            for name, each in zip(self.outputs, rows, strict=True)
        }
        return results[self.outputs[0]] if self._gives_one else results

    def _synchronised(self) -> list[torch.Tensor]:
        """The weights, after telling the machine of any change to them.

        Their bits are compared, since PyTorch's version counters miss changes to `.data`.
        """
        parameters, weights = self.model.parameters, [self.weights[_key(name)] for name in self._names]
        for name, tensor in zip(self._names, weights, strict=True):
            _require_cpu_float32(f"parameter '{name}'", tensor)
            region = parameters.region(parameters.flat, name)
            if tensor.data_ptr() != region.ctypes.data:  # it was replaced, or the module was copied
                region[:] = tensor.detach().numpy()
        if not np.array_equal(bits := parameters.flat.view(np.int32), self._seen):
            self._seen = bits.copy()
            parameters.changed()
        return weights

    def extra_repr(self) -> str:
        return f"{', '.join(self._fields)} -> {', '.join(self.outputs)}"


class _Run(torch.autograd.Function):
    """The node in PyTorch's graph for a recorded forward pass. Its tensors are the dense inputs, then the weights."""

    @staticmethod
    def forward(context: Any, module: Module, tape: Tape, inputs: tuple[str, ...], *tensors: torch.Tensor) -> Any:
        context.module, context.tape, context.inputs = module, tape, inputs
        context.save_for_backward(*tensors)
        return tuple(torch.from_numpy(tape.values[name].array) for name in module.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *cotangents: torch.Tensor) -> Any:
        module, tensors = context.module, context.saved_tensors  # which PyTorch refuses if they have changed
        given = {name: each.numpy() for name, each in zip(module.outputs, cotangents, strict=True)}
        with module.model.machine.lock:
            module._synchronised()
            found: Mapping[str, Ragged | None] = context.tape.backward(given).gradients
            of_inputs = [None if (each := found[name]) is None else each.array for name in context.inputs]
            gradients = [*of_inputs, *map(module.model.machine.gradients.dense, module._names)]
        d_tensors = [
            None if gradient is None else torch.from_numpy(gradient).view_as(tensor)
            for gradient, tensor in zip(gradients, tensors, strict=True)
        ]
        return None, None, None, *d_tensors  # the module, the tape and the names have none


def _key(name: str) -> str:
    return name.replace(".", "/")


def _require_cpu_float32(role: str, tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu":
        raise ConfigError(f"{role} is on {tensor.device}, but rgm runs on the CPU")
    if tensor.is_floating_point() and tensor.dtype != torch.float32:
        raise ConfigError(f"{role} is {tensor.dtype}, but rgm computes in torch.float32")


def _as_nested(name: str, value: Any) -> Any:
    """A field that holds tensors as `Nested`. Any other is left for the machine to read."""
    if isinstance(value, torch.Tensor):
        depth = value.dim() - (2 if value.is_floating_point() else 1)
        counts = np.cumprod(value.shape[: depth + 1], dtype=np.int64)
        offsets = [
            np.arange(count + 1) * length for count, length in zip(counts, value.shape[1 : depth + 1], strict=False)
        ]
        value = Nested(value.flatten(0, depth) if depth > 0 else value, offsets)
    elif type(value) in (list, tuple) and value and all(isinstance(each, torch.Tensor) for each in value):
        value = Nested(torch.cat(list(value)), [offsets_of([len(each) for each in value])])
    if isinstance(value, Nested):
        _require_cpu_float32(f"field '{name}'", value.rows)
    return value


def _as_ragged(value: Nested) -> Ragged:
    return Ragged(value.rows.detach().numpy(), tuple(np.asarray(each) for each in value.offsets))
