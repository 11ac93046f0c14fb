"""Whatever `rgm.layers` exports can be named in a TOML config, or is left out on purpose."""

import inspect

from rgm import layers
from rgm.layers.config.toml_types import ACTIVATIONS, EVALUATOR_TYPES, LAYER_TYPES, POOLINGS
from rgm.layers.statements import provider

EXPORTS = {name: getattr(layers, name) for name in layers.__all__}
# TOML says these with tables of its own, or has no use for them.
STATEMENTS = {"Inputs", "Outputs", "inputs", "outputs", "default_device", "get_config_arg", "read_data", "settings"}
PROVIDERS = {"define_py_data_sources2", *provider.__all__}


def test_every_function_is_a_type_or_excluded():
    functions = {name for name, value in EXPORTS.items() if inspect.isfunction(value)}
    types = LAYER_TYPES.keys() | EVALUATOR_TYPES.keys()
    assert functions - types - STATEMENTS - PROVIDERS == set()
    assert types.isdisjoint(STATEMENTS | PROVIDERS)


def test_every_activation_and_pooling_has_a_name():
    for base, table in [(layers.BaseActivation, ACTIVATIONS), (layers.BasePoolingType, POOLINGS)]:
        classes = {value for value in EXPORTS.values() if inspect.isclass(value) and issubclass(value, base)}
        assert classes - {base} == set(table.values())


def test_no_name_is_exported_twice():
    assert len(layers.__all__) == len(EXPORTS)
