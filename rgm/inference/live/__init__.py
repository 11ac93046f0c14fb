"""Streams by id: a state for each id, which feeds of events advance, and which a file keeps between runs."""

from rgm.inference.live.streams import LiveStreams

__all__ = ["LiveStreams"]
