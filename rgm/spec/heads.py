"""Output heads: which layer predicts which field, how its rows are decoded, and which steps count.

Layer functions declare what they know as they are called, as a cost does of its input and its label. `resolve` turns
those declarations into heads once, and a checkpoint stores the heads.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rgm.errors import ConfigError
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Graph, Node
from rgm.readers import Encoding, Field

Decoding = Literal["rows", "class", "classes", "ranked", "numbers", "ctc", "generated"]
Role = Literal["class", "ranked", "ctc", "generated", "choice", "scored", "trained"]


@dataclass(frozen=True)
class Head:
    """A layer that predicts, and what its values mean.

    Attributes:
        layer: The layer's name.
        field: The input that it predicts, if any.
        decoding: How its rows become a prediction. `rows` leaves them as they are, `class` takes the likeliest column,
            `classes` takes each column from 0.5 up, `ranked` lists the likeliest few, `numbers` undoes the field's
            scaling, `ctc` takes the best path without repeats and blanks, and `generated` drops the end mark.
        mask: The input that is 1 at the steps that have a label and 0 at the others. None where all steps count.
        weights: The input that weighs each step's cost by its class. It is 0 wherever `mask` is.
        end_id: The end mark of generated sequences.
        scores: The layer that scores a beam's candidates.
    """

    layer: str
    field: str | None = None
    decoding: Decoding = "rows"
    mask: str | None = None
    weights: str | None = None
    end_id: int | None = None
    scores: str | None = None

    def check(self, graph: Graph) -> None:
        """Raise `ConfigError` unless the head fits a graph, as one from a damaged file may not."""
        kind = graph.layer(self.layer).type
        fits = self.decoding == "rows" or kind.kind == ("ids" if self.decoding == "generated" else "dense")
        if self.decoding in ("ctc", "generated"):
            fits = fits and kind.depth > 0
        if self.scores is not None:
            fits = fits and graph.layer(self.scores).type.kind == "dense"
        if not fits or not {self.field, self.mask, self.weights} <= {None, *graph.inputs}:
            raise ConfigError(f"{self} does not fit its layer and the model's inputs")


@dataclass(frozen=True)
class Declaration:
    """What a layer function knows about the rows of a node.

    Attributes:
        node: The node.
        role: `class` for a probability of each class, `ranked` for scores that only rank the members of a set, `ctc`
            for those of a CTC cost, `generated` for the ids that a search finds, `choice` for ids that choose among
            classes, and `scored` or `trained` for any other rows that an evaluator or a cost compares with a label.
        label: The node whose classes or numbers these rows stand for.
        end_id: The end mark of generated sequences.
        scores: The layer that scores generated sequences.
    """

    node: Node
    role: Role
    label: Node | None = None
    end_id: int | None = None
    scores: str | None = None


def resolve(
    graph: Graph, encoding: Encoding | None, declarations: Sequence[Declaration], predictions: Sequence[str] = ()
) -> tuple[dict[str, Head], dict[str, str]]:
    """The heads of a graph's outputs and of other `predictions`, and the field whose words name each layer's ids."""
    resolver = _Resolver(graph, encoding, declarations)
    heads = {layer: resolver.head(layer) for layer in (*graph.outputs, *predictions)}
    vocabularies = {name: resolver.vocabulary(node) for name, node in graph.visible_layers.items()}
    return heads, {layer: field for layer, field in vocabularies.items() if field}


class _Resolver:
    """Follows declarations through the ops that only move rows, such as those that lead out of a group."""

    def __init__(self, graph: Graph, encoding: Encoding | None, declarations: Sequence[Declaration]) -> None:
        self._graph, self._declarations = graph, declarations
        self._names: Callable[[str], Sequence[str] | None] = encoding.names if encoding else lambda field: None
        fields = encoding.fields if encoding else {}
        self._targets: Mapping[str, Field] = {name: field for name, field in fields.items() if field.target}

    def head(self, layer: str) -> Head:
        node = self._graph.layers[layer]
        head = Head(layer, self._predicted_field(node))
        if (target := self._targets.get(head.field or "")) and target.is_weighted:
            head = replace(head, mask=target.known_name, weights=target.weight_name)
        origins = list(self._origins(node))
        if node.type.depth and (searches := self._declared(origins, "generated")):
            search = searches[0]
            is_ranked = search.node is node and node.type.depth == 2 and node.type.scope is ROOT
            return replace(
                head, decoding="generated", end_id=search.end_id, scores=search.scores if is_ranked else None
            )
        return replace(head, decoding=self._decoding(origins, head.field))

    def vocabulary(self, node: Node) -> str | None:
        """Decoded and generated ids come from no field, so they take the targets' words, if only one list fits."""
        if field := self._field(node):
            return field if self._names(field) else None
        fitting = {name: names for name in self._targets if len(names := self._names(name) or ()) == node.width}
        is_plain = node.type.kind == "ids" and len(set(map(tuple, fitting.values()))) == 1
        return next(iter(fitting)) if is_plain else None

    def _decoding(self, origins: list[Node], field: str | None) -> Decoding:
        node = origins[0]
        if self._declared([node], "ctc"):
            return "ctc"
        if self._declared([node], "ranked"):
            return "ranked"
        target = self._graph.inputs[field] if field else None
        if node.type.kind != "dense" or (target and target.size != node.width):
            return "rows"
        if target and target.kind in ("binary", "dense"):
            return "classes" if target.kind == "binary" else "numbers"
        return "class" if self._declared(origins, "class") else "rows"

    def _predicted_field(self, node: Node) -> str | None:
        """Any input that a classifier or an evaluator compares with, or else the target of another cost."""
        scored = [field for field in map(self._field, [node, *self._labels(node, "scored")]) if field]
        trained = [field for field in map(self._field, self._labels(node, "trained", "ctc")) if field in self._targets]
        return next(iter(scored or trained), None) or self._only_target(node)

    def _only_target(self, node: Node) -> str | None:
        """The default for an output that nothing compares with a label, as in a config that only generates."""
        graph = self._graph
        costs = [name for name in graph.costs if node in graph.needed_by([graph.layers[name]])]
        fields = graph.inputs_needed_by(costs) if costs else graph.inputs
        fitting = [name for name in self._targets if name in fields and graph.inputs[name].size == node.width]
        if len(fitting) > 1:  # a decoder is fed its own target again, shifted by a start mark
            fitting = [name for name in fitting if self._targets[name].marks != "start"]
        return fitting[0] if len(fitting) == 1 else None

    def _field(self, node: Node, seen: frozenset[Node] = frozenset()) -> str | None:
        """The input whose ids a node holds, or whose classes it scores or chooses among."""
        for origin in self._origins(node):
            if origin.op.input_name is not None:
                return origin.op.input_name
            if origin not in seen and (labels := self._labels(origin, "class", "choice")):
                return self._field(labels[0], seen | {origin})
        return None

    def _origins(self, node: Node) -> Iterator[Node]:
        """The node, and in turn each that it takes its rows from unchanged."""
        seen = set()
        while node not in seen:
            yield node
            seen.add(node)
            if node.op.moves_rows:
                node = next(each for each in self._graph.sources(node) if each.type.kind != "steps")

    def _declared(self, nodes: Sequence[Node], *roles: Role) -> list[Declaration]:
        return [each for each in self._declarations if each.role in roles and each.node in nodes]

    def _labels(self, node: Node, *roles: Role) -> list[Node]:
        return [each.label for each in self._declared([node], *roles) if each.label]
