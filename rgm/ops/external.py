"""The inputs of one step of a search: static inputs, and the states that the step before left."""

from dataclasses import replace

from rgm.frames import kernels as planning
from rgm.frames import spaces
from rgm.frames.groups import ROOT
from rgm.frames.spaces import Index, Use
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.rows import gather_rows
from rgm.ops.base import Op

ITEMS = "items"  # the part of a field that holds dense rows, or else int64: ids, or the numbers of sparse rows


class ExternalInput(Op):
    """A value that another program computed, gathered for each live path of a search. Nothing in it is checked.

    Args:
        name: The field that holds the value.
        like: The value's type.
        by: The field that says, for each path, which sample of `name` it reads.
    """

    name: str
    like: Type
    by: str

    def infer(self) -> Type:
        return replace(self.like, scope=ROOT, field=self.name if self.like.field else "")

    def vectorise(self, flat: Vectoriser, node: Node) -> Node:
        index = Index(flat.samples.space, Use.ANY, lambda plan: plan.field(self.by, ITEMS))
        index = spaces.descend_field(index, self.name, self.like.depth, "")
        space = index.space
        if self.like.kind == "dense":
            return flat.node(self, (), space, index)
        items = spaces.field_array(self.name, ITEMS)
        return flat.known(spaces.computed(space, Use.ANY, planning.compose, items, index, space.count))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, rows = emitter.rows(node), Rows(emitter.plan.field(self.name, ITEMS), node.width)
        emitter.call(gather_rows, node.space, out, False, node.width, rows, node.plans[0], None, None)
        return out
