"""`RunState`: where a run stands, and which of its passes was best on the dev data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from rgm.spec.settings import check_counters


@dataclass
class RunState:
    """The counters of a run, which a checkpoint stores."""

    pass_number: int = 0  # the pass that is under way, or is next
    first_pass: int = 0  # the run's `start_pass`, which is only recorded
    samples: int = 0  # over all passes
    best_pass: int | None = None
    best_loss: float = math.inf
    patient_since: int = 0  # the last pass before the dev data changed
    fingerprints: Mapping[str, Any] = field(default_factory=dict)  # of the 'train' and 'dev' data
    last_batch: Mapping[str, int] = field(default_factory=dict)  # its checksums, by field
    pass_samples: int = 0  # in the last whole pass

    def __post_init__(self) -> None:
        check_counters(self, "pass_number", "samples", "pass_samples")
        check_counters(self, "first_pass", "patient_since", at_most=self.pass_number)
        if self.best_pass is not None:
            check_counters(self, "best_pass", at_most=self.pass_number - 1)

    def inherit_best(self, earlier: Self) -> None:
        """Take over an earlier run's best pass, and the pass from which its early stopping counts."""
        self.best_pass, self.best_loss, self.patient_since = earlier.best_pass, earlier.best_loss, earlier.patient_since

    def record(self, loss: float, min_passes: int) -> bool:
        """Note this pass's monitored loss, and say whether it is now the best, as each of the first `min_passes` is."""
        if is_best := loss < (math.inf if self.pass_number < min_passes else self.best_loss):
            self.best_pass, self.best_loss = self.pass_number, loss
        return is_best

    def is_stalled(self, patience: int | None) -> bool:
        """Whether `patience` passes have gone by since the best, on the present dev data."""
        if patience is None or self.best_pass is None:
            return False
        return self.pass_number > max(self.best_pass, self.patient_since) + patience
