"""How a step reads what lies outside its program: static inputs, and the states that the step before left."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rgm.frames import kernels as planning
from rgm.frames import spaces
from rgm.frames.spaces import Index, Planned, Use
from rgm.graph.nodes import ROOT, Node, Type
from rgm.kernels.rows import gather_rows
from rgm.machine.instructions import Rows
from rgm.ops import Op

if TYPE_CHECKING:
    from rgm.machine.code import Code
    from rgm.passes.unroll import Unroller

ITEMS = "items"  # the part of a field that holds dense rows, or else int64: ids, or the numbers of sparse rows


@dataclass(frozen=True)
class Borrowed(Op):
    """For each live path, the sample of a field that another field, `by`, names. Neither is checked."""

    name: str
    like: Type
    by: str

    def infer(self) -> Type:
        return replace(self.like, scope=ROOT, field=self.like.field and self.name)

    def unroll(self, flat: Unroller, node: Node, *inputs: Node) -> Node:
        index = Index(flat.samples.space, Use.ANY, lambda plan: plan.field(self.by, ITEMS))
        for level in range(self.like.depth):
            (index,) = spaces.pick([index], [self._part(level)], "")
        space = index.space
        if self.like.kind == "dense":
            return flat.node(self, (), space, index)
        return flat.known(spaces.computed(space, Use.ANY, planning.compose, self._part(ITEMS), index, space.count))

    def _part(self, part: int | str) -> Planned[Any]:
        return Planned(lambda plan: plan.field(self.name, part))

    def forward(self, code: Code, node: Node) -> Rows:
        out, rows = code.rows(node), Rows(code.field(self.name, ITEMS), node.width)
        code.call(gather_rows, node.space, out, False, node.width, rows, node.plans[0], None, None)
        return out
