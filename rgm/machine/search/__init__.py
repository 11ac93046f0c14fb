"""Greedy search, beam search and sampling, with no Python between one step and the next."""

from rgm.machine.search.run import Generation
from rgm.machine.search.split import generates

__all__ = ["Generation", "generates"]
