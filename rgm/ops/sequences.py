"""Ops that only rearrange the rows of sequences. Each becomes a gather when it is vectorised."""

import math
from dataclasses import replace
from typing import Any

from rgm.frames import kernels as planning
from rgm.frames import spaces
from rgm.frames.spaces import Use
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.ops.base import Op, blank, expect, expect_value, map_level, refill, require, rows_or_blank
from rgm.ragged.nested import leaves
from rgm.tracing.nested import Nested, lengths_of, owners, positions
from rgm.tracing.tensors import arange, concatenate, where


def expect_same_rows(value: Type, other: Type, role: str) -> Type:
    """The type that holds the rows of two inputs. Raises a `ConfigError` if there is none.

    Args:
        value: The first input's type, which gives the depth.
        other: The second input's type.
        role: What the message calls the second.
    """
    expect(other, value.kind, None if value.kind == "ids" else value.width, role)
    require(value.field == other.field, f"{role} has sparse rows of another input")
    return replace(value, width=max(value.width, other.width))


def without_levels(sequence: Type, levels: int) -> Type:
    """The type of a sequence without its innermost levels. Raises a `ConfigError` if it has too few.

    Args:
        sequence: Its type.
        levels: How many go, from 1.
    """
    require(levels > 0, f"levels must be at least 1, not {levels}")
    expect_value(sequence, levels)
    return replace(sequence, depth=sequence.depth - levels)


class FirstOrLast(Op, stored_as="Edge"):
    """The first or last row of each sequence.

    An empty sequence gives the row of the optional second input, or else zeros or the missing id.

    Args:
        last: Take the last row.
        levels: How many of the innermost levels make up one sequence.
    """

    last: bool
    levels: int
    moves_rows = True
    is_stepwise = True

    def infer(self, sequence: Type, fallback: Type | None = None) -> Type:
        result = without_levels(sequence, self.levels)
        if fallback is None:
            return result
        require(fallback.depth == result.depth, f"the value for empty sequences must have depth {result.depth}")
        return expect_same_rows(result, fallback, "the value for empty sequences")

    def lookahead(self, node: Node) -> tuple[int, float]:
        return node.type.levels, math.inf if self.last else 0

    def reference(self, node: Node, at: Place) -> Any:
        def pick(sequence: Any, fallback: Any = None) -> Any:
            if rows := leaves(sequence, self.levels):
                return rows[-1 if self.last else 0]
            return blank(node.type) if fallback is None else fallback

        return map_level(pick, at(node.inputs[0]), node.type.depth, *map(at, node.inputs[1:]))

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node, *fallback: Node) -> Node:
        inner, outer = sequence.space, sequence.space.levels[node.type.depth]
        indexes = [spaces.first_or_last(inner, outer, self.last)]
        if fallback:
            flat.align(sequence, fallback[0], depth=outer.depth)
            indexes.append(spaces.empties(inner, outer))
        return flat.gather([sequence, *fallback], indexes)

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested, *fallback: Nested) -> Nested:
        offsets, outer = sequence.sequences(self.levels), sequence.above(self.levels)
        places = offsets[1:] - 1 if self.last else offsets[:-1]
        has_rows = lengths_of(offsets) > 0
        if not fallback:
            return Nested(rows_or_blank(sequence.rows, node.type, where(has_rows, places, -1)), outer)
        exporter.align(node, outer, fallback[0].offsets)
        places = where(has_rows, places, arange(places.count) + sequence.rows.count)
        return Nested(concatenate([sequence.rows, fallback[0].rows])[places], outer)


class Expand(Op, stored_as="Expand"):
    """Each row of the first input, repeated through the deeper levels of the second, whose values it does not read."""

    moves_rows = True
    shape_inputs = (1,)
    is_stepwise = True

    def infer(self, value: Type, like: Type) -> Type:
        expect_value(value)
        expect_value(like, value.depth + 1, "the layer to expand as")
        return replace(value, depth=like.depth)

    def reference(self, node: Node, at: Place) -> Any:
        value, like = node.inputs
        levels = like.type.depth - value.type.depth

        def repeat(row: Any, shape: Any) -> Any:
            return map_level(lambda _: row, shape, levels)

        return map_level(repeat, at(value), value.type.depth, at(like))

    def vectorise(self, flat: Vectoriser, node: Node, value: Node, like: Node) -> Node:
        flat.align(value, like, depth=value.space.depth)
        return flat.gather([value], [spaces.owners(like.space, like.space.levels[value.space.depth])])

    def to_onnx(self, exporter: Exporter, node: Node, value: Nested, like: Nested) -> Nested:
        levels = len(like.offsets) - len(value.offsets)
        exporter.align(node, value.offsets, like.above(levels))
        return Nested(value.rows[owners(like.sequences(levels))], like.offsets)


