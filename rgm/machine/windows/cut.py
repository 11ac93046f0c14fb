"""Cutting a graph in two along one sequence: what happens in a window of its steps, and the head, which is the rest.

Three kinds of value cross between runs:

- A *carry* is a memory of a group that steps along the sequence. It crosses from window to window.
- A *reduction* pools the sequence. Each window gives one partial row, and the head gets those pooled.
- A *frontier* value comes from the head, and is the same in every window.
"""

from dataclasses import dataclass, replace
from functools import partial

from rgm import ops
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Graph, Node, Type
from rgm.machine.windows.axes import decompose_softmax, find_streamed, is_reduction
from rgm.ops.borders import Border, FinalState
from rgm.passes.rewrite import derived_node
from rgm.passes.vectorise import Request


@dataclass(frozen=True)
class Carry:
    """A memory that crosses from one window to the next.

    Args:
        name: The window's input that holds it before the window's first step.
        type: Its type.
        reverse: Whether its group runs backwards.
        boot: The frontier value that it starts as, if any.
    """

    name: str
    type: Type
    reverse: bool
    boot: str | None

    @property
    def after(self) -> str:
        """The window's output that holds it after the window's last step."""
        return f"{self.name} after"

    def entry_border(self, window: int) -> int:
        """The border at which it enters a window. Window n lies between borders n and n + 1."""
        return window + 1 if self.reverse else window

    def exit_border(self, window: int) -> int:
        """The border at which it leaves a window."""
        return window if self.reverse else window + 1


@dataclass(frozen=True)
class Reduction:
    """A pooling of the sequence that is cut, to which each window gives one partial row.

    Args:
        name: The window's output for that row, and the head's input for all of them.
        type: The type of the result.
        op: The pooling.
    """

    name: str
    type: Type
    op: ops.Pool | ops.FirstOrLast

    @property
    def count(self) -> str:
        """The window's output that says how many rows it pooled."""
        return f"{self.name} count"

    @property
    def share(self) -> str:
        """The head's input that turns a sum into an average."""
        return f"{self.name} share"


@dataclass(frozen=True)
class Sweep:
    """One run through all windows. What it needs from the other direction or from the head, earlier sweeps gave.

    Args:
        reverse: Whether it goes from the last window to the first.
        carries: The carries that it computes.
        reductions: The reductions that it completes.
    """

    reverse: bool
    carries: tuple[Carry, ...]
    reductions: tuple[Reduction, ...]


