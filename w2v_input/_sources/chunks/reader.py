"""The interface that `ChunkedFiles` needs for a file format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..buffers import Empty
from ..source import Batch, Record
from .samples import Samples


class Chunk(NamedTuple):
    """A range of a file, in the reader's own unit, with its sample count and size in memory."""

    start: int
    stop: int
    samples: int
    nbytes: int


class Survey(NamedTuple):
    kind: str  # Describes the samples. Only files of one kind can be mixed.
    chunks: list[Chunk]


class Reader(ABC):
    @property
    def options(self) -> Record:
        """The options that decide what a sample is."""
        return {}

    @abstractmethod
    def key(self, limit: int) -> list[object]:
        """Returns the cache key of a survey: all that it depends on, besides the file."""

    @abstractmethod
    def survey(self, path: str, limit: int) -> Survey:
        """Cuts a file into chunks of at most `limit` bytes, where it can be cut."""

    @abstractmethod
    def spec(self, path: str) -> Batch: ...

    @abstractmethod
    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        """Reads a chunk. The arrays that it returns are allocated with `empty`."""


def even_chunks(samples: int, sample_bytes: int, limit: int) -> Iterator[Chunk]:
    """Cuts samples of equal size into nearly equal chunks, whose ranges count samples."""
    count = -(-samples // max(1, limit // max(1, sample_bytes)))
    for index in range(count):
        start, stop = index * samples // count, (index + 1) * samples // count
        yield Chunk(start, stop, stop - start, (stop - start) * sample_bytes)


def read_into(file: BufferedReader, array: NDArray) -> NDArray:
    if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
        raise EOFError
    return array
