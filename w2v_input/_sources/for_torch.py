"""Carries batches from DataLoader workers in segments of shared memory, which are used again.

A new segment costs a millisecond, and a page fault for every 4 kB. So a worker keeps some. A
segment's first byte says that it is in use: the worker sets it, and the training process clears it
when the last array in the segment is freed. One that was lost on the way is never used again.

Serves batches from a PyTorch `DataLoader`.

There are two loaders. The user's stays in the training process, so it knows the epoch, the snapshot
and the position. It sends its reads to the DataLoader workers of a second one, which are stateless.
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
from .source import Batch, ReadAll, Source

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


Serve = Callable[[ReadAll | None], Iterator[Batch]]  # Starts a pass. None reads in threads.

_WORKER_OPTIONS = (
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "timeout",
    "generator",
)
_SEGMENT_BYTES, _MAX_SEGMENT_READS = 4 << 20, 16


def as_loader(
    source: Source,
    serve: Serve,
    length: Callable[[], int],
    num_workers: int,
    collate_fn: Callable[[Any], Any] | None,
    pin_memory: bool,
    worker_options: dict[str, Any],
) -> DataLoader:
    for name in worker_options:
        check_choice("an option for the workers", name, _WORKER_OPTIONS)
    collate: Callable[[Any], Any] = partial(_collated, collate_fn or _unchanged, _unchanged)
    read_all: ReadAll | None
    if not check_integer("num_workers", num_workers, minimum=0):
        read_all = None
    elif not source.reads_whole_batches:
        # Chunks are large and a container has little shared memory, so they come by pipe.
        read_all = _LoaderWorkers(source.read, num_workers, {"prefetch_factor": 1} | worker_options)
    elif collate_fn is None:
        read_all = _SharedMemoryWorkers(source.read, num_workers, worker_options)
    else:
        read = partial(_collated, collate_fn, source.read)
        read_all = _LoaderWorkers(read, num_workers, worker_options)
        collate = _unchanged
    passes = _Passes(partial(serve, read_all), length)
    return DataLoader(passes, batch_size=None, collate_fn=collate, pin_memory=pin_memory)


class _Passes(IterableDataset):
    def __init__(self, new_pass: Callable[[], Iterator[Batch]], length: Callable[[], int]) -> None:
        self._new_pass, self._length = new_pass, length

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise InputError("each worker would serve every batch; give num_workers to loader()")
        return self._new_pass()


def _collated(collate: Callable[[Any], Any], read: Callable[[Any], Batch], task: Any) -> Any:
    return collate(optree.tree_map(_as_tensor, read(task)))


def _as_tensor(array: NDArray) -> Any:
    return array.tolist() if array.dtype == np.object_ else torch.from_numpy(array)


class _LoaderWorkers:
    """A `ReadAll` that reads in DataLoader workers."""

    def __init__(self, read: Callable[[Any], Any], count: int, options: dict[str, Any]) -> None:
        self._tasks = _Tasks()
        self._loader = DataLoader(
            _Reads(read),
            batch_size=None,
            sampler=self._tasks,
            num_workers=count,
            collate_fn=_unchanged,
            **options,
        )

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        self._tasks.current = tasks
        return iter(self._loader)


class _SharedMemoryWorkers(_LoaderWorkers):
    """Sends several batches at once, since each round trip to a worker costs more than a read."""

    def __init__(self, read: Callable[[Any], Any], count: int, options: dict[str, Any]) -> None:
        super().__init__(Packer(read), count, options)
        self._reads = 1  # Until a batch's size is known.
        self._segments: dict[SegmentKey, torch.Tensor] = {}

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        rest, segments = iter(tasks), self._segments if self._loader.persistent_workers else {}
        groups = iter(lambda: list(itertools.islice(rest, self._reads)), [])
        for parcel in super().__call__(groups, ahead):
            batches = unpack(parcel, segments)
            size = max((span.stop for span in parcel.spans), default=1)
            self._reads = max(1, min(_SEGMENT_BYTES * len(batches) // size, _MAX_SEGMENT_READS))
            yield from batches


def _unchanged(item: Any) -> Any:
    return item


class _Tasks:
    """A sampler whose items change from pass to pass, also under persistent workers."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _Reads(Dataset):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __getitem__(self, task: Any) -> Any:
        return self._read(task)
