"""Cutting a graph at a search into three ordinary graphs: what comes before it, one step, and what comes after."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.frames.groups import ROOT, Group
from rgm.graph.nodes import Graph, Node, Type, in_order, reachable
from rgm.ops.external import ExternalInput
from rgm.passes.rewrite import derived_node
from rgm.passes.vectorise import Request
from rgm.ragged import InputType

# Fields of the step, with an id for each live path: its sample, its row in the step before, its own row, its last id.
OWNER, PARENT, ROW, WORD = "#owner", "#parent", "#row", "#word"
LIKE, PROBABILITIES = "#like", "#probabilities"


@dataclass(frozen=True)
class Split:
    """A graph cut at a search.

    Args:
        search: The search.
        before: What the search reads. Each of its layers but `LIKE`, which is the search's input, is a field of `step`:
            a static input, or what a state starts as.
        step: One step. Its samples are the live paths, and its layers `PROBABILITIES` and each state's next value.
        after: What the request needs, with the search's results as two more inputs.
        states: The type of each memory of the step, by its name as a field and as a layer.
        ids_field: The input of `after` for the ids that were found.
        scores_field: The input of `after` for their scores.
    """

    search: ops.Search
    before: Graph
    step: Graph
    after: Graph
    states: Mapping[str, Type]
    ids_field: str
    scores_field: str


def generates(graph: Graph, request: Request) -> bool:
    """Whether a request needs the result of a search.

    Args:
        graph: A model graph.
        request: What must be computed.
    """
    return bool(_results(graph, _wanted(graph, request).values()))


def split(graph: Graph, request: Request) -> Split:
    """Cut a graph at a search that needs no other. Any others are left in `after`.

    Args:
        graph: A model graph.
        request: What must be computed, for which `generates` must hold.

    Raises:
        ConfigError: If the request has a backward pass, or the search cannot be run.
    """
    wanted = _wanted(graph, request)
    result = _first_result(graph, wanted.values())
    opening, probabilities = result.inputs
    assert isinstance(opening.op, ops.Search)
    if request.backward:
        raise ConfigError(
            f"cannot train through search '{opening.op.group.name}', whose choices have no gradient."
            " Train with a recurrent_group over the target, and use the search only to test or predict."
        )
    cutter = _StepCutter(graph, opening)
    step = cutter.cut(probabilities)
    before = replace(graph, layers=cutter.outside, costs=(), outputs=(), prints=())
    ids_field, scores_field = (f"#{part} {len(graph.inputs)}" for part in ("ids", "scores"))
    after = _after(graph, wanted, result, ids_field, scores_field)
    return Split(opening.op, before, step, after, cutter.states, ids_field, scores_field)


def _wanted(graph: Graph, request: Request) -> dict[str, Node]:
    return {name: graph.layer(name) for name in request.layers}


def _results(graph: Graph, roots: Iterable[Node]) -> list[Node]:
    """The results of searches that the roots depend on."""
    needed = reachable(roots, graph.sources)
    return [node for node in needed if isinstance(node.op, ops.Generated) and isinstance(node.inputs[0].op, ops.Search)]


def _first_result(graph: Graph, wanted: Iterable[Node]) -> Node:
    """The result of a search that needs no other. Raises a `ConfigError` if searches are nested or in a cycle."""
    results = _results(graph, wanted)
    for result in results:
        name, needs = result.inputs[0].type.scope.name, _results(graph, result.inputs)
        if result in needs:
            raise ConfigError(
                f"search '{name}' depends on its own results, through a memory of a group around it."
                " Such a memory may depend on the data, but not on what is generated."
            )
        if any(result.inputs[0].type.scope.encloses(each.type.scope) for each in needs):
            raise ConfigError(f"search '{name}' has another search in its step")
    return next(result for result in results if not _results(graph, result.inputs))


class _Copier:
    """Builds a graph from the nodes of another."""

    def __init__(self, graph: Graph, inputs: Mapping[str, InputType]) -> None:
        self.graph, self.builder = graph, Builder(inputs)
        self.builder.parameters.update(graph.parameters)
        self.copies: dict[Node, Node] = {}

    def copy(self, roots: Iterable[Node], cuts: Mapping[Node, list[Node]], rule: Callable[[Node], Node]) -> None:
        """Make by `rule` a node for each that the roots need. A node in `cuts` needs only those listed for it."""
        needed = reachable(roots, lambda node: cuts.get(node, self.graph.sources(node)))
        for node in in_order(needed, lambda node: cuts.get(node, node.inputs)):
            self.builder.layer = node.layer
            self.copies[node] = rule(node)
        for node in needed:
            if node in self.graph.memories and node not in cuts:
                self.builder.remember(self.copies[node], self.copies[self.graph.memories[node]])

    def same(self, node: Node, op: ops.Op | None = None) -> Node:
        """Copy a node whose inputs have been copied, with its own op unless another is given."""
        return self.builder.add(op or node.op, *(self.copies[each] for each in node.inputs))


class _StepCutter(_Copier):
    """Builds the graph of a search's step, and collects in `outside` the nodes from before it that the step reads."""

    def __init__(self, graph: Graph, opening: Node) -> None:
        super().__init__(graph, {})
        self.outside = {LIKE: opening.inputs[0]}
        self.states: dict[str, Type] = {}
        self._opening = opening
        self._groups = {opening.type.scope: ROOT}
        self._sources: dict[str, Node] = {}
        self._invariant: dict[Node, Node] = {}  # each node that no step changes, and its copy outside the search

    def cut(self, probabilities: Node) -> Graph:
        """The step's graph, whose layers are the probabilities and each state's next value."""
        needed = self.graph.needed_by([probabilities])
        for node in needed:
            self._hoist(node)
        externals = [node for node in needed if self._is_external(node)]
        sources = [self.graph.memories[node] for node in externals if node in self.graph.memories]
        self.copy([probabilities, *sources], {node: [] for node in externals}, self._rule)
        self.builder.name(PROBABILITIES, self.copies[probabilities])
        for name, source in self._sources.items():
            state = self.copies[source]
            # The next step reads rows that lie side by side, as those of a view do not.
            self.builder.name(name, self.builder.add(ops.Concat(), state) if state.type.kind == "dense" else state)
        return self.builder.finish()

    def _hoist(self, node: Node) -> None:
        """Move a node that depends on static inputs alone, as the keys of attention may, to before the search."""
        if isinstance(node.op, ops.Static) and node.inputs[0] is self._opening:
            self._invariant[node] = node.inputs[1]
        elif node.type.scope is self._opening.type.scope and not (node.op.crosses_scopes or node.op.is_random):
            inputs = tuple(self._invariant.get(each, each) for each in node.inputs)
            if all(each.type.scope is not node.type.scope for each in inputs):
                self._invariant[node] = derived_node(node, node.op, *inputs)

    def _is_external(self, node: Node) -> bool:
        return node in self._invariant or self._opening in node.inputs

    def _rule(self, node: Node) -> Node:
        if self._is_external(node):
            return self.builder.add(self._external(node))
        if isinstance(node.op, ops.Steps):
            group = node.op.group
            assert group.parent is not None
            self._groups[group] = Group(group.name, self._groups[group.parent], group.reverse)
            return self.same(node, replace(node.op, group=self._groups[group]))
        return self.same(node)

    def _external(self, node: Node) -> ExternalInput:
        """The input that stands for a node in the step. Static inputs and states are recorded as fields."""
        name = f"#{len(self.copies)}"
        if isinstance(node.op, ops.PreviousId):
            return ExternalInput(WORD, node.type, ROW)
        if node in self._invariant:
            self.outside[name] = self._invariant[node]
            return ExternalInput(name, node.type, OWNER)
        if not isinstance(node.op, ops.Memory):
            raise ConfigError(f"'{node.layer}' steps over a sequence, but a search takes only static inputs")
        if node.inputs[1:]:
            self.outside[name] = node.inputs[1]
        self.states[name], self._sources[name] = node.type, self.graph.memories[node]
        return ExternalInput(name, node.type, PARENT)


def _after(graph: Graph, wanted: Mapping[str, Node], result: Node, ids_field: str, scores_field: str) -> Graph:
    """The graph after a search. Its results are inputs, with a level for each group around it, that enter those."""
    opening, around = result.inputs[0], result.type.scope.chain
    depth = len(around) + 1 if opening.type.ranked else len(around)
    found = {ids_field: InputType("ids", opening.width, depth + 1), scores_field: InputType("dense", 1, depth)}
    copier = _Copier(graph, {**graph.inputs, **found})
    steps = [graph.openings[group] for group in around]
    cuts = {node: steps for node in _results(graph, wanted.values()) if node.inputs == result.inputs}

    def rule(node: Node) -> Node:
        if node not in cuts:
            return copier.same(node)
        value = copier.builder.input(scores_field if node.type.kind == "dense" else ids_field)
        for each in steps:
            value = copier.builder.add(ops.Enter(), copier.copies[each], value)
        return value

    copier.copy(wanted.values(), cuts, rule)
    for name, node in wanted.items():
        copier.builder.name(name, copier.copies[node])
    return copier.builder.finish()
