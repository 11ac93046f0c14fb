"""What the caller, rather than the config, says about a model or about one call on it. The names are the flags'."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rgm.errors import ConfigError, suggest
from rgm.runtime.precision import check_precision
from rgm.spec.settings import Settings, check_number

DEFAULT_SEED = 1
PRINT_FORMATS = ("people", "frames")
MISSING_STRATEGIES = ("fail", "rand", "zero")

# The options of each call.
PRINTING = ("print_layers", "print_gradients", "print_format")
TESTING = (*PRINTING, "profile", "save_dir", "test_pass", "model_list", "predict_output_dir")
SAVING = ("save_dir", "resume", "overwrite", "start_pass", "saving_period", "saving_period_by_batches", "keep_last")
PERIODS = ("log_period", "test_period", "show_parameter_stats_period")
TRAINING = (*PRINTING, *SAVING, *PERIODS, "profile")


@dataclass(frozen=True)
class Conditions:
    """What decides a run's bits, beside its config and data. A checkpoint records them for resuming.

    None means as the resumed run had it, or else as the config says, or else the default.
    """

    seed: int | None = None
    threads: int | None = None
    memory_budget: int | None = None  # bytes
    truncate: int | None = None
    num_passes: int | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        for name in ("threads", "memory_budget", "truncate"):
            check_number(self, name, whole=True, positive=True, optional=True)
        for name in ("num_passes", "seed"):
            check_number(self, name, whole=True, optional=True)
        if self.precision is not None:
            check_precision(self.precision)

    @property
    def chosen_seed(self) -> int:
        return DEFAULT_SEED if self.seed is None else self.seed

    def passes(self, settings: Settings) -> int:
        return settings.num_passes if self.num_passes is None else self.num_passes


@dataclass(frozen=True)
class Start:
    """Where a model's parameters come from: a checkpoint, or with no `path` a random draw."""

    path: Path | None = None
    missing: str = "fail"  # what becomes of a parameter that the checkpoint lacks

    def __post_init__(self) -> None:
        if self.missing not in MISSING_STRATEGIES:
            raise ConfigError(f"load_missing_parameter_strategy must be fail, rand or zero, not {self.missing!r}")


@dataclass(frozen=True)
class Options:
    """The options of one call of `Model.fit`, `Model.test` or `Model.predict`, whose docstrings explain them."""

    print_layers: tuple[str, ...] = ()
    print_gradients: tuple[str, ...] = ()
    print_format: str = "people"
    profile: bool = False

    save_dir: Path | None = None
    resume: bool = False
    overwrite: bool = False
    start_pass: int = 0
    saving_period: int = 1
    saving_period_by_batches: int = 0
    keep_last: int | None = None
    log_period: int = 0
    test_period: int = 0
    show_parameter_stats_period: int = 0

    test_pass: int = -1
    model_list: Path | None = None
    predict_output_dir: Path | None = None

    @classmethod
    def of(cls, call: str, given: Mapping[str, Any], known: Collection[str]) -> Options:
        """The options among a call's keyword arguments, all of which must be `known` to it."""
        if unknown := [name for name in given if name not in known]:
            raise ConfigError(f"{call} has no setting '{unknown[0]}'. {suggest(unknown[0], known)}")
        return cls(**{name: value for name, value in given.items() if name in cls.__dataclass_fields__})

    def __post_init__(self) -> None:
        check_number(self, "keep_last", whole=True, positive=True, optional=True)
        check_number(self, "saving_period", whole=True, positive=True)
        for name in ("start_pass", "saving_period_by_batches", *PERIODS):
            check_number(self, name, whole=True)
        for name in ("save_dir", "model_list", "predict_output_dir"):
            object.__setattr__(self, name, Path(getattr(self, name)) if getattr(self, name) else None)
        for name in ("print_layers", "print_gradients"):
            object.__setattr__(self, name, as_names(getattr(self, name)))
        if self.print_format not in PRINT_FORMATS:
            hint = suggest(str(self.print_format), PRINT_FORMATS)
            raise ConfigError(f"there is no print format '{self.print_format}'. {hint}")
        if self.resume and (self.overwrite or self.start_pass):
            raise ConfigError(f"--resume cannot be combined with --{'overwrite' if self.overwrite else 'start_pass'}")
        if self.test_pass >= 0 and self.model_list:
            raise ConfigError("--test_pass and --model_list both choose what to test; give one of them")
        if self.save_dir is None and (self.resume or self.test_pass >= 0):
            raise ConfigError(f"--{'resume' if self.resume else 'test_pass'} needs --save_dir, to find checkpoints in")

    @property
    def shows_something(self) -> bool:
        """Whether any option asks for output as the call goes on."""
        return any(getattr(self, name) for name in ("print_layers", "print_gradients", "profile", *PERIODS))


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several, as a tuple without repeats."""
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
