"""What the three sources have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .shares import Serving

Batch = Any  # An array, a `Ragged`, or tuples and dicts of those.
Record = dict[str, Any]  # Of plain values, as JSON has them.
# Maps `Source.read` over tasks, in order, this many ahead. It uses threads or worker processes.
ReadAll = Callable[[Iterable[Any], int], Iterator[Any]]

BATCHES_AHEAD = 8


class Ragged(NamedTuple):
    """Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


class Spec(NamedTuple):
    """Describes one array of a batch."""

    shape: tuple[int | None, ...]
    dtype: str  # "object" for text.

    @classmethod
    def of(cls, samples: NDArray) -> "Spec":
        return cls((None, *samples.shape[1:]), samples.dtype.name)

    def __repr__(self) -> str:
        return f"{'text' if self.dtype == 'object' else self.dtype}{list(self.shape[1:]) or ''}"


class Source(ABC):
    """A snapshot of some data. Its batches depend on nothing but the epoch and the step."""

    serving: Serving
    steps: int
    spec: Batch  # With a `Spec` for each array.
    options: Record  # The source's own that decide which samples form a batch.
    snapshot: Record  # Tells this data from any other.
    read: Callable[[Any], Any]  # The slow part. It can be pickled, and tasks can be too.
    reads_whole_batches = True
    follows = False  # Whether each epoch takes the `newest` snapshot.

    @abstractmethod
    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]: ...

    def newest(self) -> "Source":
        return self

    def as_recorded(self, snapshot: Record) -> "Source":
        """That snapshot, if the source can go back to it."""
        return self
