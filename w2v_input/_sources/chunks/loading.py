"""Reads a load: a group of chunks that enter the shuffle buffer together."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.unpacking import naming_errors
from ..._util.errors import InputError
from ..._util.random import shuffle
from ..cache import FileInfo, delete_notes
from ..source import Batch
from .buffers import BufferPool, Empty
from .reader import Chunk, Reader
from .samples import Samples, count_of, joined, spec_of

ORDER_DTYPE = np.dtype(np.uint32)


class FileChunk(NamedTuple):
    file: FileInfo
    chunk: Chunk
    label: NDArray | None  # The file's label, as an array of one row.


class Load(NamedTuple):
    samples: Samples
    order: NDArray  # The shuffled indices of the samples.


@dataclass(frozen=True)
class LoadReader:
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
        order = empty((count_of(samples),), ORDER_DTYPE)
        order[:] = np.arange(len(order), dtype=ORDER_DTYPE)
        if seed is not None:
            shuffle(np.uint64(seed), order)
        return Load(samples, order)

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
