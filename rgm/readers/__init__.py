"""Reading data: from files, data frames and Python records to batches, fitting vocabularies and scaling."""

from rgm.readers.dataset import Dataset
from rgm.readers.detect import detect_format
from rgm.readers.encoding import Encoding
from rgm.readers.field import Field
from rgm.readers.format import Format
from rgm.readers.source import Batch, Batching
from rgm.readers.table_inputs import read_records
from rgm.readers.vectors import load_vectors

__all__ = [
    "Batch",
    "Batching",
    "Dataset",
    "Encoding",
    "Field",
    "Format",
    "detect_format",
    "load_vectors",
    "read_records",
]
