"""Growing a saved model, so that it can go on training with new words, items and labels."""

from dataclasses import replace
from pathlib import Path

from rgm import checkpoint
from rgm.metrics.metric import unknown_id
from rgm.ragged.value import Array
from rgm.readers.encoding import Encoding
from rgm.spec.job import Job
from rgm.training.growing_graphs import MEAN, GraphGrowth, Growth


def grown(saved: Job, path: Path, encoding: Encoding) -> tuple[Job, dict[str, Array]]:
    """A checkpoint's job for an encoding whose vocabularies extend its own, and the values of the parameters that grow.

    A new word starts from the weights of `<unk>`, as which it has been read so far.
    """
    assert saved.encoding is not None
    inputs = {}
    for name in encoding.fields:
        old, new = saved.encoding.names(name) or (), encoding.names(name) or ()
        if len(new) > len(old):
            unknown = unknown_id(old)
            inputs[name] = Growth.appending(len(old), len(new) - len(old), MEAN if unknown is None else unknown)
    growth = GraphGrowth(saved.graph, inputs, [name for name, each in encoding.fields.items() if each.target])
    values = growth.grown_values(checkpoint.load_parameters(path, saved.graph))
    priors = {
        name: each + (0.0,) * (encoding.input_types[name].size - len(each)) for name, each in saved.priors.items()
    }
    return replace(saved, graph=growth.grown_graph(), encoding=encoding, priors=priors), values
