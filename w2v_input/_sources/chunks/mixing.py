"""Serves the chunks of files as shuffled batches, in the order that `schedule` decides."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.unpacking import naming_errors
from ..._util.errors import InputError
from ..._util.random import permutation, shuffle
from ..buffers import BufferPool, Empty
from ..cache import FileInfo, delete_notes
from ..source import Batch, ReadAll, Record, Serving, Share, Source, Spec
from . import schedule
from .picking import Load, pick
from .reader import Chunk, Reader
from .samples import Samples, count_of, joined, spec_of
from .schedule import BufferPlan, Piece

_ORDER_DTYPE = np.dtype(np.uint32)


class FileChunk(NamedTuple):
    file: FileInfo
    chunk: Chunk
    label: NDArray | None  # The file's label, as an array of one row.


@dataclass(frozen=True)
class LoadReader:
    """Reads a load. DataLoader workers get a copy of it, so it holds no list of chunks."""

    reader: Reader
    spec: Batch
    cache: Path

    def __call__(self, task: tuple[list[FileChunk], int | None, BufferPool]) -> Load:
        file_chunks, seed, pool = task
        empty = pool.new_allocator()
        if len(file_chunks) == 1:
            samples = self._read(file_chunks[0], empty)
        else:
            samples = joined([self._read(each, np.empty) for each in file_chunks], empty)
        order = empty((count_of(samples),), _ORDER_DTYPE)
        order[:] = np.arange(len(order), dtype=_ORDER_DTYPE)
        if seed is not None:
            shuffle(np.uint64(seed), order)
        return samples, order

    def _read(self, file_chunk: FileChunk, empty: Empty) -> Samples:
        file, chunk, label = file_chunk
        with naming_errors(file.path):
            try:
                samples = self.reader.read(file.path, chunk.start, chunk.stop, empty)
            finally:
                file.check_unchanged()  # The better explanation, if the read has failed too.
        if (count_of(samples), spec_of(samples)) != (chunk.samples, self.spec):
            delete_notes(self.cache)
            raise InputError(
                f"{file.path!r} gives {count_of(samples):,} samples of {spec_of(samples)}, and "
                f"gave {chunk.samples:,} of {self.spec} when they were counted; open the files "
                "again to count anew, with a reader that gives as many every time"
            )
        if label is None:
            return samples
        labels = empty((chunk.samples, *label.shape[1:]), label.dtype)
        labels[:] = label
        return samples, labels


class ChunkSource(Source):
    reads_whole_batches = False

    def __init__(
        self, found: list[FileChunk], read: LoadReader, serving: Serving, options: Record, data: str
    ) -> None:
        self._chunks, self.read, self.serving = found, read, serving
        self.options, self.snapshot = options, {"data": data}
        label, buffer_bytes = found[0].label, options["buffer_bytes"]
        self.spec = read.spec if label is None else (read.spec, Spec.of(label))
        self._samples = np.array([each.chunk.samples for each in found])
        overhead = _ORDER_DTYPE.itemsize + (0 if label is None else label.nbytes)  # Per sample.
        self._nbytes = np.array([each.chunk.nbytes for each in found]) + self._samples * overhead
        largest_in = found[self._nbytes.argmax()].file.path
        plan = BufferPlan.for_size(buffer_bytes, self._nbytes, largest_in)
        self._plan = plan if serving.shuffle else replace(plan, window=1)
        total = int(self._nbytes.sum())
        most_loads = min(2 * total // plan.load_bytes + 1, plan.window + 2 * plan.ahead)
        self._pool = BufferPool(min(plan.load_bytes, total), most_loads)
        self.steps = self._own_chunks(0)[1].steps

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        serving, plan = self.serving, self._plan
        chunks, share = self._own_chunks(epoch)
        loads = schedule.pack(chunks, self._nbytes, plan.load_bytes)
        samples = np.array([self._samples[load].sum() for load in loads])
        skip = share.batch(first_step).start
        phases = serving.seed_for(epoch, "phases", serving.rank)
        pieces = schedule.pieces(samples, plan, phases, skip)
        first = next(pieces)

        def seed(*purpose: str | int) -> int | None:
            return serving.seed_for(epoch, serving.rank, *purpose) if serving.shuffle else None

        def order_of(piece: Piece) -> NDArray:
            return _order(int((piece.stops - piece.starts).sum()), seed("piece", piece.before))

        tasks = (
            ([self._chunks[chunk] for chunk in loads[index]], seed("load", index), self._pool)
            for index in range(first.first_load, len(loads))
        )
        return pick(
            itertools.chain([first], pieces),
            read_all(tasks, plan.ahead),
            order_of,
            map(share.batch, range(first_step, self.steps)),
        )

    def _own_chunks(self, epoch: int) -> tuple[list[int], Share]:
        """Returns this rank's chunks, in the order to load them, and its share of the samples."""
        serving, ranks = self.serving, self.serving.world_size
        seeds = [serving.seed_for(epoch, each) for each in ("chunks", "hands")]
        order = _order(len(self._chunks), seeds[0] if serving.shuffle else None)
        group = _order(ranks, seeds[1] if serving.shuffle else None)[serving.rank]
        group_of = schedule.assign_groups(order, self._samples, ranks)
        sizes = [int(self._samples[group_of == each].sum()) for each in range(ranks)]
        advice = f"a chunk is never split, and there are {len(order):,}; use fewer ranks"
        return order[group_of[order] == group].tolist(), serving.share(sizes, group, advice)


def _order(count: int, seed: int | None) -> NDArray:
    return np.arange(count, dtype=np.uint32) if seed is None else permutation(count, seed)
