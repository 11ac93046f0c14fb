"""`Task`: what is to be predicted from what. The survey of the data fills it in, and the recipe makes a model of it."""

from dataclasses import dataclass
from typing import Literal

from rgm.layers.base.directions import CellName
from rgm.readers import Field

Role = Literal["value", "id", "text", "spelling", "past", "history", "target"]


@dataclass(frozen=True)
class Level:
    """One level of nesting within a sample, such as its visits, a visit's rows or a text's words.

    Attributes:
        name: A group's column, 'window', 'rows', or what a field's lists or splits hold. It tells levels apart.
        is_ordered: Whether its items have an order. The lines of an order or the events of a window have none.
        length: The mean number of items in one of its sequences.
    """

    name: str
    is_ordered: bool = True
    length: float = 1.0


Nesting = tuple[Level, ...]  # from the outermost level; () is one value for each sample


@dataclass(frozen=True)
class Variable:
    """An input or a target.

    Attributes:
        field: How it is read.
        nesting: The levels that enclose its values. Variables with equal nestings line up.
        role: 'value' is an ordinary input, 'id' an id that recurs across samples, 'text' the words of a text, and
            'spelling' the characters of a word. 'past' is the input whose next step is a target. 'history' is a
            target's own column at the same step, which the model must therefore see only from the step after.
        size: About how many words its vocabulary has, or how many numbers it is.
        count: How many values the training data has of it.
        source: Of a target, the name of its 'past' or 'history' input. Of numbers with `scale_by`, the name of the
            input that holds that column.
    """

    field: Field
    nesting: Nesting
    role: Role = "value"
    size: int = 1
    count: int = 0
    source: str | None = None

    @property
    def name(self) -> str:
        """Its field's name, by which layers refer to it."""
        return self.field.name


@dataclass(frozen=True)
class Task:
    """The inputs and targets of a config, and the sizes that a model should suit.

    Attributes:
        inputs: Every target's nesting starts that of at least one of these.
        targets: One or more, perhaps at different levels.
        samples: The number of training samples.
        one_way: Whether no step may see a later one, so that the model can stream. Next-step and history targets
            imply it for their own levels.
        cell, size, dropout: The recurrent layer, the layers' width and the dropout rate, if the user chose them.
    """

    inputs: tuple[Variable, ...]
    targets: tuple[Variable, ...]
    samples: int
    one_way: bool = False
    cell: CellName | None = None
    size: int | None = None
    dropout: float | None = None

    @property
    def history(self) -> bool:
        """Whether each step's label is predicted from that step's other inputs, and all of the earlier steps."""
        return any(each.role == "history" for each in self.inputs)
