"""From files to batches."""

from rgm.readers.detect import detect_format
from rgm.readers.encoding import Encoding
from rgm.readers.field import Field
from rgm.readers.format import Format
from rgm.readers.parsers import read_records
from rgm.readers.vectors import load_vectors

__all__ = ["Encoding", "Field", "Format", "detect_format", "load_vectors", "read_records"]
