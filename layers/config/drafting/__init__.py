"""Drafting a config for a data file, as `rgm init` does: survey the columns, give each a role, and write TOML."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rgm.errors import ConfigError, DataError
from rgm.files import replacing
from rgm.layers.config.drafting.columns import survey
from rgm.layers.config.drafting.roles import UserChoices, make_outline
from rgm.layers.config.drafting.writing import write_config
from rgm.readers import detect_format, read_records

__all__ = ["Draft", "init"]


class ConfigNameError(ConfigError):
    """The name given for a drafted config does not end in .toml."""


@dataclass(frozen=True)
class Draft:
    """A config that `init` wrote. It serves as the config's path, and `str()` gives a table of the data's columns.

    Attributes:
        path: Where the config is.
        text: Its TOML.
        heading: The data file, its format and its number of samples, in one line.
        contents: For each column, what it holds, such as 'whole numbers from 1 to 5'.
        roles: For each column, what the config does with it, such as 'input' or 'left out: an id'.
    """

    path: Path
    text: str = field(repr=False)
    heading: str = field(repr=False)
    contents: Mapping[str, str] = field(repr=False)
    roles: Mapping[str, str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.describe()

    def describe(self, escape: Callable[[str], str] = str) -> str:
        """The heading, and a line for each column with its contents and its role.

        Args:
            escape: Applied to text from the data file before it is aligned, to make it safe for a terminal.
        """
        rows = [(escape(name), escape(self.contents[name]), role) for name, role in self.roles.items()]
        widths = [max(len(row[position]) for row in rows) for position in range(2)]
        lines = [f"  {name:{widths[0]}}  {contents:{widths[1]}}  {role}" for name, contents, role in rows]
        return "\n".join([self.heading, "", *lines])


def init(
    file: str | os.PathLike[str],
    label: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    dev_data: str | os.PathLike[str] | None = None,
    test_data: str | os.PathLike[str] | None = None,
    group_by: str | Sequence[str] = (),
    order_by: str | Sequence[str] = (),
    feed: str | Sequence[str] = (),
    encoding: str | None = None,
    next_step: bool = False,
    overwrite: bool = False,
) -> Draft:
    """Look at a data file, and write a TOML config that trains on it. The arguments are the flags of `rgm init`.

    Args:
        file: The training data. Its format is detected.
        label: The column to predict. It is guessed only where that is plain.
        output: The config to write. By default NAME.toml in the working directory, after the data file.
        dev_data: A validation file, in place of a held-out tenth of the training data.
        test_data: A test file.
        group_by: The id columns that gather rows into samples, outermost first. Guessed by default.
        order_by: The columns that order the rows of a sample. Guessed by default.
        feed: Columns to give the model that would otherwise be left out.
        encoding: The encoding of a file that is not Unicode, such as 'windows-1252'.
        next_step: Whether to predict the label's value at the next step, from its own past.
        overwrite: Whether to replace the config if it exists.

    Returns:
        The config that was written, which serves wherever a path does.

    Raises:
        ConfigError: The config cannot be written under that name.
        DataError: A data file is missing or unreadable, or its columns give no model.

    Example:
        model = rgm.from_config(rgm.init("visits.csv", "admitted"))
    """
    file = Path(file)
    config = Path(output or f"{Path(file.name.removesuffix('.gz')).stem or 'model'}.toml")
    if config.suffix.lower() != ".toml":
        raise ConfigNameError(f"the config is TOML, so its name must end in .toml, not '{config}'.")
    if config.exists() and not overwrite:
        raise ConfigError(f"{config} exists. Name another file with --output, or replace it with --overwrite.")
    files = {use: Path(path) for use, path in (("train", file), ("dev", dev_data), ("test", test_data)) if path}
    for path in files.values():
        if not path.is_file():
            raise DataError(f"there is no data file '{path}'.")

    format = detect_format(file, encoding)
    columns = survey(record for _, record in read_records(file, format))
    choices = UserChoices(label, _listed(group_by), _listed(order_by), _listed(feed), next_step)
    try:
        outline = make_outline(format, columns, choices)
    except DataError as error:
        raise DataError(f"{file}: {error}") from None
    text = write_config(outline, {use: _seen_from(config, path) for use, path in files.items()})
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with replacing(config) as fresh:
            fresh.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"{error.filename or config}: {error.strerror}") from None

    extent = "" if all(column.is_complete for column in columns.values()) else " in its first part"
    heading = f"{file}: {format.kind}, {outline.task.samples:,} samples{extent}"
    return Draft(config, text, heading, {name: column.describe() for name, column in columns.items()}, outline.roles)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _seen_from(config: Path, data: Path) -> str:
    """A data file's path for the config. A relative one stays so, so that the two can move together."""
    if data.is_absolute():
        return str(data)
    return os.path.relpath(data.parent.resolve() / data.name, config.parent.resolve())
