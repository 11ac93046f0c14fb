"""The comparison of the machine with the float64 reference."""

import numpy as np

from rgm.graph import reference
from rgm.machine import RecurrentGradientMachine


def assert_same(got, wanted, where=""):
    if isinstance(wanted, list):
        assert len(got) == len(wanted), where
        for position, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
            assert_same(ours, theirs, f"{where}[{position}]")
    else:
        if isinstance(got, list) and (not got or isinstance(got[0], tuple)):
            got = np.bincount([column for column, _ in got], [value for _, value in got], len(wanted))
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5, err_msg=where)


class Oracle:
    """The reference's values for a case, and the slope of its cost along a random direction in each parameter."""

    def __init__(self, graph, parameters, batch, seed=5):
        self.graph, self.parameters, self.batch, self.seed = graph, parameters, batch, seed
        random = np.random.default_rng(seed)
        self.values = reference.evaluate(graph, parameters, batch, graph.outputs, training=True, seed=seed)
        self.test_values = reference.evaluate(graph, parameters, batch, graph.outputs, seed=seed)
        self.cost = reference.cost(graph, parameters, batch, seed=seed)
        learnt = [name for name, each in graph.parameters.items() if not each.is_static]
        self.directions = {name: random.normal(size=parameters[name].shape) for name in learnt}
        self.slopes = {
            name: reference.slope(graph, parameters, batch, {name: way}, seed=seed)
            for name, way in self.directions.items()
        }

    def check(self, **options):
        """Assert that a machine with these options gives the reference's values and gradients, and return it."""
        machine = RecurrentGradientMachine(self.graph, self.parameters, **options)
        for name, value in machine.forward(self.batch, seed=self.seed).values.items():
            assert_same(value.tolist(), self.test_values[name], name)
        # Asking for values stops some fusions, so gradients are checked with and without.
        for wanted in (self.graph.outputs, ()):
            result = machine.backward(self.batch, wanted, gradients=wanted, seed=self.seed)
            np.testing.assert_allclose(result.cost, self.cost, rtol=1e-5, atol=1e-4)
            for name in wanted:
                assert_same(result.values[name].tolist(), self.values[name], name)
            for name, direction in self.directions.items():
                gradient = machine.gradients.dense(name)
                tolerance = 1e-5 + 1e-4 * np.linalg.norm(gradient)
                assert abs(np.vdot(gradient, direction) - self.slopes[name]) <= tolerance, name
        return machine
