"""Recurrent networks over nested sequences, without padding.

`build`, `from_config` and `load` each give a `Model`, which trains, tests and predicts. `init` drafts a config for a
data file, and `rgm.layers` has the layer functions. `rgm.sklearn` and `rgm.torch` join it to those libraries.
"""

import importlib
import os.path
from typing import TYPE_CHECKING

from rgm.version import __version__ as __version__

# The public names, by the module that defines them.
_PUBLIC = {
    "rgm.checkpoint.files": ("CheckpointError",),
    "rgm.debug.divergence": ("Diverged",),
    "rgm.debug.gradient_check": ("GradientCheck",),
    "rgm.distributed.sharing": ("Ranks", "mpi_ranks"),
    "rgm.errors": ("ConfigError", "DataError", "RgmError", "SampleError"),
    "rgm.explanation": ("Explanation",),
    "rgm.inference.live": ("LiveStreams",),
    "rgm.inference.prediction": ("Stream",),
    "rgm.inference.quantization_report": ("QuantizationReport",),
    "rgm.layers.config.drafting": ("Draft", "init"),
    "rgm.layers.config.constructors": ("build", "from_config", "load"),
    "rgm.layers.config.examples": ("copy_example",),
    "rgm.machine": ("RecurrentGradientMachine",),
    "rgm.metrics.history": ("History",),
    "rgm.metrics.reports": ("Report", "TargetReport"),
    "rgm.model": ("Model",),
    "rgm.plots": ("plot_curves",),
    "rgm.quantization.formulas": ("weight_dequantize", "weight_quantize"),
    "rgm.ragged": ("InputType", "Ragged"),
    "rgm.training.interrupts": ("Interrupted",),
}

# Python started in a checkout's root finds this folder first, where `layers` and `cli` are siblings.
if not os.path.isdir(os.path.join(__path__[0], "layers")):
    __path__.append(os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    from rgm.checkpoint.files import CheckpointError as CheckpointError
    from rgm.debug.divergence import Diverged as Diverged
    from rgm.debug.gradient_check import GradientCheck as GradientCheck
    from rgm.distributed.sharing import Ranks as Ranks
    from rgm.distributed.sharing import mpi_ranks as mpi_ranks
    from rgm.errors import ConfigError as ConfigError
    from rgm.errors import DataError as DataError
    from rgm.errors import RgmError as RgmError
    from rgm.errors import SampleError as SampleError
    from rgm.explanation import Explanation as Explanation
    from rgm.inference.live import LiveStreams as LiveStreams
    from rgm.inference.prediction import Stream as Stream
    from rgm.inference.quantization_report import QuantizationReport as QuantizationReport
    from rgm.layers.config.constructors import build as build
    from rgm.layers.config.constructors import from_config as from_config
    from rgm.layers.config.constructors import load as load
    from rgm.layers.config.drafting import Draft as Draft
    from rgm.layers.config.drafting import init as init
    from rgm.layers.config.examples import copy_example as copy_example
    from rgm.machine import RecurrentGradientMachine as RecurrentGradientMachine
    from rgm.metrics.history import History as History
    from rgm.metrics.reports import Report as Report
    from rgm.metrics.reports import TargetReport as TargetReport
    from rgm.model import Model as Model
    from rgm.plots import plot_curves as plot_curves
    from rgm.quantization.formulas import weight_dequantize as weight_dequantize
    from rgm.quantization.formulas import weight_quantize as weight_quantize
    from rgm.ragged import InputType as InputType
    from rgm.ragged import Ragged as Ragged
    from rgm.training.interrupts import Interrupted as Interrupted
else:
    _MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        """Import on first use, so that the command line starts without NumPy and numba."""
        if name in ("sklearn", "torch"):
            return importlib.import_module(f"rgm.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'rgm' has no attribute '{name}'")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__():
        return sorted({*globals(), *__all__})
