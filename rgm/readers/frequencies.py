"""How often the classes of a target occur in a data set."""

import numpy as np

from rgm.ragged import Sparse
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.dataset import Dataset
from rgm.readers.field import Field


def label_counts(dataset: Dataset, target: Field) -> tuple[Array, float]:
    """The number of rows that have each class, [n_classes], and that of all rows. A row counts as its cost does."""
    counts, total = np.zeros(dataset.input_types[target.name].size), 0.0
    is_member = np.zeros(len(dataset.corpus), bool)
    is_member[dataset.samples] = True
    for samples, _ in dataset.corpus.blocks():
        labels = dataset.columns[target.name].slice(samples.start, samples.stop)
        weights = np.repeat(is_member[samples], np.diff(labels.row_offsets())).astype(float)
        if target.is_weighted:
            weights *= dataset.columns[target.weight_name].slice(samples.start, samples.stop).array[:, 0]
        total += weights.sum()
        if isinstance(rows := labels.rows, Sparse):
            counts += np.bincount(rows.ids, np.repeat(weights, np.diff(rows.offsets)), len(counts))
        else:
            counts += np.bincount(rows, weights, len(counts))
        store.release(*dataset.columns.values())
    return counts, total
