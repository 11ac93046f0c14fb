"""The `paddle.*` modules that configs of the original trainer import, filled with the names of `rgm.layers`."""

import collections
import functools
import itertools
import logging
from types import ModuleType
from typing import Any

from rgm import layers
from rgm.layers.legacy import idioms
from rgm.layers.statements import provider
from rgm.layers.unsupported import refusal

_HELPERS = "paddle.trainer_config_helpers"
_PROVIDER = "paddle.trainer.PyDataProvider2"
_FAMILIES = "activations attrs data_sources evaluators layers networks optimizers poolings"
_PREDEFINED = ("get_config_arg", "default_device", "Inputs", "Outputs")
_OLDER_LANGUAGE = {
    "Use define_py_data_sources2 with a @provider.": "TrainData TestData PyData ProtoData SimpleData DataProvider",
    "Use settings(...).": "Settings default_decay_rate default_momentum default_gradient_clipping_threshold",
    "Use ParamAttr(...).": "default_initial_mean default_initial_std default_initial_strategy default_initial_smart",
    "Use layer functions, such as fc_layer and recurrent_group.": (
        "Layer DataLayer Input Bias Parameter Memory Evaluator RecurrentLayerGroupBegin RecurrentLayerGroupEnd"
    ),
    "Leave the call out.": "model_type",
}


def predefined() -> dict[str, Any]:
    """The globals that the original gave a config without any import. Those of its older language are refused."""
    kept = {name: getattr(layers, name) for name in _PREDEFINED}
    older = {name: refusal(name, advice) for advice, names in _OLDER_LANGUAGE.items() for name in names.split()}
    return kept | older | {"logger": logging.getLogger("rgm.config")}


def modules() -> dict[str, ModuleType]:
    """Make the modules, by name. Each config gets its own, so that what it does to them reaches no other."""
    vocabulary = {name: getattr(layers, name) for name in layers.__all__ if name not in provider.__all__}
    del vocabulary["Layer"]  # the original called it LayerOutput, and had another Layer
    made = {name: _module(name, {}) for name in ("paddle", "paddle.trainer")}
    for name in (_HELPERS, *(f"{_HELPERS}.{family}" for family in _FAMILIES.split())):
        made[name] = _module(name, vocabulary, layers)
    for name in ("math", "layer_math"):
        made[f"{_HELPERS}.{name}"] = layers.math
    made["paddle.trainer.config_parser"] = _module("paddle.trainer.config_parser", predefined(), layers)
    # The original's module had no __all__, so providers also received what it had imported.
    leaked = {module.__name__: module for module in (collections, functools, itertools, logging)}
    leaked["cPickle"] = idioms.module("cPickle", python_2=True)  # type: ignore[assignment]
    made[_PROVIDER] = _module(_PROVIDER, {name: getattr(provider, name) for name in provider.__all__} | leaked)
    for name, module in made.items():
        parent, _, last = name.rpartition(".")
        if parent:
            vars(made[parent]).setdefault("__path__", [])
            vars(made[parent]).setdefault(last, module)
    return made


def _module(name: str, names: dict[str, Any], fallback: ModuleType | None = None) -> ModuleType:
    """A module that exports `names`, and looks up any other attribute in `fallback`."""
    module = ModuleType(name)
    vars(module).update(names, __all__=list(names))
    if fallback:
        vars(module)["__getattr__"] = lambda key: getattr(object if key.startswith("__") else fallback, key)
    return module
