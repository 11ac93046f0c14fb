"""`copy_example`, which writes out one of the examples that come with rgm."""

import shutil
from itertools import count
from pathlib import Path

from rgm.errors import ConfigError, RgmError, suggest
from rgm.files import PathLike, replacing
from rgm.layers.config import example_data

# `layers` and `data` are siblings both in a checkout and where they are installed.
EXAMPLES = Path(__file__).parents[2] / "data"
FOLDERS = {name: name for name in ("baskets", "tagger", "nested_rnn", "adapter", "dialogue", "tutorial")}
FOLDERS["configs"] = "examples"


def copy_example(name: str, folder: PathLike | None = None) -> Path:
    """Write an example's configs and data into a folder, as `rgm example --copy_only` does, and return that folder.

    Args:
        name: 'baskets', 'tagger', 'nested_rnn', 'adapter', 'dialogue', 'tutorial' or 'configs'.
        folder: A new or empty folder. By default NAME-example, with a number after it if that is taken.

    Example:
        visits = rgm.copy_example("tutorial") / "visits.csv"
        rgm.from_config(rgm.init(visits, "admitted", output="visits.toml")).fit()
    """
    if name not in FOLDERS:
        raise ConfigError(f"there is no example {name!r}. {suggest(name, FOLDERS)}")
    target = _unused_folder(f"{name}-example") if folder is None else Path(folder)
    if target.is_file() or (target.exists() and any(target.iterdir())):
        raise RgmError(f"{target} is {'a file' if target.is_file() else 'not empty'}; give a new folder.")
    # Found first, so that a missing package leaves no half-made folder.
    treebank = example_data.treebank_files() if name == "tagger" else None
    journey = example_data.journey_folder() if name == "baskets" else None
    target.mkdir(parents=True, exist_ok=True)
    for file in filter(Path.is_file, (EXAMPLES / FOLDERS[name]).iterdir()):
        with replacing(target / file.name) as fresh:
            shutil.copyfile(file, fresh)
    if treebank:
        example_data.write_splits(treebank, target)
    if journey:
        example_data.write_purchases(journey, target)
    return target


def _unused_folder(stem: str) -> Path:
    names = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(name for name in names if not name.exists())
