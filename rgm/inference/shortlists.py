"""Shortlists: of very many classes, the machine hands over only the few that a prediction will name."""

from collections.abc import Mapping

import numpy as np

from rgm.inference.decoding import Decoder
from rgm.machine import RecurrentGradientMachine
from rgm.ops.classes import TopK
from rgm.ragged import Ragged, Sparse

CLASSES_FOR_EACH = 32  # with fewer for each that is listed, ranking them afterwards is as quick


class Shortlists:
    """What to ask a machine for in place of a decoder's layers.

    Attributes:
        layers: The layers to compute.
        width: The floats that they have in a row.
    """

    def __init__(self, decoder: Decoder, machine: RecurrentGradientMachine) -> None:
        self._lists: dict[str, str] = {}
        for head in decoder.outputs.values():
            is_ranked = head.decoding in ("class", "ranked") and head.layer not in decoder.extra
            if is_ranked and CLASSES_FOR_EACH * head.ranked <= decoder.graph.layers[head.layer].width <= TopK.WIDEST:
                self._lists[head.layer] = machine.derived_layer(TopK(head.ranked), head.layer)
        self.layers = tuple(self._lists.get(name, name) for name in decoder.layers)
        self.width = sum(machine.graph.layers[name].width for name in self.layers)

    def for_decoder(self, values: Mapping[str, Ragged]) -> dict[str, Ragged]:
        """The computed values, with each shortlist as sparse rows under the name of its layer."""
        return {**values, **{layer: _sparse(values[listed]) for layer, listed in self._lists.items()}}


def _sparse(listed: Ragged) -> Ragged:
    scores, columns = np.split(listed.array, 2, axis=1)
    starts = scores.shape[1] * np.arange(len(scores) + 1)
    return Ragged.trusted(Sparse(columns.astype(np.int32).ravel(), scores.ravel(), starts), listed.offsets)
