"""Serves batches from a PyTorch `DataLoader`.

There are two loaders. The user's stays in the training process, so it knows the epoch, the snapshot
and the position. It sends its reads to the DataLoader workers of a second one, which are stateless.

Batches come back in *segments* of shared memory. A new segment costs a millisecond, and a page
fault for every 4 kB, so each worker keeps some and reuses them. A segment's first byte says that it
is in use: the worker sets it, and the training process clears it when the last array in the segment
is freed. A segment that never arrives is never reused.
"""

import itertools
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optree
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from .._io.compiling import LINE_BYTES
from .._io.errors import InputError, check_choice, check_integer
from .batches import Batches, ReadAll
from .columns import Batch

_Function = Callable[[Any], Any]
_SegmentKey = tuple[int, int]  # A worker's process id, and the segment's number there.

_WORKER_OPTIONS = (
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "timeout",
    "generator",
)
_KEPT_SEGMENTS = 6  # For each worker.
_HEADROOM = 1.25  # So that a somewhat larger batch fits too.
_SEGMENT_BYTES = 4 << 20
_MAX_SEGMENT_READS = 16


def as_loader(
    batches: Batches,
    num_workers: int,
    collate_fn: _Function | None,
    pin_memory: bool,
    options: dict[str, Any],
) -> DataLoader:
    """Returns the user's loader. `options` are for the workers' one."""
    for name in options:
        check_choice("an option for the workers", name, _WORKER_OPTIONS)

    source = batches._source
    collate: _Function = partial(_collated, collate_fn or _unchanged, _unchanged)
    read_all: ReadAll | None
    if not check_integer("num_workers", num_workers, minimum=0):
        read_all = None
    elif not source.reads_whole_batches:
        # Chunks are large and a container has little shared memory, so they come by pipe.
        read_all = _in_workers(source.read, num_workers, {"prefetch_factor": 1} | options)
    elif collate_fn is None:
        read_all = _through_segments(source.read, num_workers, options)
    else:
        read_all = _in_workers(partial(_collated, collate_fn, source.read), num_workers, options)
        collate = _unchanged

    passes = _Passes(batches, read_all)
    return DataLoader(passes, batch_size=None, collate_fn=collate, pin_memory=pin_memory)


class _Passes(IterableDataset):
    def __init__(self, batches: Batches, read_all: ReadAll | None) -> None:
        self._batches = batches
        self._read_all = read_all

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise InputError("each worker would serve every batch; give num_workers to loader()")
        return self._batches._serve(self._read_all)


def _collated(collate: _Function, read: _Function, task: Any) -> Any:
    return collate(optree.tree_map(_as_tensor, read(task)))


def _as_tensor(array: NDArray) -> Any:
    return array.tolist() if array.dtype == np.object_ else torch.from_numpy(array)


def _unchanged(item: Any) -> Any:
    return item


class _Tasks:
    """A sampler whose items change from pass to pass, also under persistent workers."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _Identity(Dataset):
    """Hands each task on to the workers' `collate_fn`, which reads it."""

    def __getitem__(self, task: Any) -> Any:
        return task


def _in_workers(read: _Function, count: int, options: dict[str, Any]) -> ReadAll:
    """Returns a `ReadAll` that calls `read` in `count` DataLoader workers."""
    sampler = _Tasks()
    loader = DataLoader(
        _Identity(), batch_size=None, sampler=sampler, num_workers=count, collate_fn=read, **options
    )

    def read_all(tasks: Iterable[Any]) -> Iterator[Any]:
        sampler.current = tasks
        return iter(loader)

    return read_all


def _through_segments(read: _Function, count: int, options: dict[str, Any]) -> ReadAll:
    """As `_in_workers`, but sends batches in groups, since a round trip costs more than a read."""
    read_groups = _in_workers(_Packer(read), count, options)
    segments: dict[_SegmentKey, torch.Tensor] = {}
    group_size = 1  # Until a batch's size is known.

    def read_all(tasks: Iterable[Any]) -> Iterator[Any]:
        nonlocal group_size
        kept = segments if options.get("persistent_workers") else {}
        rest = iter(tasks)
        groups = iter(lambda: list(itertools.islice(rest, group_size)), [])
        for parcel in read_groups(groups):
            batches = parcel.unpack(kept)
            size = max((span.stop for span in parcel.spans), default=1)
            group_size = max(1, min(_SEGMENT_BYTES * len(batches) // size, _MAX_SEGMENT_READS))
            yield from batches

    return read_all


class _Parcel(NamedTuple):
    """Some batches on their way from a worker: a pickle, whose arrays lie in a segment."""

    pickled: bytes
    spans: list[slice]  # Of the arrays' bytes in the segment.
    key: _SegmentKey | None  # None if the segment is not kept.
    segment: torch.Tensor | None  # None if an earlier parcel had it.

    def unpack(self, kept: dict[_SegmentKey, torch.Tensor]) -> list[Any]:
        """Returns the batches. `kept` must last as long as the workers do."""
        if self.key and self.segment is not None:
            kept[self.key] = self.segment
        segment: Any = kept[self.key] if self.key else self.segment
        memory = segment.numpy()  # Each call gives a new array, which its views keep alive.
        weakref.finalize(memory, _mark_free, segment, os.getpid())
        return pickle.loads(self.pickled, buffers=[memory[span] for span in self.spans])


def _mark_free(segment: torch.Tensor, owner: int) -> None:
    if os.getpid() == owner:  # A forked process frees only its own copy of the arrays.
        segment.numpy()[0] = 0


class _Packer:
    """Runs in a worker. It reads several tasks, and puts all their arrays into one segment."""

    def __init__(self, read: _Function) -> None:
        self._read = read
        self._kept: list[NDArray] = []

    def __call__(self, tasks: list[Any]) -> _Parcel:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(list(map(self._read, tasks)), 5, buffer_callback=arrays.append)
        spans = []
        size = LINE_BYTES
        for array in arrays:
            spans.append(slice(size, size + len(array.raw())))
            size = -(-spans[-1].stop // LINE_BYTES) * LINE_BYTES

        memory, key, segment = self._free_segment(size)
        memory[0] = 1
        for array, span in zip(arrays, spans, strict=True):
            memory[span] = np.frombuffer(array.raw(), np.uint8)
        return _Parcel(pickled, spans, key, segment)

    def _free_segment(self, size: int) -> tuple[NDArray, _SegmentKey | None, torch.Tensor | None]:
        """Returns a segment's bytes, its key if it is kept, and its tensor if it is new."""
        for number, memory in enumerate(self._kept):
            if not memory[0] and len(memory) >= size:
                return memory, (os.getpid(), number), None

        segment = _new_segment(int(size * _HEADROOM))
        if len(self._kept) == _KEPT_SEGMENTS:
            return segment.numpy(), None, segment
        self._kept.append(segment.numpy())
        return segment.numpy(), (os.getpid(), len(self._kept) - 1), segment


def _new_segment(size: int) -> torch.Tensor:
    # A private call, as in `default_collate`. `share_memory_` would copy every page.
    storage = torch.UntypedStorage._new_shared(size)
    return torch.empty(0, dtype=torch.uint8).set_(storage)
