"""Recurrent groups, as the scopes that values live in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False)
class Group:
    """A recurrent group: a scope whose nodes are evaluated once for each step of a sequence in its parent.

    Args:
        name: Its name, for messages. Groups compare by identity.
        parent: The scope around it. Only `ROOT`, whose nodes are evaluated once for each sample, has none.
        reverse: Whether it steps from the last item to the first.
    """

    name: str
    parent: Group | None
    reverse: bool = False

    @cached_property
    def chain(self) -> tuple[Group, ...]:
        """The enclosing groups from the outermost, and this one. The root is not a group."""
        return (*self.parent.chain, self) if self.parent else ()

    def encloses(self, other: Group) -> bool:
        """Whether `other` is this scope, or lies within it at any depth."""
        return self.parent is None or self in other.chain


ROOT = Group("", None)
