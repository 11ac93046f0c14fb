"""How a step reads what lies outside its program: static inputs, and the states that the step before left."""

from __future__ import annotations

from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class ExternalInput(Op):
    """For each live path, the sample of a field that another field, `by`, names. Neither is checked."""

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
        out, rows = emitter.rows(node), Rows(emitter.field(self.name, ITEMS), node.width)
        emitter.call(gather_rows, node.space, out, False, node.width, rows, node.plans[0], None, None)
        return out
