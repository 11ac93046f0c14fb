"""Tiles: runs of rows that are few enough to stay in cache while several ops work on them."""

from __future__ import annotations

from rgm.frames import kernels, spaces
from rgm.frames.groups import ROOT
from rgm.frames.operands import Operand
from rgm.frames.planner import Planner
from rgm.frames.spaces import IndexExpr, Space


class RowTiles:
    """The rows of a space, cut into tiles. A loop steps over them as it does over a group's `Frames`.

    Args:
        space: The rows to cut.
        rows: How many make a tile.
        offsets: If the rows of `space` are pooled from others, which of those each has. A tile then takes whole
            sequences, until it has `rows` of the others.

    Attributes:
        units: A space with one row for each tile.
        frame_of_unit: Each tile's own number.
    """

    def __init__(self, space: Space, rows: int, offsets: IndexExpr[Operand] | None = None) -> None:
        self.space, self.rows, self._offsets = space, rows, offsets
        cut = IndexExpr(self._cut)
        self.units = Space(ROOT, IndexExpr(lambda plan: plan.get(cut)[1]))
        self.frame_of_unit = spaces.offsets_from(self.units, self.units)
        self._starts = IndexExpr(lambda plan: plan.get(cut)[0])
        self._inner_starts = spaces.through(offsets, self._starts, self.units) if offsets else self._starts

    def _cut(self, plan: Planner) -> tuple[Operand, Operand]:
        starts, found = plan.array(self.space.count), plan.number()
        plan.call(kernels.cut_into_tiles, starts, found.address, self.space.count, self.rows, self._offsets)
        return starts, found

    def bounds(self, space: Space) -> IndexExpr[Operand]:
        """Where each tile starts in `space`, which is the one that was cut, or else has the rows that are pooled."""
        return self._starts if space is self.space else self._inner_starts

    @spaces.memoised
    def widest(self, space: Space) -> IndexExpr[Operand]:
        """The most rows of `space` in any one tile."""
        return IndexExpr(lambda plan: plan.measure(kernels.find_widest, self.bounds(space), self.units.count))
