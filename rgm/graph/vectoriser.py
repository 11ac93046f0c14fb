"""The interface that `Op.vectorise` is written against. `rgm.passes.vectorise` implements it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from rgm.frames.spaces import Index, IndexExpr, Space
from rgm.graph.nodes import Node

if TYPE_CHECKING:
    from rgm.graph.op import Op


class Vectoriser(Protocol):
    """Builds the flat graph. A new node takes its type and layer from the model's node that is being vectorised.

    Attributes:
        training: Whether dropout is on.
        truncate: The number of outermost steps at whose multiples gradients stop, if they do.
        samples: For each unit of the root scope, its sample's position in the batch.
    """

    training: bool
    truncate: int | None
    samples: Index

    def node(self, op: Op, inputs: Sequence[Node], space: Space, *plans: IndexExpr[Any]) -> Node:
        """A new flat node.

        Args:
            op: The op, which must define `forward`.
            inputs: Flat nodes.
            space: The rows of the result.
            plans: The indexes and offsets that its kernels read, which become `Node.plans`.
        """

    def known(self, ids: Index) -> Node:
        """A node for `ids` that the plan computes, so that it needs no instruction."""

    def gather(self, sources: Sequence[Node], indexes: Sequence[Index]) -> Node:
        """A node that takes each row from the first source whose index has no gap there.

        Args:
            sources: One or two flat nodes.
            indexes: For each source, its row for each row of the result, or -1.
        """

    def source_space(self, memory: Node) -> Callable[[], Space]:
        """The rows of the node that the model's `memory` remembers, to be asked for once all nodes are vectorised."""

    def align(self, first: Node, second: Node, depth: int | None = None, user: str = "") -> list[IndexExpr[None]]:
        """Have every batch checked for equal lengths in two values.

        Args:
            first: A flat node.
            second: Another, in the same scope.
            depth: How many levels must match, or None for all. With None, values of different depths need only
                equally many rows in each sample, as in the original trainer.
            user: What needs them equal, for the message. By default, the current layer.

        Returns:
            The checks, for `rgm.frames.checks.after`.
        """

    def require(self, check: IndexExpr[None]) -> None:
        """Have every batch pass `check`, which `Planner.check` emits, before anything is computed."""

    def below(self, ids: Node, limit: int) -> Node:
        """The same ids, made safe for a kernel that indexes with them.

        Args:
            ids: A flat node. Ids from the data are checked in each batch; computed ones whose type allows too many
                raise a `ConfigError`.
            limit: The number of rows or columns that the kernel has.
        """
