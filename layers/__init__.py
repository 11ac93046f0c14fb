"""The vocabulary of configs: layer functions, activations, evaluators, and the statements of data and settings.

Each module lists its own public names in its `__all__`, and this one gathers them.
"""

# ruff: noqa: F403

from rgm.layers import (
    attention,
    base,
    cells,
    costs,
    elementwise,
    evaluators,
    events,
    generation,
    groups,
    interface,
    items,
    linear,
    math,
    matrix_cells,
    mixed,
    networks,
    normalisation,
    poolings,
    projections,
    recurrent,
    sequences,
    statements,
    structured,
    summaries,
    unsupported,
)
from rgm.layers.attention import *
from rgm.layers.base.activations import *
from rgm.layers.base.attributes import *
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import Network
from rgm.layers.cells import *
from rgm.layers.costs import *
from rgm.layers.elementwise import *
from rgm.layers.evaluators import *
from rgm.layers.events import *
from rgm.layers.generation import *
from rgm.layers.groups import *
from rgm.layers.interface import *
from rgm.layers.items import *
from rgm.layers.linear import *
from rgm.layers.matrix_cells import *
from rgm.layers.mixed import *
from rgm.layers.networks import *
from rgm.layers.normalisation import *
from rgm.layers.poolings import *
from rgm.layers.projections import *
from rgm.layers.recurrent import *
from rgm.layers.sequences import *
from rgm.layers.statements.data_sources import *
from rgm.layers.statements.provider import *
from rgm.layers.statements.read_data import *
from rgm.layers.statements.settings import *
from rgm.layers.structured import *
from rgm.layers.summaries import *
from rgm.layers.unsupported import *

LayerOutput = Layer  # the original's name

_MODULES = (
    *(base.activations, base.attributes, poolings, projections),
    *(linear, mixed, elementwise, normalisation, sequences, recurrent, groups, networks, generation),
    *(cells, matrix_cells, attention, events, summaries, items),
    *(costs, structured, evaluators, interface, unsupported),
    *(statements.data_sources, statements.provider, statements.read_data, statements.settings),
)

__all__ = ["Layer", "LayerOutput", "Network", "math", *(name for module in _MODULES for name in module.__all__)]
