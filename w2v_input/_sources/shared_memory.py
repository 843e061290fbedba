"""Carries batches from DataLoader workers in segments of shared memory, which are used again.

A new segment costs a millisecond, and a page fault for every 4 kB. So a worker keeps some. A
segment's first byte says that it is in use: the worker sets it, and the training process clears it
when the last array in the segment is freed. One that was lost on the way is never used again.
"""

import os
import pickle
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._util.pointers import LINE_BYTES

_KEPT_SEGMENTS = 6  # For each worker.
_HEADROOM = 1.25  # So that a somewhat larger batch fits too.

SegmentKey = tuple[int, int]  # A worker's process, and a number.


class Parcel(NamedTuple):
    pickled: bytes
    spans: list[slice]  # Of the arrays' bytes in the segment.
    key: SegmentKey | None  # None if the segment is not kept.
    segment: torch.Tensor | None  # None if an earlier parcel had it.


class Packer:
    """Runs in a worker. It reads several tasks, and puts all their arrays into one segment."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read
        self._kept: list[NDArray] = []

    def __call__(self, tasks: list[Any]) -> Parcel:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(list(map(self._read, tasks)), 5, buffer_callback=arrays.append)
        spans, size = [], LINE_BYTES
        for array in arrays:
            spans.append(slice(size, size + len(array.raw())))
            size = -(-spans[-1].stop // LINE_BYTES) * LINE_BYTES

        free = (i for i, each in enumerate(self._kept) if not each[0] and len(each) >= size)
        number, segment = next(free, None), None
        if number is None:
            segment = _new_segment(int(size * _HEADROOM))
            memory = segment.numpy()
            if len(self._kept) < _KEPT_SEGMENTS:
                number = len(self._kept)
                self._kept.append(memory)
        else:
            memory = self._kept[number]
        memory[0] = 1
        for array, span in zip(arrays, spans, strict=True):
            memory[span] = np.frombuffer(array.raw(), np.uint8)
        return Parcel(pickled, spans, None if number is None else (os.getpid(), number), segment)


def unpack(parcel: Parcel, kept: dict[SegmentKey, torch.Tensor]) -> list[Any]:
    """Returns the batches. `kept` must last as long as the workers do."""
    pickled, spans, key, segment = parcel
    if key is not None:
        segment = kept[key] = kept[key] if segment is None else segment
    assert segment is not None
    memory = segment.numpy()  # Each call gives a new array, which its views keep alive.
    weakref.finalize(memory, _mark_free, segment, os.getpid())
    return pickle.loads(pickled, buffers=[memory[span] for span in spans])


def _mark_free(segment: torch.Tensor, owner: int) -> None:
    if os.getpid() == owner:  # A forked process frees only its own copy of the arrays.
        segment.numpy()[0] = 0


def _new_segment(size: int) -> torch.Tensor:
    # As `default_collate` does it. `share_memory_` would copy what is there.
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
