"""Sorts pairs for the kernel, which needs all pairs of an id that it updates side by side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled_off_main_thread


class Pairs(NamedTuple):
    moving: NDArray[np.int32]  # (C,) Sorted.
    frozen: NDArray[np.int32]  # (R, C)
    labels: NDArray[np.float32]  # (R, C)


def grouped(
    moving: NDArray, frozen: NDArray, labels: NDArray, id_count: int
) -> tuple[Pairs, NDArray[np.float64]]:
    """Returns the pairs as one row sorted by `moving`, and the sum of each moving id's labels.

    The three arrays are broadcast together. An id's pairs stay in order, column by column.
    """
    by_column = (part.flatten("F") for part in np.broadcast_arrays(moving, frozen, labels))
    moving, frozen, labels, label_sums = _counting_sort(*by_column, id_count)
    return Pairs(moving, frozen[np.newaxis], labels[np.newaxis]), label_sums


@compiled_off_main_thread
def _counting_sort(
    keys: NDArray, ids: NDArray, labels: NDArray, key_count: int
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    sizes, label_sums = np.zeros(key_count, np.int64), np.zeros(key_count)
    for i, key in enumerate(keys):
        sizes[key] += 1
        label_sums[key] += labels[i]
    slots = np.cumsum(sizes) - sizes
    new_keys, new_ids, new_labels = np.empty_like(keys), np.empty_like(ids), np.empty_like(labels)
    for key in range(key_count):
        new_keys[slots[key] : slots[key] + sizes[key]] = key
    for i, key in enumerate(keys):
        slot = slots[key]
        slots[key] += 1
        new_ids[slot], new_labels[slot] = ids[i], labels[i]
    return new_keys, new_ids, new_labels, label_sums
