"""`Choices`: what the user has said in place of `init`'s guesses. `Remarks`: what `init` has to say in return."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from rgm.errors import UsageError, suggest
from rgm.layers.base.directions import CELL_NAMES, CellName
from rgm.layers.config.toml_file import parse_override
from rgm.readers.splits import HeldOut

StatedKind = Literal["category", "numbers", "text", "time", "set", "sequence"]

_SETTINGS = ("columns", "date_format", "day_first", "decimal", "delimiter", "quotes", "sample", "window")


@dataclass(frozen=True)
class Choices:
    """The arguments of `init` that replace its guesses. `settings` are keys of the format.

    The last three are an estimator's: that each row of the data is a sample, the layers' width, and the dropout rate.
    """

    labels: Sequence[str]
    group_by: Sequence[str] = ()
    order_by: Sequence[str] = ()
    cutoff: str | None = None
    feed: Sequence[str] = ()
    drop: Sequence[str] = ()
    kinds: Mapping[str, StatedKind] = field(default_factory=dict)
    next_step: bool = False
    history: bool = False
    one_way: bool = False
    cell: CellName | None = None
    held_out: HeldOut | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    has_sample_rows: bool = False
    size: int | None = None
    dropout: float | None = None

    def __post_init__(self) -> None:
        if self.next_step and self.history:
            raise UsageError("--next_step predicts the next step's label, and --history this step's. Give only one.")
        if self.cell not in (None, *CELL_NAMES):
            raise UsageError(f"there is no cell '{self.cell}'. {suggest(str(self.cell), CELL_NAMES)}")
        if not isinstance(self.kinds, Mapping):
            raise UsageError(f"kind maps columns to their kinds, as in {{'zip': 'category'}}, not {self.kinds!r:.60}")
        for kind in self.kinds.values():
            if kind not in get_args(StatedKind):
                raise UsageError(f"there is no kind '{kind}'. {suggest(str(kind), get_args(StatedKind))}")
        if both := [name for name in self.labels if name in self.feed]:
            advice = "--next_step or --history predicts it from its past."
            raise UsageError(f"'{both[0]}' is the label, so it cannot be fed. {advice}")
        if both := [name for name in self.drop if name in (*self.labels, *self.feed)]:
            raise UsageError(f"'{both[0]}' cannot be dropped, as it is also to be predicted or fed.")

    def renamed(self, exact: Callable[[str], str]) -> Self:
        """The choices, with each column once and under its exact name."""
        lists: dict[str, Any] = {
            key: list(dict.fromkeys(map(exact, getattr(self, key))))
            for key in ("labels", "group_by", "order_by", "feed", "drop")
        }
        kinds = {exact(name): kind for name, kind in self.kinds.items()}
        return replace(self, **lists, kinds=kinds, cutoff=self.cutoff and exact(self.cutoff))

    @property
    def feeds_labels(self) -> bool:
        """Whether the labels of earlier steps are inputs."""
        return self.next_step or self.history


@dataclass
class Remarks:
    """What the user should check.

    Attributes:
        doubts: The guesses that may be wrong, each as its column (or '') and a remark that names a flag to change it.
        warnings: What is probably wrong with the data or the task.
    """

    doubts: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def doubt(self, column: str, remark: str) -> None:
        self.doubts.append((column, remark))

    def warn(self, remark: str) -> None:
        self.warnings.append(remark)


def format_settings(overrides: Sequence[str]) -> dict[str, Any]:
    """The keys of the format that some overrides set, each as in 'data.day_first=true'."""
    settings, known = {}, [f"data.{key}" for key in _SETTINGS]
    for keys, value in map(parse_override, overrides):
        if (name := ".".join(keys)) not in known:
            raise UsageError(f"init cannot set '{name}'. It sets {', '.join(known)}.")
        settings[keys[-1]] = value
    return settings


def with_flag(message: str) -> str:
    """A reader's message, with the flag of `init` for any key that it advises, since there is no config to edit yet."""
    found = re.search(rf"(?i)\bset ({'|'.join(_SETTINGS)})\b", message)
    return f"{message} For init, that is --set data.{found[1]}=VALUE." if found else message


def flag(name: str, *values: str) -> str:
    """A flag as it is typed into a shell, once for each value."""
    return " ".join(f"--{name} {shlex.quote(value)}" for value in values)
