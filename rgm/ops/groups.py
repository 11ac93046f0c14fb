"""The ops of recurrent groups, which open one, lead values in and out, and carry them from step to step.

All but `Steps` take the group's `Steps` node as their first input.
"""

import math
from dataclasses import replace
from typing import Any, Literal

from rgm.frames import checks, spaces
from rgm.frames.groups import Group
from rgm.frames.sorting import Frames, exit_index
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.ops.base import Op, blank, expect, expect_value, require
from rgm.ops.gather import CarriedValue
from rgm.tracing.nested import Nested, owners
from rgm.tracing.tensors import arange


class Steps(Op, stored_as="Steps"):
    """The opening of a group, which takes one step for each item of the outermost level of its input.

    Args:
        group: The scope that it opens, whose parent is the input's scope.
    """

    group: Group
    crosses_scopes = True

    def infer(self, sequence: Type) -> Type:
        expect_value(sequence, 1, "a stepped input")
        require(sequence.scope is self.group.parent, "a group's inputs must come from the scope around it")
        return Type("steps", 1, scope=self.group)

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node) -> Node:
        return flat.node(self, [sequence], Frames(self.group, sequence.space.levels[1]).units)

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested) -> Nested:
        levels = sequence.above(node.inputs[0].type.depth - 1)
        return Nested(arange(levels[-1][-1]), levels)


def _inside(steps: Type, outer: Type, role: str, depth: int = 0) -> Type:
    """The type that a value from around a group has inside it, where it loses `depth` levels."""
    expect(steps, "steps")
    expect_value(outer, depth, role)
    require(outer.scope is steps.scope.parent, f"{role} must come from the scope around its group")
    return replace(outer, scope=steps.scope, depth=outer.depth - depth)


class Enter(Op, stored_as="Enter"):
    """A stepped input: at each step, that item of a sequence from around the group."""

    crosses_scopes = True
    moves_rows = True

    def infer(self, steps: Type, sequence: Type) -> Type:
        return _inside(steps, sequence, "a stepped input", 1)

    def reference(self, node: Node, at: Place) -> Any:
        return at.around(node.inputs[1])[at.position]

    def vectorise(self, flat: Vectoriser, node: Node, steps: Node, sequence: Node) -> Node:
        step = steps.space.group_frames.step
        for check in flat.align(steps.inputs[0], sequence, depth=1, user=f"group '{node.type.scope.name}'"):
            step = checks.after(step, check)
        return flat.gather([sequence], [spaces.descend(step, sequence.space.levels[2:])])

    def to_onnx(self, exporter: Exporter, node: Node, steps: Nested, sequence: Nested) -> Nested:
        exporter.align(node, steps.offsets, sequence.above(node.type.depth))
        return sequence


class Static(Op, stored_as="Static"):
    """A static input: the same value from around the group at every step."""

    crosses_scopes = True
    is_shared = True
    moves_rows = True
    aligned_inputs = slice(1)
    enters_whole = True

    def infer(self, steps: Type, value: Type) -> Type:
        return _inside(steps, value, "a static input")

    def lookahead(self, node: Node) -> tuple[int, float]:
        return len(node.type.scope.chain) - 1, math.inf if node.type.depth else 0

    def reference(self, node: Node, at: Place) -> Any:
        return at.around(node.inputs[1])

    def vectorise(self, flat: Vectoriser, node: Node, steps: Node, value: Node) -> Node:
        return flat.gather([value], [spaces.descend(steps.space.group_frames.owner, value.space.levels[1:])])

    def to_onnx(self, exporter: Exporter, node: Node, steps: Nested, value: Nested) -> Nested:
        return value.items(node.type.depth).take(owners(steps.offsets[-1])).within(steps.offsets)


class Memory(Op, stored_as="Memory"):
    """The value of another node at the previous step. `Builder.remember` says which node.

    At the first step it is its boot value, the optional second input; or else zeros, the missing id or an empty
    sequence. It has no `to_onnx`, since the exporter makes it the state of a loop.

    Args:
        kind: Whether it holds dense rows or ids.
        size: The width of the rows, or the range of the ids.
        depth: Its levels of nesting within one step.
    """

    kind: Literal["dense", "ids"]
    size: int
    depth: int = 0
    crosses_scopes = True
    moves_rows = True
    aligned_inputs = slice(1)
    enters_whole = True

    def infer(self, steps: Type, boot: Type | None = None) -> Type:
        expect(steps, "steps")
        require(self.kind in ("dense", "ids") and self.depth >= 0, "a memory holds dense rows or ids")
        held = Type(self.kind, self.size, self.depth, steps.scope)
        if boot:
            given = _inside(steps, boot, "the boot layer")
            fits = replace(given, width=max(given.width, self.size)) if self.kind == "ids" else given
            require(fits == held, f"the memory holds {held}, but its boot layer has {boot}")
        return held

    def lookahead(self, node: Node) -> tuple[int, float]:
        return len(node.type.scope.chain) - 1, math.inf if node.type.scope.reverse else -1

    def reference(self, node: Node, at: Place) -> Any:
        steps = at.around.steps(node.inputs[0])
        before = at.position + (1 if node.type.scope.reverse else -1)
        if 0 <= before < len(steps):
            return steps[before](at.graph.memories[node])
        return self.initial_value(node, at.around)

    def initial_value(self, node: Node, around: Place) -> Any:
        """The reference's value at the first step.

        Args:
            node: The memory's node.
            around: The place that its group is opened in.
        """
        if node.inputs[1:]:
            return around(node.inputs[1])
        return [] if self.depth else blank(node.type)

    def vectorise(self, flat: Vectoriser, node: Node, steps: Node, *boot: Node) -> Node:
        boot_space = boot[0].space if boot else None
        indexes = steps.space.group_frames.memory_indexes(self.depth, boot_space, flat.source_space(node))
        return flat.node(CarriedValue(), boot, indexes[0].space, *reversed(indexes))


class Exit(Op, stored_as="Exit"):
    """A group's output: the values of a node at all steps, as a sequence around the group."""

    crosses_scopes = True
    is_shared = True
    moves_rows = True
    is_stepwise = True
    aligned_inputs = slice(1)

    def infer(self, steps: Type, value: Type) -> Type:
        expect(steps, "steps")
        expect_value(value, role="a step's result")
        require(value.scope is steps.scope, "a step must return layers of its own group")
        assert steps.scope.parent is not None
        return replace(value, scope=steps.scope.parent, depth=value.depth + 1)

    def reference(self, node: Node, at: Place) -> Any:
        return at.gathered(node.inputs[1], node.inputs[:1])

    def vectorise(self, flat: Vectoriser, node: Node, steps: Node, value: Node) -> Node:
        return flat.gather([value], [exit_index(value.space)])

    def to_onnx(self, exporter: Exporter, node: Node, steps: Nested, value: Nested) -> Nested:
        return value
