"""The names of a checkpoint's files and of a run's checkpoints, and which checkpoint a path means."""

import math
import re
from pathlib import Path

from rgm.checkpoint.files import CheckpointError

MODEL, WEIGHTS, STATE, STATE_TENSORS = "model.json", "model.safetensors", "state.json", "state.safetensors"
BEST = "best"
_NAME = re.compile(r"pass-(\d{5,9})(?:-(\d{3,12}))?")


def folder_name(pass_number: int, batches: int = 0) -> str:
    """The name of the checkpoint after a pass, or after some batches of it."""
    return f"pass-{pass_number:05d}-{batches:06d}" if batches else f"pass-{pass_number:05d}"


def position(folder: Path) -> tuple[int, float] | None:
    """The pass and the batches that a checkpoint's name states. A whole pass is infinitely many."""
    match = _NAME.fullmatch(folder.name)
    return (int(match[1]), int(match[2]) if match[2] else math.inf) if match else None


def series(save_dir: Path) -> list[Path]:
    """A run's checkpoints, oldest first."""
    found = [(place, folder) for folder in save_dir.glob("pass-*") if (place := position(folder)) and folder.is_dir()]
    return [folder for _, folder in sorted(found)]


def resolve(path: Path | str) -> Path:
    """The checkpoint that a path means: itself, or for a run's folder the best, or else the newest."""
    folder = Path(path)
    if folder.name in (MODEL, WEIGHTS) and folder.is_file():
        return folder.parent
    if not folder.is_dir():
        raise CheckpointError(
            f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}, so no model can be read from it"
        )
    if (folder / WEIGHTS).exists():
        return folder
    if (folder / BEST).is_dir():
        return folder / BEST
    checkpoints = series(folder)
    return checkpoints[-1] if checkpoints else folder


def has_model(path: Path | str) -> bool:
    """Whether a checkpoint holds its own graph, as the original's do not."""
    return (resolve(path) / MODEL).exists()
