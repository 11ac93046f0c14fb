"""`Draft`: a config that `init` wrote, with what it found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rgm.debug.text import escaped


@dataclass(frozen=True)
class Draft:
    """A config that `init` wrote. It serves as the config's path, and `str()` gives what `rgm init` prints.

    Attributes:
        path: Where the config is.
        text: Its TOML.
        heading: The data, its format and its number of samples, in one line.
        task: What is predicted from what, in one sentence.
        contents: For each column, what it holds, such as 'whole numbers from 1 to 5'.
        roles: For each column, what the config does with it, such as 'input: numbers' or 'left out: an id'.
        doubts: The guesses that may be wrong, each as its column (or '') and a remark with the flag that changes it.
        warnings: What is probably wrong with the data or the task, such as a column that gives the label away.
    """

    path: Path
    text: str = field(repr=False)
    heading: str = field(repr=False)
    task: str
    contents: Mapping[str, str] = field(repr=False)
    roles: Mapping[str, str] = field(repr=False)
    doubts: Sequence[tuple[str, str]] = field(repr=False)
    warnings: Sequence[str] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        unsure = {name for name, _ in self.doubts}
        rows = [[escaped(cell) for cell in (name, self.contents[name], role)] for name, role in self.roles.items()]
        widths = [max(len(row[position]) for row in rows) for position in range(2)]
        table = [
            f"{'?' if column in unsure else ' '} {name:{widths[0]}}  {contents:{widths[1]}}  {role}"
            for column, (name, contents, role) in zip(self.roles, rows, strict=True)
        ]
        doubts = [f"? {name}: {remark}" if name else f"? {remark}" for name, remark in self.doubts]
        warnings = [f"Warning: {remark}" for remark in self.warnings]
        paragraphs = [[self.heading, self.task], table, doubts, warnings]
        return "\n\n".join("\n".join(map(escaped, lines)) for lines in paragraphs if lines)
