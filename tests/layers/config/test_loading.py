"""The loader opens the providers that a config or a function only named."""

import pytest

import rgm
from rgm import layers
from rgm.errors import ConfigError
from rgm.layers.config.loading import load_function


def classifier(module):
    layers.define_py_data_sources2(["train"], None, module, "process")
    guess = layers.fc_layer(layers.data_layer("x", 2), 2, layers.SoftmaxActivation())
    return layers.classification_cost(guess, layers.data_layer("label", 2))


def test_a_function_finds_its_provider_in_the_working_directory(folder):
    (folder / "points.py").write_text(
        "from rgm.layers import dense_vector, integer_value, provider\n"
        "@provider(input_types=[dense_vector(2), integer_value(2)])\n"
        "def process(settings, filename):\n"
        "    yield [0.5, 1.0], 1\n"
    )
    job = load_function(lambda: classifier("points"), None)
    assert job.train.files == ["train"] and job.graph.inputs["x"] == layers.dense_vector(2)


def test_a_missing_provider_is_blamed_on_the_statement(folder):
    with pytest.raises(ConfigError, match=r"test_loading\.py:\d+: there is no module 'absent'"):
        rgm.build(lambda: classifier("absent"))
