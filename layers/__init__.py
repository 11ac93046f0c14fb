"""The vocabulary of configs: layer functions that build ops. Each family's file lists its own public names."""

import inspect as _inspect

from rgm.layers import math
from rgm.layers.base.activations import *  # noqa: F403
from rgm.layers.base.attributes import *  # noqa: F403
from rgm.layers.base.layer import Layer as Layer
from rgm.layers.base.network import Network as Network
from rgm.layers.costs import *  # noqa: F403
from rgm.layers.elementwise import *  # noqa: F403
from rgm.layers.evaluators import *  # noqa: F403
from rgm.layers.generation import *  # noqa: F403
from rgm.layers.groups import *  # noqa: F403
from rgm.layers.interface import *  # noqa: F403
from rgm.layers.linear import *  # noqa: F403
from rgm.layers.mixed import *  # noqa: F403
from rgm.layers.networks import *  # noqa: F403
from rgm.layers.normalisation import *  # noqa: F403
from rgm.layers.poolings import *  # noqa: F403
from rgm.layers.projections import *  # noqa: F403
from rgm.layers.recurrent import *  # noqa: F403
from rgm.layers.sequences import *  # noqa: F403
from rgm.layers.statements.provider import *  # noqa: F403
from rgm.layers.statements.provider_files import *  # noqa: F403
from rgm.layers.statements.read_data import *  # noqa: F403
from rgm.layers.statements.settings import *  # noqa: F403
from rgm.layers.structured import *  # noqa: F403
from rgm.layers.unsupported import *  # noqa: F403

LayerOutput = Layer  # the original's name

__all__ = ["math"]
__all__ += [name for name, value in globals().items() if not name.startswith("_") and not _inspect.ismodule(value)]
