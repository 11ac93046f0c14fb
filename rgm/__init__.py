"""Recurrent networks over nested sequences, without padding."""

import importlib
import os.path
from typing import TYPE_CHECKING

from rgm.version import __version__ as __version__

__all__ = [
    "InputType",
    "Model",
    "Ragged",
    "RecurrentGradientMachine",
    "RgmError",
    "Stream",
    "build",
    "from_config",
    "load",
    "weight_dequantize",
    "weight_quantize",
]

# Python started in a checkout's root finds this folder first, where `layers` and `cli` are siblings.
if not os.path.isdir(os.path.join(__path__[0], "layers")):
    __path__.append(os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    from rgm.errors import RgmError
    from rgm.layers.config.opening import build, from_config
    from rgm.machine import RecurrentGradientMachine
    from rgm.model import Model, Stream, load
    from rgm.quantization.formulas import weight_dequantize, weight_quantize
    from rgm.ragged import InputType, Ragged
else:
    _HOMES = {
        "RgmError": "errors",
        "RecurrentGradientMachine": "machine",
        **dict.fromkeys(("build", "from_config"), "layers.config.opening"),
        **dict.fromkeys(("Model", "Stream", "load"), "model"),
        **dict.fromkeys(("InputType", "Ragged"), "ragged"),
        **dict.fromkeys(("weight_dequantize", "weight_quantize"), "quantization.formulas"),
    }

    def __getattr__(name):
        """Import on first use, so that the command line starts without NumPy and numba."""
        if name not in _HOMES:
            raise AttributeError(f"module 'rgm' has no attribute '{name}'")
        globals()[name] = found = getattr(importlib.import_module(f"rgm.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})