class Cut:
    """A graph cut in two along one axis, and the order in which to run the parts.

    Args:
        graph: A model graph.
        request: What must be computed.
        fields: The inputs that are cut, which are one of `find_axes`.

    Attributes:
        window: The graph that runs on each window.
        head: The graph of all the rest.
        streamed: The names of the model's layers that are in `window`.
        frontier: The type of each frontier value, by its name in both graphs.
        carries: All carries.
        reductions: All reductions.
        sweeps: The runs through the windows, in order.

    Raises:
        NeedsWholeSequence: If the axis cannot be cut.
    """

    def __init__(self, graph: Graph, request: Request, fields: frozenset[str]) -> None:
        graph = decompose_softmax(graph)
        nodes = graph.needed_by(map(graph.layer, request.layers))
        self.fields = fields
        self.frontier: dict[str, Type] = {}
        self.carries: list[Carry] = []
        self.reductions: list[Reduction] = []
        self._streamed = find_streamed(nodes, fields, request.truncate is not None)
        self._new: dict[Node, Node] = {}
        self._crossed: dict[Node, str] = {}
        self._head: dict[str, Node] = {}
        self._window: dict[str, Node] = {}
        for node in nodes:
            self._new[node] = self._copy(node)
        memories = {
            self._new[memory]: self._new[source] for memory, source in graph.memories.items() if memory in self._new
        }
        for carry in self.carries:
            memory = self._window.pop(carry.after)
            steps, boot = memory.inputs
            self._window[carry.after] = derived_node(memory, FinalState(), steps, memories[memory], boot)
        named = {name: node for name, node in graph.layers.items() if node in self._new}
        self.streamed = {name for name, node in named.items() if node in self._streamed}
        for name, node in named.items():
            side = self._window if name in self.streamed else self._head
            side[name] = self._new[node]
        self.head = replace(graph, layers=self._head, memories=memories)
        self.window = replace(graph, layers=self._window, memories=memories)
        self.sweeps = self._order([name for name in request.layers if name in self.streamed])

    def _copy(self, node: Node) -> Node:
        """The node that stands for one of the model's, in the window's graph or in the head's."""
        if is_reduction(node) and node.inputs[0] in self._streamed:
            return self._reduce(node)
        if node not in self._streamed:
            return derived_node(node, node.op, *(self._new[each] for each in node.inputs))
        if isinstance(node.op, ops.Memory) and node.type.scope.parent is ROOT:
            return self._carry(node)
        inside = (
            self._new[each] if each.is_weights or each in self._streamed else self._window[self._cross(each)]
            for each in node.inputs
        )
        return derived_node(node, node.op, *inside)

    def _cross(self, node: Node) -> str:
        """Make a node of the head a frontier value, and return its name."""
        if node not in self._crossed:
            name = self._crossed[node] = f"#frontier {len(self.frontier)}"
            self.frontier[name], self._head[name] = node.type, self._new[node]
            self._window[name] = _border(name, node, node.type.depth)
        return self._crossed[node]

    def _carry(self, memory: Node) -> Node:
        """Make a memory a carry, and return its copy, which boots from the window's input."""
        boot = self._cross(memory.inputs[1]) if memory.inputs[1:] else None
        carry = Carry(f"#carry {len(self.carries)}", memory.type, memory.type.scope.reverse, boot)
        self.carries.append(carry)
        before = self._window[carry.name] = _border(carry.name, memory, memory.type.depth)
        self._window[carry.after] = derived_node(memory, memory.op, self._new[memory.inputs[0]], before)
        return self._window[carry.after]

    def _reduce(self, node: Node) -> Node:
        """Make a pooling a reduction, and return the head's node that pools the windows' partial rows."""
        assert isinstance(node.op, ops.Pool | ops.FirstOrLast)
        reduction, x = Reduction(f"#partial {len(self.reductions)}", node.type, node.op), self._new[node.inputs[0]]
        self.reductions.append(reduction)
        scaled = isinstance(node.op, ops.Pool) and node.op.method in ("average", "sqrt")
        op = ops.Pool("sum", node.op.levels) if scaled else node.op
        add = partial(derived_node, node)
        self._window[reduction.name] = add(op, x)
        self._window[reduction.count] = add(ops.Pool("sum", op.levels), add(ops.Constant((1.0,)), x))
        partials = self._head[reduction.name] = _border(reduction.name, node, 1)
        pooled = add(replace(op, levels=1), partials, *(self._new[each] for each in node.inputs[1:]))
        return add(ops.Scale(), pooled, add(Border(reduction.share, "dense", 1, 0))) if scaled else pooled

    def _needs(self, names: list[str], boot: str | None = None) -> tuple[set[str], set[str]]:
        """The carries that these layers read in the same window, and the reductions that must be complete first."""
        read = self.window.inputs_needed_by(names)
        read_by_head = self.head.inputs_needed_by(name for name in self.frontier if name in read or name == boot)
        carries = {carry.name for carry in self.carries if carry.name in read}
        return carries, {reduction.name for reduction in self.reductions if reduction.name in read_by_head}

    def _order(self, wanted: list[str]) -> list[Sweep]:
        """As few sweeps as a greedy choice finds. The wanted layers are ready in the last."""
        needs = {carry.name: self._needs([carry.after], carry.boot) for carry in self.carries}
        needs |= {reduction.name: self._needs([reduction.name]) for reduction in self.reductions}
        done: set[str] = set()
        sweeps: list[Sweep] = []

        def ready(reverse: bool) -> set[str]:
            opposite = {carry.name for carry in self.carries if carry.reverse != reverse}
            chosen = {name for name in needs.keys() - done - opposite if needs[name][1] <= done}
            while blocked := {name for name in chosen if not needs[name][0] <= done | chosen}:
                chosen -= blocked
            return chosen

        while len(done) < len(needs):
            reverse = len(ready(True)) > len(ready(False))
            chosen = ready(reverse)
            carries = tuple(carry for carry in self.carries if carry.name in chosen)
            sweeps.append(Sweep(reverse, carries, tuple(each for each in self.reductions if each.name in chosen)))
            done |= chosen
        if not sweeps or self._needs(wanted)[1] & {reduction.name for reduction in sweeps[-1].reductions}:
            sweeps.append(Sweep(False, (), ()))
        return sweeps


def _border(name: str, like: Node, depth: int) -> Node:
    assert like.type.kind in ("dense", "ids", "sparse")
    return derived_node(like, Border(name, like.type.kind, like.width, depth))  # type: ignore[arg-type,unused-ignore]
