"""The interface that the three sources share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .shares import Serving

Batch = Any  # An array, a `Ragged`, or tuples and dicts of those.
Record = dict[str, Any]  # Holds only JSON values.
# Maps `Source.read` over tasks, in order and `int` tasks ahead, in threads or DataLoader workers.
ReadAll = Callable[[Iterable[Any], int], Iterator[Any]]

BATCHES_AHEAD = 8


class Ragged(NamedTuple):
    """Variable-length sequences. Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


class Spec(NamedTuple):
    """The shape and dtype of one array of a batch."""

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
    spec: Batch  # A batch with a `Spec` in place of each array.
    options: Record  # This source's options that decide which samples form a batch.
    snapshot: Record  # Identifies the data, so that resuming on other data is refused.
    read: Callable[[Any], Any]  # Reads one task: the slow part. Both can be pickled.
    reads_whole_batches = True
    follows = False  # Whether each epoch takes the `newest` snapshot.

    @abstractmethod
    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]: ...

    def newest(self) -> "Source":
        return self

    def as_recorded(self, snapshot: Record) -> "Source":
        """Returns this source at a saved snapshot, or unchanged if it keeps no old versions."""
        return self
