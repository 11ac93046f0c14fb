"""Pictures of runs and of layers. matplotlib is an extra, so the files that draw are imported on first use."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from rgm.errors import RgmError
from rgm.machine import RecurrentGradientMachine
from rgm.readers.source import Source
from rgm.spec.job import Job
from rgm.spec.options import as_names

PathLike = str | os.PathLike[str]


def plot_curves(
    runs: PathLike | Sequence[PathLike], metrics: str | Sequence[str] = (), output: PathLike = "curves.png"
) -> None:
    """Draw the learning curves of one run or several, as `rgm plot` does. This needs matplotlib.

    Args:
        runs: The `save_dir` of each run.
        metrics: The names of the scores to draw. By default, all.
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


def _require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise RgmError("drawing needs matplotlib, which is rgm's extra 'plot'. Install it with: pip install matplotlib")
