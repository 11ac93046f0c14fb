"""Buffers that are no node's value: what an op's forward works in, or leaves for its backward."""

from __future__ import annotations

from dataclasses import replace

from rgm.frames.spaces import Space
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Type


def scratch(emitter: Emitter, space: Space, floats: int) -> Rows:
    """Room for so many float32 in each row of a space, with no gap between rows. An int64 or a float64 takes two."""
    return emitter.rows(replace(emitter.node, type=Type("dense", floats)), space)
