"""Nested values: flat rows, and one offsets array for each level."""

from rgm.ragged.nested import InputType, from_nested
from rgm.ragged.value import Ragged, Sparse

__all__ = ["InputType", "Ragged", "Sparse", "from_nested"]
