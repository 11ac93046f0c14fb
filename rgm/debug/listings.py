"""Listings of a graph's nodes and of a program's instructions, as `rgm inspect` shows them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rgm import ops
from rgm.codegen.instructions import Instruction, Label
from rgm.debug.text import tabulate
from rgm.frames.operands import SELF, Operand
from rgm.graph.emitter import Carried, Rows
from rgm.graph.nodes import Graph, Loop, Node


def list_nodes(graph: Graph) -> list[str]:
    """A table of the graph's nodes. Weights have no row, and appear by name among the inputs."""
    nodes = [node for node in graph.nodes if not node.is_weights]
    names = {node: f"%{number}" for number, node in enumerate(nodes)}
    names |= {node: node.op.name for node in graph.nodes if isinstance(node.op, ops.Weights)}
    rows = []
    for node in nodes:
        call = " ".join([str(node.op), *(names[each] for each in graph.sources(node))])
        rows.append((names[node], call, node.width, node.layer, _loop_nest(node)))
    return tabulate(("node", "op and inputs", "size", "layer", "loops"), rows)


def list_instructions(instructions: Mapping[int, Instruction]) -> list[str]:
    """A table of instructions, which are given by their position in the program."""
    rows = [
        (position, each.kernel.name, each.layer, " ".join(map(_format_operand, each.operands)))
        for position, each in instructions.items()
    ]
    return tabulate(("at", "kernel", "layer", "operands"), rows)


def _loop_nest(node: Node) -> str:
    return " > ".join(map(_loop_name, node.loops)) + (" (weights' gradient deferred)" if node.deferred else "")


def _loop_name(loop: Loop) -> str:
    if loop.tiles:
        return f"tiles of {loop.tiles.rows:,} rows"
    return f"{loop.group.name} #{loop.number + 1}" if loop.number else loop.group.name


def _format_operand(operand: Any) -> str:
    """A register, a label or a number. An address differs from run to run, so it is shown only as 'array'."""
    if isinstance(operand, Label):
        return f"to {operand.position:,}"
    if isinstance(operand, np.ndarray):
        return "array"
    if isinstance(operand, Operand):
        if not operand.register:
            return str(operand.offset) if abs(operand.offset) < 2**31 else "array"
        if operand.register == SELF.register and operand.offset:
            return f"&r{operand.offset // 8}"
        return f"r{operand.register}{operand.offset:+}" if operand.offset else f"r{operand.register}"
    if isinstance(operand, Rows | Carried):
        return f"[{_format_operand((operand.find() if isinstance(operand, Carried) else operand).start)}]"
    return "-" if operand is None else f"{operand:g}"
