"""What `ChunkedFiles` asks of a kind of file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..source import Batch, Record
from .buffers import Empty
from .samples import Samples


class Chunk(NamedTuple):
    """A range of a file, in the reader's own unit, and what it comes to when loaded."""

    start: int
    stop: int
    samples: int
    nbytes: int


class Survey(NamedTuple):
    kind: str  # Files can be mixed if theirs are equal.
    chunks: list[Chunk]


class Reader(ABC):
    @property
    def options(self) -> Record:
        """Those that decide what a sample is."""
        return {}

    @abstractmethod
    def key(self, limit: int) -> list[object]:
        """All that decides a survey, besides the file."""

    @abstractmethod
    def survey(self, path: str, limit: int) -> Survey:
        """Cuts a file into chunks of at most `limit` bytes, where it can be cut."""

    @abstractmethod
    def spec(self, path: str) -> Batch: ...

    @abstractmethod
    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        """`empty` makes the arrays that stay."""


def even_chunks(samples: int, sample_bytes: int, limit: int) -> Iterator[Chunk]:
    """For samples of one size. The unit of the ranges is a sample."""
    count = -(-samples // max(1, limit // max(1, sample_bytes)))
    for index in range(count):
        start, stop = index * samples // count, (index + 1) * samples // count
        yield Chunk(start, stop, stop - start, (stop - start) * sample_bytes)


def read_into(file: BufferedReader, array: NDArray) -> NDArray:
    if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
        raise EOFError
    return array
