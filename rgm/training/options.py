"""What the command line, rather than the config, says about one run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rgm.errors import ConfigError
from rgm.runtime.resources import parse_size
from rgm.spec.settings import Settings, check_number

MISSING_STRATEGIES = ("fail", "rand", "zero")


@dataclass(frozen=True)
class Options:
    """The names are those of the flags. None means: as the resumed run had it, else as the config says."""

    num_passes: int | None = None
    seed: int | None = None  # 1 by default
    threads: int | None = None  # the usable cores by default
    memory_budget: int | str | None = None  # bytes, or as in "2G"
    truncate: int | None = None

    init_model_path: Path | None = None
    load_missing_parameter_strategy: str = "fail"
    start_pass: int = 0
    resume: bool = False

    save_dir: Path | None = None  # nothing is written without one
    overwrite: bool = False  # remove an earlier run's checkpoints from save_dir
    saving_period: int = 1
    saving_period_by_batches: int = 0
    keep_last: int | None = None  # and the best; --save_only_one is 1

    log_period: int = 100
    test_period: int = 0
    show_parameter_stats_period: int = 0
    profile: bool = False
    print_layers: tuple[str, ...] = ()  # beside the graph's own print layers
    print_gradients: tuple[str, ...] = ()

    test_pass: int = -1
    model_list: Path | None = None
    predict_output_dir: Path | None = None

    def __post_init__(self) -> None:
        if isinstance(self.memory_budget, str):
            object.__setattr__(self, "memory_budget", parse_size(self.memory_budget))
        for name in ("threads", "memory_budget", "truncate", "keep_last"):
            check_number(self, name, whole=True, positive=True, optional=True)
        for name in ("num_passes", "seed"):
            check_number(self, name, whole=True, optional=True)
        for name in ("start_pass", "saving_period_by_batches", "log_period", "test_period"):
            check_number(self, name, whole=True)
        check_number(self, "show_parameter_stats_period", whole=True)
        check_number(self, "saving_period", whole=True, positive=True)
        for name in ("init_model_path", "save_dir", "model_list", "predict_output_dir"):
            object.__setattr__(self, name, Path(getattr(self, name)) if getattr(self, name) else None)
        if self.load_missing_parameter_strategy not in MISSING_STRATEGIES:
            given = self.load_missing_parameter_strategy
            raise ConfigError(f"load_missing_parameter_strategy must be fail, rand or zero, not {given!r}")
        if self.resume and (self.overwrite or self.start_pass):
            raise ConfigError(f"--resume cannot be combined with --{'overwrite' if self.overwrite else 'start_pass'}")
        if self.test_pass >= 0 and self.model_list:
            raise ConfigError("--test_pass and --model_list both choose what to test; give one of them")
        if self.save_dir is None and (self.resume or self.test_pass >= 0):
            raise ConfigError(f"--{'resume' if self.resume else 'test_pass'} needs --save_dir, to find checkpoints in")

    @property
    def chosen_seed(self) -> int:
        return 1 if self.seed is None else self.seed

    def passes(self, settings: Settings) -> int:
        return settings.num_passes if self.num_passes is None else self.num_passes
