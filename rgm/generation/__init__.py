"""Greedy search, beam search and sampling, with no Python between one step and the next."""

from rgm.generation.run import Generation
from rgm.generation.split import generates

__all__ = ["Generation", "generates"]
