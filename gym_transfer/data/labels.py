"""Numbering the distinct rows of a batch, in time and memory that grow linearly."""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import kernel
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

# A small table stays in the processor's cache. One that proves too small is given up for a larger.
_FIRST_SLOTS = 2**17


class Labels(NamedTuple):
    """The label of each row, counted from 0 in order of first appearance, and the first row that has each label."""

    of_row: np.ndarray
    first_rows: np.ndarray


@kernel()
def _label(rows: np.ndarray, slots: np.ndarray, labels: np.ndarray, first_rows: np.ndarray) -> int:
    """Label rows of bytes through a hash table, whose ``slots`` hold a label plus 1.

    Return how many labels there are, or -1 if they would fill more than half of the slots.
    ``numpy.unique`` would sort the rows, which takes several times as long as all the rest of a fit.
    """
    n_rows, width = rows.shape
    last_slot = len(slots) - 1
    n_labels = 0
    for row in range(n_rows):
        code = 2166136261  # the hash is FNV-1a
        for column in range(width):
            code = ((code ^ int(rows[row, column])) * 16777619) & 0xFFFFFFFF
        slot = (code ^ (code >> 15)) & last_slot
        while True:
            label = slots[slot] - 1
            if label < 0:
                if 2 * n_labels >= len(slots):
                    return -1
                label = n_labels
                n_labels += 1
                slots[slot] = n_labels
                first_rows[label] = row
                break
            other = first_rows[label]
            column = 0
            while column < width and rows[row, column] == rows[other, column]:
                column += 1
            if column == width:
                break
            slot = (slot + 1) & last_slot
        labels[row] = label
    return n_labels


def label_rows(batch: Batch) -> Labels:
    """Give rows the same label if they are equal bit for bit.

    >>> label_rows(np.array([7, 3, 7, 5])).of_row.tolist()
    [0, 1, 0, 2]
    """
    arrays = batches.arrays_of(batch)
    if len(arrays) == 1:
        array = np.ascontiguousarray(arrays[0])
    else:
        array = np.column_stack([label_rows(part).of_row for part in arrays])
    n_rows = len(array)
    labels = np.empty(n_rows, dtype=np.int64)
    first_rows = np.empty(n_rows, dtype=np.int64)
    if not n_rows:
        return Labels(labels, first_rows)
    rows = array.reshape(n_rows, -1).view(np.uint8)
    n_slots = _FIRST_SLOTS
    while True:
        n_labels = _label(rows, np.zeros(n_slots, dtype=np.int64), labels, first_rows)
        if n_labels >= 0:
            return Labels(labels, first_rows[:n_labels].copy())
        n_slots *= 8
