"""How a model is trained, as plain values that are checked once and that JSON can hold."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from rgm.errors import ConfigError, suggest
from rgm.runtime.precision import check_precision

METHODS = ("momentum", "adagrad", "decayed_adagrad", "rmsprop", "adadelta", "adam", "adamax", "adamw")
SCHEDULES = ("poly", "constant", "exp", "discexp", "linear", "caffe_poly", "manual", "pass_manual", "cosine")


@dataclass(frozen=True)
class Method:
    """An update rule. Each reads only its own numbers; plain SGD is `momentum` with a momentum of 0."""

    name: str = "momentum"
    momentum: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    rho: float = 0.95
    epsilon: float = 1e-6
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise ConfigError(f"there is no learning method {self.name!r}. {suggest(str(self.name), METHODS)}")
        for name in ("momentum", "beta1", "beta2", "rho"):
            check_number(self, name, below=1)
        check_number(self, "epsilon", positive=True)
        check_number(self, "weight_decay")


@dataclass(frozen=True)
class Settings:
    """The settings of training. Their names are those of `settings(...)` in a config, which explains them."""

    batch_size: int | None = None
    batch_tokens: int | None = None
    learning_method: Method = field(default_factory=Method)
    learning_rate: float = 1e-3
    learning_rate_schedule: str = "poly"
    learning_rate_decay_a: float = 0.0
    learning_rate_decay_b: float = 0.0
    learning_rate_args: str = ""
    warmup_batches: int = 0
    l2_rate: float = 0.0
    gradient_clipping_threshold: float | None = None
    gradient_clipping_norm: float | None = None
    average_window: float = 0.0
    max_average_window: int | None = None
    num_passes: int = 100
    early_stopping: int | None = None  # passes without a better score on the dev data
    monitor: str = "cost"  # that score: the cost, any other, or 'auto'
    memory_budget: int | None = None  # bytes
    truncate: int | None = None  # steps
    precision: str = "float32"
    min_passes: int = 0  # each of so many first passes replaces the best, whatever its score

    def __post_init__(self) -> None:
        for name in ("batch_size", "batch_tokens", "max_average_window", "early_stopping", "memory_budget", "truncate"):
            check_number(self, name, whole=True, positive=True, optional=True)
        for name in ("learning_rate", "learning_rate_decay_a", "learning_rate_decay_b", "l2_rate", "average_window"):
            check_number(self, name)
        for name in ("gradient_clipping_threshold", "gradient_clipping_norm"):
            check_number(self, name, positive=True, optional=True)
        for name in ("warmup_batches", "num_passes", "min_passes"):
            check_number(self, name, whole=True)
        if not isinstance(self.monitor, str):
            raise ConfigError(f"monitor must be 'cost', 'auto' or a score's name, not {self.monitor!r}")
        check_precision(self.precision)
        self._check_schedule()

    def _check_schedule(self) -> None:
        name = self.learning_rate_schedule
        if name not in SCHEDULES:
            raise ConfigError(f"there is no learning_rate_schedule {name!r}. {suggest(str(name), SCHEDULES)}")
        divisor = {"exp": "b", "discexp": "b", "caffe_poly": "a"}.get(name)
        if divisor and not getattr(self, f"learning_rate_decay_{divisor}"):
            raise ConfigError(f"the '{name}' schedule needs a learning_rate_decay_{divisor} above 0")
        if name in ("manual", "pass_manual"):
            self.rate_factors()
        elif self.learning_rate_args:
            raise ConfigError(f"learning_rate_args is for the manual and pass_manual schedules, not for '{name}'")

    def rate_factors(self) -> list[tuple[int, float]]:
        """The bounds and factors of a manual schedule."""
        try:
            pairs = [part.split(":") for part in self.learning_rate_args.split(",")]
            factors = [(int(bound), float(factor)) for bound, factor in pairs]
        except (ValueError, AttributeError):
            factors = []
        if not factors or not all(0 <= factor < math.inf for _, factor in factors):
            raise ConfigError(f"learning_rate_args must look like '1000:1.0,5000:0.1', not {self.learning_rate_args!r}")
        return factors


def check_number(owner: object, name: str, **limits: Any) -> None:
    """Check a field of a frozen dataclass with `number`, and store it as a plain int or float."""
    object.__setattr__(owner, name, number(name, getattr(owner, name), **limits))


def check_counters(owner: object, *names: str, at_most: int = 2**53) -> None:
    """Check that fields which a checkpoint stores are whole numbers from 0 to `at_most`."""
    for name in names:
        check_number(owner, name, whole=True, below=at_most + 1)


def require_count(name: str, value: int | None) -> Any:
    """An argument that must be None or a whole number above 0."""
    return number(name, value, whole=True, positive=True, optional=True)


def number(
    name: str,
    value: Any,
    *,
    whole: bool = False,
    positive: bool = False,
    optional: bool = False,
    below: float = 2.0**63,
) -> float | None:
    """A value of 0 or more as a plain int or float. Raises `ConfigError` for one that is out of range."""
    if value is None and optional:
        return None
    given: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 <= given < below) or (positive and not given) or (whole and given % 1):
        lowest = "above 0" if positive else "of 0 or more"
        highest = f" and below {below:g}" if given >= below else ""
        raise ConfigError(f"{name} must be a {'whole number' if whole else 'number'} {lowest}{highest}, not {value!r}")
    return int(given) if whole else float(given)
