"""Which parameters of a graph can be quantised, and in what form. Only the parameters change; the nodes stay."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

from rgm import ops
from rgm.errors import ConfigError
from rgm.graph.nodes import Graph, Quantization


def possible_forms(graph: Graph, bits: int, group_size: int, activations: str = "float32") -> dict[str, Quantization]:
    """The form that each parameter could be quantised to, by name.

    A parameter has one if its ops read it as whole matrices, and only through their `Op.quantized_inputs`.

    Args:
        graph: A model graph.
        bits: The bits of each form.
        group_size: The group size of each form.
        activations: Those of each form, except for a table that is only looked up.
    """
    views: dict[str, set[ops.Weights]] = defaultdict(set)
    looked_up, multiplied, read_as_floats = set[str](), set[str](), set[str]()
    for node in graph.nodes:
        for position, each in enumerate(node.inputs):
            if isinstance(each.op, ops.Weights):
                views[each.op.name].add(each.op)
                if position not in node.op.quantized_inputs:
                    read_as_floats.add(each.op.name)
                elif node.op.reads_rows_by_id:
                    looked_up.add(each.op.name)
                else:
                    multiplied.add(each.op.name)
    forms = {}
    for name, whole in graph.parameters.items():
        parts = sorted(views[name], key=lambda view: view.offset)
        widths = tuple(part.width for part in parts)
        tiling = [
            ops.Weights(name, whole.height, width, whole.height * before)
            for width, before in zip(widths, accumulate(widths, initial=0), strict=False)
        ]
        if name not in read_as_floats and parts == tiling and sum(widths) == whole.width:
            form = Quantization(bits, group_size, name in looked_up, widths if len(parts) > 1 else ())
            forms[name] = replace(form, activations=activations) if name in multiplied else form
    return forms


def forms_of(graph: Graph) -> dict[str, Quantization]:
    """The form of each quantised parameter of `graph`, by name."""
    return {name: each.quantization for name, each in graph.parameters.items() if each.quantization}


def with_forms(graph: Graph, forms: Mapping[str, Quantization]) -> Graph:
    """The graph with some parameters quantised, and so frozen.

    Args:
        graph: A model graph.
        forms: The form of each such parameter, by name.
    """
    changed = {name: replace(graph.parameters[name], quantization=form, is_static=True) for name, form in forms.items()}
    result = replace(graph, parameters={**graph.parameters, **changed})
    check_uses(result)
    return result


def check_uses(graph: Graph) -> None:
    """Raise a `ConfigError` if an op of `graph` needs the floats of a parameter that is quantised."""
    quantized = forms_of(graph)
    possible = possible_forms(graph, 8, -1) if quantized else {}  # only `widths` and `by_row` are read
    used = {node.op.parameter_name for node in graph.nodes}
    for name, form in quantized.items():
        needed = possible.get(name)
        fits = needed and needed.widths == form.widths and (form.by_row or not needed.by_row)
        if name in used and not fits:
            raise ConfigError(
                f"parameter '{name}' is quantised, but this model uses it in a way that needs its floats:"
                " only linear layers, cells and, where it is scaled by row, embeddings can read it"
            )
