"""Finds an id's row, through a hash table in a scratch file."""

import numba
import numpy as np
from numpy.typing import NDArray

from ..._util.compiling import compiled
from ..._util.random import stream
from ..._util.storage.files import PathLike, array_on_disk

UNKNOWN = -1
_SLICE_IDS = 1 << 20


class IdIndex:
    def __init__(self, ids: NDArray, scratch_dir: PathLike) -> None:
        # A slot holds an id and its row + 1, which is 0 while the slot is free.
        slots = len(ids) * 3 // 2 + 1
        self._slots = array_on_disk(scratch_dir, (slots, 2), np.int64)
        self.repeated: tuple[int, int] | None = None  # The first two rows that share an id.
        for start in range(0, len(ids), _SLICE_IDS):
            batch = ids[start : start + _SLICE_IDS].astype(np.int64)
            if (clash := _insert(self._slots, batch, start)) < len(batch):
                self.repeated = int(self.rows(batch[clash : clash + 1])[0]), start + clash
                break

    def rows(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return _find(self._slots, ids)


@compiled
def _insert(slots: NDArray, ids: NDArray, first_row: int) -> int:
    """Inserts ids up to the first duplicate, and returns how many it has inserted."""
    for i, wanted in enumerate(ids):
        slot = _slot_for(slots, wanted)
        if slots[slot, 1]:
            return i
        slots[slot, 0], slots[slot, 1] = wanted, first_row + i + 1
    return len(ids)


@compiled
def _find(slots: NDArray, ids: NDArray) -> NDArray:
    rows = np.empty_like(ids)
    for i, wanted in enumerate(ids):
        rows[i] = slots[_slot_for(slots, wanted), 1] - 1
    return rows


@numba.njit
def _slot_for(slots: NDArray, wanted: int) -> int:
    slot = np.int64(stream(np.uint64(0), wanted) >> np.uint64(1)).item() % len(slots)
    while slots[slot, 1] and slots[slot, 0] != wanted:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot
