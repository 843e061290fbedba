"""Buffers all the input of `extend` before its transaction begins.

The user's iterables may be slow, fork, or use the store. None of that may happen under its lock.
"""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import repeat
from typing import IO, Any

from numpy.typing import NDArray

from ..._util.errors import InputError
from .metadata import encode_metadata
from .rows import checked_sequence

SPOOL_BYTES = 64 << 20  # Held in memory. More goes to a temporary file.


def fill(spool: IO[bytes], arrays: Iterable[Any], metadata: Iterable[Any] | None) -> int:
    """Checks the sequences and their metadata, pickles them into `spool`, and returns how many."""
    if isinstance(metadata, Mapping):
        raise InputError("metadata must be a list, with a dict for each sequence")
    records, missing, count = iter(repeat({}) if metadata is None else metadata), object(), 0
    for array in arrays:
        record: Any = next(records, missing)
        if record is missing:
            raise InputError(f"metadata has {count} dicts, and there are more sequences")
        with at_index(count):
            pickle.dump((checked_sequence(array), encode_metadata(record)), spool)
        count += 1
    if metadata is not None and next(records, missing) is not missing:
        raise InputError(f"there are {count} sequences, and metadata has more dicts")
    return count


def replay(spool: IO[bytes], count: int) -> Iterator[tuple[NDArray, str]]:
    spool.seek(0)
    return (pickle.load(spool) for _ in range(count))


@contextmanager
def at_index(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"at index {index}: {error}") from error
