"""`rgm quantize`."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rgm.cli.flags import command, switch
from rgm.cli.opening import ModelFlags
from rgm.cli.options import PATH, memory_option, model_options, test_data_option, threads_option
from rgm.cli.terminal import note, say
from rgm.errors import RgmError

if TYPE_CHECKING:
    from rgm.inference.quantize import Outcome

Scores = Mapping[str, Mapping[str, float]]  # 'before' and 'after', each by the score's name


@command
@model_options
@click.option("--save_dir", "--output", type=PATH, metavar="DIR", help="A new or empty folder for the result.")
@click.option("--bits", type=int, default=8, metavar="8|4", help="The bits of a weight. By default, 8.")
@click.option(
    "--group_size",
    type=int,
    metavar="N",
    help="Rows that share a scale: 32, 64, 128, or -1 for all. By default, -1 with 8 bits and 64 with 4.",
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Leave the parameters or layers of this name as floats, as in 'tags' or '*embedding*'. May be repeated.",
)
@test_data_option
@switch("--overwrite", help="Replace a checkpoint in --save_dir.")
@switch("--json", "as_json", help="Write the report as JSON.")
@threads_option
@memory_option
def quantize(
    model: ModelFlags,
    save_dir: Path | None,
    bits: int,
    group_size: int | None,
    exclude: tuple[str, ...],
    test_data: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    threads: int | None,
    memory_budget: int | None,
) -> None:
    """Write a smaller, faster copy of a model, with weights of 8 or 4 bits.

    \b
    With test data, it also reports what that costs.
      rgm quantize --init_model_path model --save_dir model-int8
      rgm quantize --init_model_path model --save_dir model-int4 --bits 4 --test_data test.csv
    """
    if model.init_model_path is None or save_dir is None:
        raise click.UsageError("name a trained model with --init_model_path, and a new folder with --save_dir.")

    from rgm.checkpoint.folders import resolve
    from rgm.quantization.formulas import chosen_form

    chosen_form(bits, group_size)  # before any long wait
    _check_destination(resolve(model.init_model_path), save_dir, overwrite)
    with redirect_stdout(sys.stderr):  # a config or a provider may print
        floats = model.open(test_data=test_data, threads=threads, memory_budget=memory_budget)
        quantized = floats.quantized(bits, group_size, exclude)
        scores = {} if floats.job.test is None else {"before": floats.evaluate(), "after": quantized.evaluate()}
    quantized.save(save_dir)
    outcomes = quantized.quantization_outcomes
    say(_as_json(outcomes, scores) if as_json else _as_text(outcomes, scores))
    note(f"Wrote {save_dir}")


def _check_destination(source: Path, folder: Path, overwrite: bool) -> None:
    from rgm.checkpoint import folders

    source, target = source.resolve(), folder.resolve()
    if target.is_relative_to(source) or (target.parent == source.parent and all(map(_is_of_a_run, (source, target)))):
        raise RgmError(f"--save_dir {folder} would change the source model. Choose a folder outside it.")
    if folder.is_file():
        raise RgmError(f"{folder} is a file, but --save_dir names a new folder.")
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        hint = ", or add --overwrite" * (folder / folders.MODEL).exists()
        raise RgmError(f"{folder} is not empty. Choose a new folder{hint}.")


def _is_of_a_run(folder: Path) -> bool:
    from rgm.checkpoint import folders

    return folder.name == folders.BEST or folders.position(folder) is not None


def _as_text(outcomes: Sequence[Outcome], scores: Scores) -> str:
    from rgm.debug.tables import tabulate
    from rgm.inference.quantize import VECTOR
    from rgm.quantization.formulas import described
    from rgm.runtime.resources import format_size

    def row(outcome: Outcome) -> tuple[str, ...]:
        each, sizes = outcome.parameter, map(format_size, (outcome.float_size, outcome.stored_size))
        errors = (f"{outcome.relative_error:.2%}", f"{outcome.max_error:.2g}") if each.quantization else ("", "")
        form = described(each.quantization) if each.quantization else f"float32: {outcome.left_because}"
        return each.name, f"{each.height}x{each.width}", *sizes, *errors, form

    def total(title: str, chosen: Sequence[Outcome]) -> str:
        before, stored, held = _sizes(chosen).values()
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


def _as_json(outcomes: Sequence[Outcome], scores: Scores) -> str:
    from rgm.metrics.reports import finite_or_none

    def record(outcome: Outcome) -> dict[str, Any]:
        each, form = outcome.parameter, outcome.parameter.quantization
        held = {"bits": form.bits, "group_size": form.group_size} if form else {"left_because": outcome.left_because}
        errors = {"relative_error": outcome.relative_error, "max_error": outcome.max_error}
        return {"shape": [each.height, each.width], **held, **_sizes([outcome]), **errors}

    report = {
        "parameters": {each.parameter.name: record(each) for each in outcomes},
        "quantized": _sizes([each for each in outcomes if not each.left_because]),
        "all": _sizes(outcomes),
    }
    return json.dumps(report | {when: finite_or_none(figures) for when, figures in scores.items()})


def _sizes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {
        "float_bytes": sum(each.float_size for each in outcomes),
        "stored_bytes": sum(each.stored_size for each in outcomes),
        "memory_bytes": sum(each.memory_size for each in outcomes),
    }
