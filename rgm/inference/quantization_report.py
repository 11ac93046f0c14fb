"""What quantising a model saved and cost, as a table or as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rgm.debug.text import tabulate
from rgm.inference.quantize import VECTOR, Outcome
from rgm.metrics.reports import finite_or_none
from rgm.quantization.formulas import described
from rgm.runtime.resources import format_size


@dataclass(frozen=True, repr=False)
class QuantizationReport:
    """Each parameter's size and error, and any change in the scores. It prints as the table of `rgm quantize`.

    Attributes:
        scores: What `evaluate` gave for each model, under 'before' and 'after'. It is empty if they were not scored.
    """

    outcomes: Sequence[Outcome]
    scores: Mapping[str, Mapping[str, float]]

    def __repr__(self) -> str:
        rows = [_row(each) for each in self.outcomes if each.left_because != VECTOR]
        lines = [
            *tabulate(("parameter", "shape", "before", "after", "relative error", "largest error", "held as"), rows),
            "",
            _total("The quantised parameters", self._quantized),
            _total("With biases and all that stays float32", self.outcomes),
        ]
        if self.scores:
            pairs = [(name, before, self.scores["after"][name]) for name, before in self.scores["before"].items()]
            rows = [(name, f"{before:.6g}", f"{after:.6g}", f"{after - before:+.2g}") for name, before, after in pairs]
            lines += ["", *tabulate(("on the test data", "before", "after", "change"), rows)]
        return "\n".join(lines)

    def to_json(self) -> str:
        """The line that `rgm quantize --json` writes, with sizes in bytes."""
        report = {
            "parameters": {each.parameter.name: _record(each) for each in self.outcomes},
            "quantized": _total_bytes(self._quantized),
            "all": _total_bytes(self.outcomes),
        }
        return json.dumps(report | {when: finite_or_none(figures) for when, figures in self.scores.items()})

    @property
    def _quantized(self) -> list[Outcome]:
        return [each for each in self.outcomes if not each.left_because]


def _row(outcome: Outcome) -> tuple[str, ...]:
    each, sizes = outcome.parameter, map(format_size, (outcome.float_size, outcome.stored_size))
    errors = (f"{outcome.relative_error:.2%}", f"{outcome.max_error:.2g}") if each.quantization else ("", "")
    form = described(each.quantization) if each.quantization else f"float32: {outcome.left_because}"
    return each.name, f"{each.height}x{each.width}", *sizes, *errors, form


def _total(title: str, outcomes: Sequence[Outcome]) -> str:
    before, stored, held = _total_bytes(outcomes).values()
    return (
        f"{title}: {format_size(before)} to {format_size(stored)},"
        f" {before / stored:.2f} times smaller on disk and {before / held:.2f} in memory."
    )


def _record(outcome: Outcome) -> dict[str, Any]:
    each, form = outcome.parameter, outcome.parameter.quantization
    held: dict[str, Any] = {"left_because": outcome.left_because}
    if form:
        held = {"bits": form.bits, "group_size": form.group_size, "activations": form.activations}
    errors = {"relative_error": outcome.relative_error, "max_error": outcome.max_error}
    return {"shape": [each.height, each.width], **held, **_total_bytes([outcome]), **errors}


def _total_bytes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {
        "float_bytes": sum(each.float_size for each in outcomes),
        "stored_bytes": sum(each.stored_size for each in outcomes),
        "memory_bytes": sum(each.memory_size for each in outcomes),
    }
