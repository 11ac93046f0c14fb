"""`Structure`: how a table's rows make samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.dependence import is_constant_within
from rgm.layers.config.drafting.task import Level, Nesting
from rgm.ragged.value import Array
from rgm.readers import Format


@dataclass(frozen=True)
class Structure:
    """How rows make samples.

    Attributes:
        format: The format, with its groups, order, cutoff and window.
        groups: The columns that gather rows, from the sample inwards. None do where a row or the table is a sample.
        order: The columns that order a sample's rows.
        keys: The key of the sample, and then of each inner group but a window.
        unordered: The groups whose items have no order, by name.
    """

    format: Format
    groups: Sequence[Column] = ()
    order: Sequence[Column] = ()
    keys: Sequence[Array] = ()
    unordered: frozenset[str] = frozenset()

    @cached_property
    def levels(self) -> Nesting:
        """The levels that enclose a value in every row."""
        groups = pairwise([*self.format.groups, "rows"])
        return tuple(Level(inner, outer not in self.unordered) for outer, inner in groups)

    @property
    def basket(self) -> str | None:
        """The innermost group, if it lies within a sample and its rows have no order."""
        return self.format.groups[-1] if len(self.levels) > 1 and not self.levels[-1].is_ordered else None

    def depth_of(self, column: Column, blanks_aside: bool = False) -> int:
        """How many levels enclose a column's cells, once those that a group's rows share are taken once."""
        if column.is_attribute:
            return 0
        is_shared = (is_constant_within(key, column, blanks_aside) for key in self.keys)
        return next((depth for depth, shared in enumerate(is_shared) if shared), len(self.levels))

    def per(self, depth: int) -> str | None:
        """The `per` of a field whose cells are enclosed by so many levels."""
        return None if depth == len(self.levels) else self.format.groups[depth] if depth else "sample"
