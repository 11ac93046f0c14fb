"""The ops' stored names and traits, and what a graph answers from them."""

import math

import pytest

from rgm import ops, passes
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Parameter
from rgm.graph.op import REGISTRY
from rgm.ragged import InputType

EXPORTED = [getattr(ops, name) for name in ops.__all__ if name != "Op"]


def test_the_registry_holds_exactly_the_exported_ops():
    assert {op.stored_as: op for op in EXPORTED} == REGISTRY


def test_a_stored_name_is_not_inherited():
    class Variant(ops.Add):
        pass

    assert Variant.stored_as is None


def test_a_stored_name_cannot_be_taken_twice():
    with pytest.raises(AssertionError, match="two ops are stored as 'Add'"):

        class Other(ops.Op, stored_as="Add"):
            pass

    assert REGISTRY["Add"] is ops.Add


@pytest.mark.parametrize(
    ("trait", "names"),
    [
        ("is_random", "DropoutMask Search Uniform"),
        ("moves_rows", "ClipGradient Enter Exit Expand FirstOrLast Flatten Memory Regroup Static"),
        ("reads_rows_by_id", "Lookup NoiseContrast SparseProduct TreeCost"),
        ("quantized_inputs", "Gru Linear Lookup"),
    ],
)
def test_traits(trait, names):
    assert {op.__name__ for op in EXPORTED if getattr(op, trait)} >= set(names.split())
    assert not getattr(ops.Op, trait)


def test_true_gradients():
    assert ops.ClipGradient(1.0).with_true_gradient() == ops.ClipGradient(math.inf)
    assert ops.CtcCost(3, norm_by_times=True).with_true_gradient() == ops.CtcCost(3)
    assert ops.Affine(2.0).with_true_gradient() == ops.Affine(2.0)


@pytest.fixture
def graph():
    builder = Builder(dict.fromkeys(["a", "b", "unused"], InputType("dense", 2, 0)))
    builder.layer = "hidden"
    weights = builder.weights(Parameter("w", 2, 2))
    once = builder.add(ops.Linear(), builder.input("b"), weights, builder.weights(Parameter("bias", 1, 2)))
    hidden = builder.name("hidden", builder.add(ops.Linear(), once, weights))
    builder.layer = "total"
    builder.name("#internal", builder.name("total", builder.add(ops.Add(), hidden, builder.input("a"))))
    return builder.finish()


def test_inputs_needed_by(graph):
    assert graph.inputs_needed_by(["hidden"]) == ["b"]
    assert graph.inputs_needed_by(["total", "hidden"]) == ["b", "a"]


def test_parameters_by_layer(graph):
    assert graph.parameters_by_layer() == {"hidden": ["w", "bias"]}


def test_an_unknown_layer_suggests_no_internal_one(graph):
    assert graph.layer("#internal") is graph.layer("total")
    with pytest.raises(ConfigError, match=r"^there is no layer 'internal'\. Choose from: hidden, total\.$"):
        graph.layer("internal")


def test_flatten_is_another_name_for_fission():
    assert set(passes.PASSES) - set(passes.choose(["flatten"])) == {"fission"}