class Join(Op, stored_as="Join"):
    """The concatenation of two sequences of equal depth: the items of the first, then those of the second."""

    aligned_inputs = slice(0)

    def infer(self, first: Type, second: Type) -> Type:
        expect_value(first, 1)
        require(first.depth == second.depth, f"its inputs must have one depth, not {first.depth} and {second.depth}")
        return expect_same_rows(first, second, "the second input")

    def lookahead(self, node: Node) -> tuple[int, float]:
        return len(node.type.scope.chain), math.inf

    def reference(self, node: Node, at: Place) -> Any:
        return at(node.inputs[0]) + at(node.inputs[1])

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        units = spaces.identity(inputs[0].space.levels[0])
        return flat.gather(inputs, spaces.join_down([units, units], [each.space for each in inputs]))

    def to_onnx(self, exporter: Exporter, node: Node, first: Nested, second: Nested) -> Nested:
        ours, theirs = first.items(node.type.depth), second.items(node.type.depth)
        units = arange(ours.count())[:, None]
        in_turn = ours.followed_by(theirs).take(concatenate([units, units + ours.count()], axis=1).reshape(-1))
        outer = (*first.above(node.type.depth), ours.offsets[0] + theirs.offsets[0])
        return in_turn.items(node.type.depth - 1).within(outer)


class Shift(Op, stored_as="Shift"):
    """For each row, the row at a fixed distance from it in its innermost sequence.

    Beyond the sequence's ends there are zeros, or the rows of the optional second input, which is weights.

    Args:
        distance: How many rows further on. Negative looks back.
        before: How many of the weights' rows precede the sequence. The others follow it.
    """

    distance: int
    before: int = 0

    def infer(self, sequence: Type, padding: Type | None = None) -> Type:
        expect_value(sequence, 1)
        require(abs(self.distance) < 2**31, f"a distance of {self.distance} is too far")
        if padding:
            expect(sequence, "dense")
            expect(padding, "weights", sequence.width, "the padding")
            enough = max(0, -self.distance) <= self.before <= padding.height - max(0, self.distance)
            require(enough, f"{padding} are too few to pad a shift of {self.distance}")
        return sequence

    def lookahead(self, node: Node) -> tuple[int, float]:
        return node.type.levels - 1, self.distance

    def reference(self, node: Node, at: Place) -> Any:
        def row(sequence: list[Any], position: int) -> Any:
            if 0 <= position < len(sequence):
                return sequence[position]
            beyond = position if position < 0 else position - len(sequence)
            return at(node.inputs[1])[self.before + beyond] if node.inputs[1:] else blank(node.type)

        def shift(sequence: list[Any]) -> list[Any]:
            return [row(sequence, position + self.distance) for position in range(len(sequence))]

        return map_level(shift, at(node.inputs[0]), node.type.depth - 1)

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node, *padding: Node) -> Node:
        space = sequence.space
        indexes = [spaces.neighbours(space, self.distance)]
        if padding:
            operands = (space.offsets, space.levels[-2].count, self.distance, self.before)
            indexes.append(spaces.computed(space, Use.ANY, planning.find_padding, *operands))
        return flat.gather([sequence, *padding], indexes)

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested, *padding: Nested) -> Nested:
        offsets, count = sequence.offsets[-1], sequence.rows.count
        position, length = positions(offsets) + self.distance, lengths_of(offsets)[owners(offsets)]
        is_inside, places = (position >= 0) & (position < length), arange(count) + self.distance
        if not padding:
            return Nested(rows_or_blank(sequence.rows, node.type, where(is_inside, places, -1)), sequence.offsets)
        beyond = where(position < 0, position, position - length)
        places = where(is_inside, places, beyond + self.before + count)
        return Nested(concatenate([sequence.rows, padding[0].rows])[places], sequence.offsets)


class Flatten(Op, stored_as="Flatten"):
    """All rows of a nested sequence as one sequence of depth 1."""

    moves_rows = True
    is_stepwise = True

    def infer(self, sequence: Type) -> Type:
        expect_value(sequence, 1)
        return replace(sequence, depth=1)

    def reference(self, node: Node, at: Place) -> Any:
        return leaves(at(node.inputs[0]), node.inputs[0].type.depth)

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node) -> Node:
        space = sequence.space
        tokens = spaces.level(space.levels[0], spaces.unit_offsets(space), space.field)
        return flat.gather([sequence], [spaces.identity(tokens)])

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested) -> Nested:
        depth = node.inputs[0].type.depth
        return Nested(sequence.rows, (*sequence.above(depth), sequence.sequences(depth)))


class Regroup(Op, stored_as="Regroup"):
    """The rows of the first input, nested as those of the second are. It undoes `Flatten`."""

    moves_rows = True
    shape_inputs = (1,)
    aligned_inputs = slice(1, None)

    def infer(self, value: Type, like: Type) -> Type:
        expect_value(value)
        expect_value(like)
        return replace(value, depth=like.depth)

    def reference(self, node: Node, at: Place) -> Any:
        value, like = node.inputs
        return refill(at(like), like.type.depth, iter(leaves(at(value), value.type.depth)))

    def vectorise(self, flat: Vectoriser, node: Node, value: Node, like: Node) -> Node:
        flat.align(value, like)
        return flat.gather([value], [spaces.identity(like.space)])

    def to_onnx(self, exporter: Exporter, node: Node, value: Nested, like: Nested) -> Nested:
        exporter.align(node, value.offsets, like.offsets)
        return Nested(value.rows, like.offsets)
