"""Pictures of runs, scores, layers and explanations. matplotlib is an extra, so it is imported on first use."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rgm.errors import ConfigError, DataError, RgmError, suggest
from rgm.files import PathLike
from rgm.inference.evaluation import evaluate, scorecards
from rgm.inference.runner import Runner
from rgm.machine import RecurrentGradientMachine
from rgm.readers.source import Source
from rgm.spec.job import Job
from rgm.spec.options import as_names


def plot_curves(
    runs: PathLike | Sequence[PathLike], metrics: str | Sequence[str] = (), output: PathLike = "curves.png"
) -> None:
    """Draw the learning curves of one run or several, as `rgm plot` does. This needs matplotlib.

    Args:
        runs: The `save_dir` of each run.
        metrics: The names of the scores to draw. By default, each evaluator's and each target's main score.
        output: A .png, .svg or .pdf file to write.
    """
    _require_matplotlib()
    from rgm.plots.canvas import canvas
    from rgm.plots.curves import draw_curves

    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    with canvas(Path(output)) as figure:
        draw_curves(figure, list(map(Path, folders)), as_names(metrics))


def plot_layer(
    job: Job, machine: RecurrentGradientMachine, layer: str, source: Source | None, sample: int, output: Path
) -> None:
    """Draw a layer's values for one sample of a source, counted from 1."""
    _require_matplotlib()
    from rgm.plots.canvas import canvas
    from rgm.plots.layer import draw_layer

    with canvas(output) as figure:
        draw_layer(figure, job, machine, layer, source, sample)


def plot_scores(runner: Runner, source: Source, target: str | None, output: Path) -> None:
    """Test a model on a source, and draw the curves and the confusion matrix of a target, by default the first."""
    _require_matplotlib()
    from rgm.plots.canvas import canvas
    from rgm.plots.scores import draw_scores

    cards = scorecards(runner.job, source)
    fitting = {card.target.field.name: card for card in cards.cards if card.target.field.kind == "category"}
    if not fitting:
        raise ConfigError("curves and a confusion matrix need a target that is one class, in data that rgm reads")
    if (name := target or next(iter(fitting))) not in fitting:
        raise ConfigError(f"there is no target '{name}' that is one class. {suggest(name, fitting)}")
    with canvas(output) as figure:
        if name not in evaluate(runner, source, "test", 0, cards=cards).targets:
            raise DataError(f"the model's predictions do not line up with the labels of '{name}'")
        draw_scores(figure, fitting[name])


def plot_explanation(heading: str, panels: Mapping[str, Sequence[tuple[str, float]]], output: Path | None) -> Any:
    """Draw the labelled attributions of an explanation, write the picture to any `output`, and return its figure."""
    _require_matplotlib()
    from rgm.plots.canvas import canvas
    from rgm.plots.explanation import draw_explanation

    with canvas(output) as figure:
        draw_explanation(figure, heading, panels)
    return figure


def _require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise RgmError("drawing needs matplotlib, which is rgm's extra 'plot'. Install it with: pip install matplotlib")
