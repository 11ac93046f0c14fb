"""`settings(...)`, and the learning methods, regularisation and averaging that it takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rgm.errors import suggest
from rgm.layers.base.network import current, refuse, require
from rgm.layers.statements.placing import placed_errors
from rgm.runtime.resources import parse_size
from rgm.spec.settings import Method, Settings

__all__ = [
    "AdaDeltaOptimizer",
    "AdaGradOptimizer",
    "AdamOptimizer",
    "AdamWOptimizer",
    "AdamaxOptimizer",
    "DecayedAdaGradOptimizer",
    "L2Regularization",
    "ModelAverage",
    "MomentumOptimizer",
    "RMSPropOptimizer",
    "settings",
]


class Optimizer:
    """A learning method."""

    def __init__(self, name: str, **numbers: float) -> None:
        with placed_errors():
            self.method = Method(name, **numbers)


class MomentumOptimizer(Optimizer):
    """Gradient descent: plain, unless it is given a momentum."""

    def __init__(self, momentum: float | None = None, sparse: bool = False) -> None:
        require(not sparse, "MomentumOptimizer(sparse=True) is not supported. Use ParamAttr(sparse_update=True).")
        super().__init__("momentum", momentum=0.0 if momentum is None else momentum)


class AdamOptimizer(Optimizer):
    """Adam. L2 regularisation joins the gradient, and so passes through the moments."""

    def __init__(self, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> None:
        super().__init__("adam", beta1=beta1, beta2=beta2, epsilon=epsilon)


class AdamWOptimizer(Optimizer):
    """Adam, with every weight also multiplied by `1 - learning_rate * weight_decay` at each update."""

    def __init__(
        self, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, weight_decay: float = 0.01
    ) -> None:
        super().__init__("adamw", beta1=beta1, beta2=beta2, epsilon=epsilon, weight_decay=weight_decay)


class AdamaxOptimizer(Optimizer):
    """Adam with a fading maximum in place of the mean square."""

    def __init__(self, beta1: float = 0.9, beta2: float = 0.999) -> None:
        super().__init__("adamax", beta1=beta1, beta2=beta2)


class AdaGradOptimizer(Optimizer):
    """Divides each step by the root of the sum of all squared gradients so far."""

    def __init__(self) -> None:
        super().__init__("adagrad")


class DecayedAdaGradOptimizer(Optimizer):
    """Divides each step by the root of a moving mean of squared gradients."""

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6) -> None:
        super().__init__("decayed_adagrad", rho=rho, epsilon=epsilon)


class RMSPropOptimizer(Optimizer):
    """Divides each step by the gradient's moving standard deviation."""

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6) -> None:
        super().__init__("rmsprop", rho=rho, epsilon=epsilon)


class AdaDeltaOptimizer(Optimizer):
    """Scales each step by the size of recent steps over the size of recent gradients."""

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6) -> None:
        super().__init__("adadelta", rho=rho, epsilon=epsilon)


def _with_momentum(momentum: float = 0.9) -> Optimizer:
    return MomentumOptimizer(momentum)


OPTIMISERS: dict[str, Callable[..., Optimizer]] = {
    "sgd": MomentumOptimizer,
    "momentum": _with_momentum,
    "adam": AdamOptimizer,
    "adamw": AdamWOptimizer,
    "adamax": AdamaxOptimizer,
    "adagrad": AdaGradOptimizer,
    "decayed_adagrad": DecayedAdaGradOptimizer,
    "rmsprop": RMSPropOptimizer,
    "adadelta": AdaDeltaOptimizer,
}


@dataclass(frozen=True)
class L2Regularization:
    """Adds `rate * w` to the gradient of every parameter that has no `l2_rate` of its own."""

    rate: float


@dataclass(frozen=True)
class ModelAverage:
    """Test and save the mean of recent weights. The mean is always kept on the CPU."""

    average_window: float
    max_average_window: int | None = None
    do_average_in_cpu: bool = False


def settings(
    batch_size: int | None = None,
    learning_rate: float = 1e-3,
    learning_rate_decay_a: float = 0.0,
    learning_rate_decay_b: float = 0.0,
    learning_rate_schedule: str = "poly",
    learning_rate_args: str = "",
    average_window: float = 0,
    do_average_in_cpu: bool = False,
    max_average_window: int | None = None,
    learning_method: Optimizer | str | None = None,
    regularization: L2Regularization | list[L2Regularization] | float | None = None,
    is_async: bool = False,
    model_average: ModelAverage | None = None,
    gradient_clipping_threshold: float | None = None,
    *,
    batch_tokens: int | None = None,
    num_passes: int = 100,
    warmup_batches: int = 0,
    gradient_clipping_norm: float | None = None,
    early_stopping: int | None = None,
    monitor: str = "cost",
    memory_budget: int | str | None = None,
    truncate: int | None = None,
) -> None:
    """State how the model is trained. Gradients are summed over a batch, not averaged. See docs/training.md."""
    require(not is_async, "is_async=True is not supported: every update sees the whole batch")
    if model_average is not None:
        require(isinstance(model_average, ModelAverage), f"model_average must be a ModelAverage, not {model_average!r}")
        require(not (average_window or max_average_window), "give model_average or average_window, but not both")
        average_window, max_average_window = model_average.average_window, model_average.max_average_window
    require(average_window or not max_average_window, "max_average_window needs an average_window above 0")
    with placed_errors():
        current().settings = Settings(
            batch_size=batch_size,
            batch_tokens=batch_tokens,
            learning_method=_method(learning_method),
            learning_rate=learning_rate,
            learning_rate_schedule=learning_rate_schedule,
            learning_rate_decay_a=learning_rate_decay_a,
            learning_rate_decay_b=learning_rate_decay_b,
            learning_rate_args=learning_rate_args,
            warmup_batches=warmup_batches,
            l2_rate=_l2_rate(regularization),
            gradient_clipping_threshold=gradient_clipping_threshold or None,  # the original's 0 means none
            gradient_clipping_norm=gradient_clipping_norm,
            average_window=average_window,
            max_average_window=max_average_window,
            num_passes=num_passes,
            early_stopping=early_stopping,
            monitor=monitor,
            memory_budget=parse_size(memory_budget) if isinstance(memory_budget, str) else memory_budget,
            truncate=truncate,
        )


def _method(given: Optimizer | str | None) -> Method:
    if isinstance(given, str):
        require(given in OPTIMISERS, f"there is no learning method '{given}'. {suggest(given, OPTIMISERS)}")
        given = OPTIMISERS[given]()
    if not isinstance(given, Optimizer | None):
        refuse(f"learning_method must be an optimiser, such as AdamOptimizer(), or its name, not {given!r}")
    return given.method if given else Method()


def _l2_rate(given: L2Regularization | list[L2Regularization] | float | None) -> float:
    if isinstance(given, list):
        require(len(given) <= 1, "regularization takes one L2Regularization")
        given = given[0] if given else None
    return given.rate if isinstance(given, L2Regularization) else given or 0.0
