"""The report of `rgm quantize`, as a table or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rgm.debug.text import tabulate
from rgm.inference.quantize import VECTOR, Outcome
from rgm.metrics.reports import finite_or_none
from rgm.quantization.formulas import described
from rgm.runtime.resources import format_size

Scores = Mapping[str, Mapping[str, float]]  # 'before' and 'after', each by the score's name


def as_text(outcomes: Sequence[Outcome], scores: Scores) -> str:
    """A table of each parameter's size and error, the totals, and any change in the scores."""

    def row(outcome: Outcome) -> tuple[str, ...]:
        each, sizes = outcome.parameter, map(format_size, (outcome.float_size, outcome.stored_size))
        errors = (f"{outcome.relative_error:.2%}", f"{outcome.max_error:.2g}") if each.quantization else ("", "")
        form = described(each.quantization) if each.quantization else f"float32: {outcome.left_because}"
        return each.name, f"{each.height}x{each.width}", *sizes, *errors, form

    def total(title: str, chosen: Sequence[Outcome]) -> str:
        before, stored, held = _total_bytes(chosen).values()
        return (
            f"{title}: {format_size(before)} to {format_size(stored)},"
            f" {before / stored:.2f} times smaller on disk and {before / held:.2f} in memory."
        )

    rows = [row(each) for each in outcomes if each.left_because != VECTOR]
    lines = [
        *tabulate(("parameter", "shape", "before", "after", "relative error", "largest error", "held as"), rows),
        "",
        total("The quantised parameters", [each for each in outcomes if not each.left_because]),
        total("With biases and all that stays float32", outcomes),
    ]
    if scores:
        pairs = [(name, before, scores["after"][name]) for name, before in scores["before"].items()]
        rows = [(name, f"{before:.6g}", f"{after:.6g}", f"{after - before:+.2g}") for name, before, after in pairs]
        lines += ["", *tabulate(("on the test data", "before", "after", "change"), rows)]
    return "\n".join(lines)


def as_json(outcomes: Sequence[Outcome], scores: Scores) -> str:
    """The same facts as one line of JSON, with sizes in bytes."""

    def record(outcome: Outcome) -> dict[str, Any]:
        each, form = outcome.parameter, outcome.parameter.quantization
        held: dict[str, Any] = {"left_because": outcome.left_because}
        if form:
            held = {"bits": form.bits, "group_size": form.group_size, "activations": form.activations}
        errors = {"relative_error": outcome.relative_error, "max_error": outcome.max_error}
        return {"shape": [each.height, each.width], **held, **_total_bytes([outcome]), **errors}

    report = {
        "parameters": {each.parameter.name: record(each) for each in outcomes},
        "quantized": _total_bytes([each for each in outcomes if not each.left_because]),
        "all": _total_bytes(outcomes),
    }
    return json.dumps(report | {when: finite_or_none(figures) for when, figures in scores.items()})


def _total_bytes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {
        "float_bytes": sum(each.float_size for each in outcomes),
        "stored_bytes": sum(each.stored_size for each in outcomes),
        "memory_bytes": sum(each.memory_size for each in outcomes),
    }
