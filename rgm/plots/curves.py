"""Learning curves, from the metrics.jsonl of one run or several."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rgm.checkpoint.run_folder import METRICS
from rgm.debug.text import escaped
from rgm.errors import DataError, suggest

Curves = dict[str, dict[str, dict[int, float]]]  # by metric, by data set and by pass
_STYLES = {"train": ":", "dev": "-", "test": "--", "dev baseline": "-."}
_MOST_ACROSS = 3  # panels


def draw_curves(figure: Figure, runs: Sequence[Path], chosen: Sequence[str]) -> None:
    """Draw a panel for each chosen or main metric. Colours tell runs apart, or the data sets of a single run."""
    read = {run: _read_curves(run / METRICS if run.is_dir() else run, not chosen) for run in runs}
    known = list(dict.fromkeys(metric for curves in read.values() for metric in curves))
    for metric in chosen:
        if metric not in known:
            raise DataError(f"there is no metric '{metric}'. {suggest(metric, known)}")
    metrics = chosen or known
    down = math.ceil(len(metrics) / _MOST_ACROSS)
    across = math.ceil(len(metrics) / down)
    figure.set_size_inches(4.2 * across, 3.2 * down)
    for place, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(down, across, place, title=escaped(metric), xlabel="pass")
        lines, labels = [], []
        for number, (run, curves) in enumerate(read.items()):
            for data, points in curves.get(metric, {}).items():
                colour = f"C{number if len(read) > 1 else list(_STYLES).index(data)}"
                lines += axes.plot(list(points), list(points.values()), _STYLES[data], marker=".", color=colour)
                labels.append(f"{escaped(str(run))}: {data}" if len(read) > 1 else data)
        axes.legend(lines, labels, frameon=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)


def _read_curves(file: Path, in_brief: bool) -> Curves:
    if not file.is_file():
        raise DataError(f"{file} does not exist. `rgm train --save_dir DIR` writes DIR/{METRICS} after each pass.")
    curves: Curves = {}
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        try:
            record = json.loads(line) if line.strip() else {}
            for data, scores in _scores(record, in_brief).items():
                for metric, value in scores.items():
                    points = curves.setdefault(metric, {}).setdefault(data, {})
                    points[int(record["pass"])] = math.nan if value is None else float(value)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise DataError(f"{file}, line {number}: this is not the record of a pass, as rgm writes it") from None
    if not curves:
        raise DataError(f"{file} holds no finished pass")
    return curves


def _scores(record: dict[str, Any], in_brief: bool) -> dict[str, dict[str, float | None]]:
    """A pass's scores by data set. `in_brief` leaves out a target's scores other than its main one and training's."""
    found = {data: {"cost": record[data]["cost"], **record[data]["evaluators"]} for data in _STYLES if data in record}
    baselines, minor = dict[str, float | None](), set[str]()
    for place, (name, target) in enumerate(record.get("dev", record.get("test", {})).get("targets", {}).items()):
        prefix = f"{name}_" if place else ""
        baselines |= {prefix + score: value for score, value in target["baselines"][target["baseline"]].items()}
        minor |= {prefix + score for score in target["scores"] if score != target["main"]}
    if "dev" in found:
        found["dev baseline"] = baselines
    hidden = minor - found.get("train", {}).keys() if in_brief else set()
    return {data: {name: value for name, value in each.items() if name not in hidden} for data, each in found.items()}
