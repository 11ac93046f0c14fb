"""Ops at the border of a window of a long sample (`rgm.machine.windows`). They are never part of a stored model."""

from rgm.frames import spaces
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.ops.base import Op
from rgm.ops.sources import Input


class Border(Input):
    """An input that another run computed. Unlike a user's ids, its ids may be missing (-1)."""

    has_gaps = True


class FinalState(Op):
    """What a memory would hold after its group's last step, as a value around the group.

    Inputs: the group's steps, the node that the memory remembers, and its boot value, which an empty sequence gives.
    """

    crosses_scopes = True

    def infer(self, steps: Type, source: Type, boot: Type) -> Type:
        return boot

    def vectorise(self, flat: Vectoriser, node: Node, steps: Node, *sources: Node) -> Node:
        frames = steps.space.group_frames
        last_step = spaces.first_or_last(frames.steps, frames.outer, not frames.group.reverse)
        indexes = [spaces.compose(frames.unit_of_step, last_step), spaces.empties(frames.steps, frames.outer)]
        return flat.gather(sources, spaces.join_down(indexes, [each.space for each in sources]))


class Cotangent(Op):
    """A start of the backward pass, which gives its input a gradient that the caller has written, row for row.

    Args:
        name: The layer, under which the caller supplies the gradient.
    """

    name: str

    starts_backward = True

    def forward(self, emitter: Emitter, node: Node) -> None:
        """Only backward has anything to do."""

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.share(node.inputs[0], emitter.seed(self.name, node.width))
