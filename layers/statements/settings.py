"""`settings(...)`, and the optimisers, regularisation and weight averaging that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from rgm.errors import suggest
from rgm.layers.base.network import current, placed_errors, refuse, require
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
    """The base of the optimisers that `settings` takes. Each is a dataclass whose fields are those of a `Method`."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        with placed_errors():
            _ = self.method  # so that a bad number is refused at the line that gives it

    @property
    def method(self) -> Method:
        return Method(self.name, **vars(self))


@dataclass(frozen=True)
class MomentumOptimizer(Optimizer):
    """Stochastic gradient descent, with momentum if one is given.

    Args:
        momentum: The share of the previous step that is added to each step, from 0 to below 1. None means 0.
        sparse: Must be False. Use `ParamAttr(sparse_update=True)` for sparse updates.
    """

    momentum: float | None = None
    sparse: bool = False

    @property
    def method(self) -> Method:
        require(not self.sparse, "MomentumOptimizer(sparse=True) is not supported. Use ParamAttr(sparse_update=True).")
        return Method("momentum", 0.0 if self.momentum is None else self.momentum)


@dataclass(frozen=True)
class AdamOptimizer(Optimizer):
    """Adam. L2 regularisation is added to the gradient, and so passes through the moments.

    Args:
        beta1: The decay of the moving mean of gradients.
        beta2: The decay of the moving mean of squared gradients.
        epsilon: Added to the root of the latter, which divides the step.
    """

    name = "adam"
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True)
class AdamWOptimizer(Optimizer):
    """AdamW: Adam with decoupled weight decay.

    Args:
        beta1: The decay of the moving mean of gradients.
        beta2: The decay of the moving mean of squared gradients.
        epsilon: Added to the root of the latter, which divides the step.
        weight_decay: Each update first multiplies every weight by `1 - learning_rate * weight_decay`.
    """

    name = "adamw"
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class AdamaxOptimizer(Optimizer):
    """Adamax: Adam with a decaying maximum of the gradient's size in place of its root mean square.

    Args:
        beta1: The decay of the moving mean of gradients.
        beta2: The decay of the maximum.
    """

    name = "adamax"
    beta1: float = 0.9
    beta2: float = 0.999


@dataclass(frozen=True)
class AdaGradOptimizer(Optimizer):
    """AdaGrad: divides each step by the root of the sum of all squared gradients so far."""

    name = "adagrad"


@dataclass(frozen=True)
class DecayedAdaGradOptimizer(Optimizer):
    """Decayed AdaGrad: divides each step by the root of a moving mean of squared gradients.

    Args:
        rho: The decay of the moving mean.
        epsilon: Added under the square root, to avoid dividing by 0.
    """

    name = "decayed_adagrad"
    rho: float = 0.95
    epsilon: float = 1e-6


@dataclass(frozen=True)
class RMSPropOptimizer(Optimizer):
    """Centred RMSProp: divides each step by the gradient's moving standard deviation.

    Args:
        rho: The decay of the moving means.
        epsilon: Added under the square root, to avoid dividing by 0.
    """

    name = "rmsprop"
    rho: float = 0.95
    epsilon: float = 1e-6


@dataclass(frozen=True)
class AdaDeltaOptimizer(Optimizer):
    """AdaDelta: scales each step by the root mean square of recent steps over that of recent gradients.

    Args:
        rho: The decay of the moving means.
        epsilon: Added under the square roots, to avoid dividing by 0.
    """

    name = "adadelta"
    rho: float = 0.95
    epsilon: float = 1e-6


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
    """L2 regularisation, as the `regularization` of `settings`.

    Args:
        rate: `rate * w` is added to the gradient of every parameter that has no `l2_rate` of its own.
    """

    rate: float


@dataclass(frozen=True)
class ModelAverage:
    """Weight averaging, as the `model_average` of `settings`: tests and checkpoints use the mean of recent weights.

    Args:
        average_window: A window of updates closes once it holds this share of all updates so far. The mean spans the
            current window and the one before it.
        max_average_window: The most updates in a window. By default, one pass.
        do_average_in_cpu: Has no effect, since the mean is always kept on the CPU.
    """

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
    precision: str = "float32",
    min_passes: int = 0,
) -> None:
    """State how the model is trained. docs/reference/training.md gives the formulas.

    Gradients are summed over a batch, not averaged, so clipping thresholds, the L2 rate and plain SGD's learning rate
    depend on the batch's size.

    Args:
        batch_size: The most samples in a batch. By default 32, or no limit with `batch_tokens`.
        learning_rate: The rate before the schedule is applied.
        learning_rate_decay_a: The schedule's first number, `a`.
        learning_rate_decay_b: The schedule's second number, `b`.
        learning_rate_schedule: 'poly', 'constant', 'cosine', 'linear', 'exp', 'discexp', 'caffe_poly', 'manual' or
            'pass_manual'. After `s` samples 'poly' scales the rate by `(1 + a s) ** -b`, so by default it is constant.
        learning_rate_args: The bounds and factors of a manual schedule, as in '1000:1.0,5000:0.1'.
        average_window: If above 0, turns on weight averaging. See `ModelAverage`.
        do_average_in_cpu: Has no effect.
        max_average_window: See `ModelAverage`.
        learning_method: An optimiser, such as `AdamOptimizer()`, or its name, such as 'adam'. By default plain SGD.
        regularization: An `L2Regularization`, or its rate. It applies to biases too.
        is_async: Must be False.
        model_average: A `ModelAverage`, in place of `average_window` and `max_average_window`.
        gradient_clipping_threshold: Clamp each element of the gradient to plus or minus this. 0 or None means no limit.
        batch_tokens: The most tokens in a batch. A longer sample is a batch by itself.
        num_passes: The number of passes (epochs) over the training data.
        warmup_batches: The rate rises linearly over this many updates.
        gradient_clipping_norm: Scale all gradients down together to at most this L2 norm, before they are clamped.
        early_stopping: Stop after this many passes without a better score on the dev (validation) data.
        monitor: That score: 'cost', any other that is reported, or 'auto' for the first target's main score.
        memory_budget: The most memory for a batch, in bytes or as in '2G'. By default a share of what is available.
        truncate: Truncated backpropagation through time: the steps through which a gradient flows back.
        precision: 'bfloat16' multiplies in that format while training, where the processor is faster so.
        min_passes: The fewest passes that the best model has had, whatever the dev data says of earlier ones.

    Example:
        settings(batch_size=32, learning_method=AdamOptimizer(), learning_rate=3e-3, num_passes=20)
    """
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
            precision=precision,
            min_passes=min_passes,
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
