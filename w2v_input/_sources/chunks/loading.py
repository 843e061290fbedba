"""Reads the chunks of one load."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.unpacking import naming_errors
from ..._util.errors import InputError
from ..._util.random import shuffle
from ..cache import File, forget
from ..source import Batch
from .buffers import BufferPool, Empty
from .reader import Chunk, Reader
from .samples import Samples, count_of, joined, spec_of

ORDER_DTYPE = np.dtype(np.uint32)


class Part(NamedTuple):
    file: File
    chunk: Chunk
    label: NDArray | None  # Of one row.


class Load(NamedTuple):
    samples: Samples
    order: NDArray  # In which to use them.


@dataclass(frozen=True)
class LoadReader:
    reader: Reader
    spec: Batch
    cache: Path

    def __call__(self, task: tuple[list[Part], int | None, BufferPool]) -> Load:
        parts, seed, blocks = task
        empty = blocks.new_block()
        if len(parts) == 1:
            samples = self._read(parts[0], empty)
        else:
            samples = joined([self._read(part, np.empty) for part in parts], empty)
        order = empty((count_of(samples),), ORDER_DTYPE)
        order[:] = np.arange(len(order), dtype=ORDER_DTYPE)
        if seed is not None:
            shuffle(np.uint64(seed), order)
        return Load(samples, order)

    def _read(self, part: Part, empty: Empty) -> Samples:
        file, chunk, label = part
        with naming_errors(file.path):
            try:
                samples = self.reader.read(file.path, chunk.start, chunk.stop, empty)
            finally:
                file.check_unchanged()  # The better explanation, if the read has failed too.
        if (count_of(samples), spec_of(samples)) != (chunk.samples, self.spec):
            forget(self.cache)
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
