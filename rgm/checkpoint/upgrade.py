"""Reading earlier formats.

Format 1 stored no heads and no implied evaluators, so they are guessed here from its ops and its layers' names.
Nothing else in rgm recovers meaning in that way.
"""

from collections.abc import Iterator
from dataclasses import replace

from rgm import ops
from rgm.graph.nodes import Graph
from rgm.metrics.metric import derived_name
from rgm.spec.heads import Declaration, resolve
from rgm.spec.job import Evaluator, Job


def from_format_1(job: Job) -> Job:
    """The job of a format 1 checkpoint, with what format 2 adds."""
    graph, evaluators = job.graph, list(job.evaluators)
    layers = dict(graph.layers)
    if roles := {role: f"#{role}" for role in ("input", "label", "weight") if f"#{role}" in layers}:
        evaluators.append(Evaluator("accuracy", "accuracy", roles, implied=True))
    for cost in graph.costs:
        if (rows := f"#rows-{cost}") in layers:
            evaluators.append(Evaluator("ctc_fit", cost, {"input": rows, "label": f"#label-{cost}"}, implied=True))
            layers[derived_name(evaluators[-1], "rows")] = layers[rows]
    heads, vocabularies = resolve(graph, job.encoding, [*_guess_from_ops(graph), *_guess_from_evaluators(job)])
    graph = replace(graph, layers=layers)
    return replace(job, graph=graph, evaluators=tuple(evaluators), heads=heads, vocabularies=vocabularies)


def _guess_from_ops(graph: Graph) -> Iterator[Declaration]:
    score_layers = {node.inputs: name for name, node in graph.layers.items() if node.op == ops.Generated(scores=True)}
    for node in graph.nodes:
        match node.op:
            case ops.Softmax():
                yield Declaration(node, "class")
            case ops.CrossEntropy():
                yield Declaration(node.inputs[0], "class", node.inputs[1])
            case ops.Mismatch():
                yield Declaration(node.inputs[0], "choice", node.inputs[1])
            case ops.MaxId():
                yield Declaration(node, "choice", node.inputs[0])
            case ops.CtcCost():
                yield Declaration(node.inputs[0], "ctc", node.inputs[1])
            case ops.Generated(scores=False) if isinstance(search := node.inputs[0].op, ops.Search):
                yield Declaration(node, "generated", end_id=search.eos_id, scores=score_layers.get(node.inputs))


def _guess_from_evaluators(job: Job) -> Iterator[Declaration]:
    for roles in (each.layers for each in job.evaluators if "label" in each.layers):
        yield Declaration(job.graph.layer(roles["input"]), "scored", job.graph.layer(roles["label"]))
