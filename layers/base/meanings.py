"""A model's heads and implied evaluators, derived from what its layer functions declared."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rgm.builder import Builder
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Graph, Node
from rgm.layers.base.layer import Layer, Meaning, part_name
from rgm.metrics import add_derived_layers
from rgm.readers import Encoding
from rgm.spec.heads import Declaration, resolve
from rgm.spec.job import Evaluator


class Meanings:
    """The heads and vocabularies of a network whose layers have been built into `nodes`."""

    def __init__(self, graph: Graph, encoding: Encoding | None, nodes: Mapping[Layer, Node]) -> None:
        self._layers = list(nodes)
        declared = [
            (layer, each) for layer in nodes for each in layer.meanings if not each.label or each.label in nodes
        ]
        declarations = [_declaration(layer, each, nodes) for layer, each in declared]
        predictions = [layer.full_name for layer, each in declared if each.label or each.role == "generated"]
        self.heads, self.vocabularies = resolve(graph, encoding, declarations, predictions)

    def with_scores(self, evaluator: Evaluator) -> Evaluator:
        """The evaluator, which if it prints generated sequences now reads their scores too."""
        head = self.heads.get(evaluator.layers["input"])
        if evaluator.kind == "seqtext_printer" and head and head.scores:
            return replace(evaluator, layers={**evaluator.layers, "scores": head.scores})
        return evaluator

    def add_implied_evaluators(
        self, builder: Builder, stated: Sequence[Evaluator], costs: Sequence[Layer]
    ) -> list[Evaluator]:
        """Add and return one accuracy for a classifier that reports none, and a check of each CTC cost's labels."""
        decoders = [layer for layer in self._layers if layer.implies and layer.implies.layers["input"] is layer]
        has_accuracy = any(map(self._reports_accuracy, stated))
        implied = []
        for layer in (*costs, *decoders):
            if layer.implies is None:
                continue
            roles = {role: each.full_name for role, each in layer.implies.layers.items()}
            if layer.implies.kind == "ctc_fit" and layer.scope is ROOT:
                implied.append(Evaluator("ctc_fit", layer.full_name, roles, implied=True))
            elif layer.implies.kind == "accuracy" and not has_accuracy:
                if mask := self._mask_for(roles):
                    roles["weight"] = f"#{mask}"
                    builder.name(roles["weight"], builder.input(mask))
                implied.append(Evaluator("accuracy", "accuracy", roles, implied=True))
                has_accuracy = True
        for evaluator in implied:
            add_derived_layers(builder, evaluator)
        return implied

    def _reports_accuracy(self, evaluator: Evaluator) -> bool:
        if evaluator.kind == "classification_error":
            return self._mask_for(evaluator.layers) is None
        return evaluator.kind in ("accuracy", "multi_label_f1")

    def _mask_for(self, roles: Mapping[str, str]) -> str | None:
        """Where rows are weighed by their class, the mask that counts each labelled row once, as accuracy does."""
        head = self.heads[roles["input"]]
        return head.mask if head.weights and head.weights == roles.get("weight") else None


def _declaration(layer: Layer, meaning: Meaning, nodes: Mapping[Layer, Node]) -> Declaration:
    scores = part_name(layer.full_name, "score") if meaning.role == "generated" else None
    label = nodes[meaning.label] if meaning.label else None
    return Declaration(nodes[layer], meaning.role, label, meaning.end_id, scores)
