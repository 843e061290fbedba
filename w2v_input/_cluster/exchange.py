"""Divides the words among the workers, and sends each one's rows to the others in the background.

`strategy.gather` pads all shares to the largest, copies them several times, and cannot begin until
every share is ready. So this uses the broadcasts beneath it, with a thread for each owner.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import edges_of, release
from .._io.errors import InputError
from .._kernel.step import Block, Totals, Workers
from .cluster import Place, Shared

_GROUP_KEY = int.from_bytes(b"w2v", "big")  # Far above the keys that the strategy itself uses.
_MESSAGE_BYTES = 4 << 20
_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)

_instance_keys = itertools.count(1)


class _Message(NamedTuple):
    rows: NDArray[np.intp]
    shape: tf.Tensor
    key: tf.Tensor


class Broadcasts:
    """Begins to receive those of the sorted `rows` that other workers own.

    All workers must make the same exchanges in the same order, and `send` and `wait` in each.
    A broadcast takes milliseconds however small it is, so each also carries a note of two numbers.
    """

    def __init__(self, place: Place, shared: Shared, rows: NDArray[np.intp]) -> None:
        self._place, self._array, self._notes = place, shared.array, np.zeros((place.size, 2))
        self._note_cells = self._notes.view(shared.array.dtype)
        shares = np.split(rows, np.searchsorted(rows, shared.edges[1:-1]))
        self._messages = [self._cut(owner, share) for owner, share in enumerate(shares)]
        others = (owner for owner in range(place.size) if owner != place.rank)
        self._running = [_threads(place).submit(self._receive, owner) for owner in others]

    def send(self, note: Totals = (0, 0)) -> None:
        """Begins to send this worker's rows, which must not change before `wait` returns."""
        self._notes[self._place.rank] = note
        self._running.append(_threads(self._place).submit(self._send, self._place.rank))

    def wait(self) -> Totals:
        """Returns the sums of all workers' notes, once their rows are in place."""
        with noticing_lost_workers():
            for each in self._running:
                each.result()
        first, second = self._notes.sum(axis=0).tolist()
        return first, second

    def _cut(self, owner: int, rows: NDArray[np.intp]) -> list[_Message]:
        width, dtype, note = self._array.shape[1], self._array.dtype, self._note_cells.shape[1]
        height = max(1, _MESSAGE_BYTES // (width * dtype.itemsize))
        pieces = (rows[start : start + height] for start in range(0, max(1, len(rows)), height))
        return [
            _Message(each, *_shape_and_key(owner, note + width * len(each), dtype))
            for each in pieces
        ]

    def _send(self, owner: int) -> None:
        for rows, _, key in self._messages[owner]:
            cells = np.concatenate([self._note_cells[owner], self._array[rows].ravel()])
            with tf.device("CPU:0"):
                tf.raw_ops.CollectiveBcastSendV2(
                    input=tf.constant(cells), instance_key=key, **_group(self._place)
                )
            release(self._array)

    def _receive(self, owner: int) -> None:
        note, dtype = self._note_cells[owner], tf.as_dtype(self._array.dtype)
        for rows, shape, key in self._messages[owner]:
            with tf.device("CPU:0"):
                message = tf.raw_ops.CollectiveBcastRecvV2(
                    T=dtype, shape=shape, instance_key=key, **_group(self._place)
                )
            cells = np.asarray(memoryview(message))
            note[:] = cells[: len(note)]
            self._array[rows] = cells[len(note) :].reshape(-1, self._array.shape[1])
            release(self._array)


def exchange(place: Place, shared: Shared, note: Totals = (0, 0)) -> Totals:
    """Fills in all rows that other workers own, and returns the sums of the notes."""
    (running := Broadcasts(place, shared, np.arange(len(shared.array)))).send(note)
    return running.wait()


@contextmanager
def noticing_lost_workers() -> Iterator[None]:
    """Turns TensorFlow's many errors for a lost worker into one that says what to do."""
    try:
        yield
    except _LOST as error:
        raise ConnectionError(
            f"contact with another worker is lost ({type(error).__name__}); start all of them "
            "again, to resume from the last checkpoint"
        ) from error


@cache
def _threads(place: Place) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(place.size, "w2v_input exchange")


@cache
def _group(place: Place) -> dict[str, tf.Tensor]:
    return {"group_size": _constant(place.size), "group_key": _constant(_GROUP_KEY)}


@cache
def _shape_and_key(owner: int, cells: int, dtype: np.dtype) -> tuple[tf.Tensor, tf.Tensor]:
    """TensorFlow ties a broadcast's key to one owner, shape and type."""
    return _constant([cells]), _constant(next(_instance_keys))


def _constant(value: object) -> tf.Tensor:
    with tf.device("CPU:0"):
        return tf.constant(value)


def even_edges(costs: NDArray[np.int64], workers: int) -> tuple[int, ...]:
    """Returns the edges that cut ids into ranges of nearly equal cost, none of them empty."""
    if len(costs) < workers:
        raise InputError(f"{workers} workers cannot share {len(costs)} ids; use fewer workers")
    spent = edges_of(costs)
    edges = np.searchsorted(spent, np.linspace(0, spent[-1], workers + 1))
    ranks = np.arange(workers + 1)
    spare = np.maximum.accumulate(np.clip(edges - ranks, 0, len(costs) - workers))
    return (*(spare + ranks)[:-1].tolist(), len(costs))


class ClusterWorkers(Workers):
    """One worker's part in the steps of a `fit`: a range of words, with their columns.

    With a snapshot, the other workers' rows of the tables themselves fall behind. Any worker may
    come to need them, in a callback that the others do not have. It then asks at a *meeting*: a
    small exchange that all the others reach before they move a row again.
    """

    is_alone = False

    def __init__(self, place: Place, targets: NDArray[np.int32]) -> None:
        self._place, columns = place, np.bincount(targets)
        self._word_edges = even_edges(columns, place.size)
        self._column_edges = tuple(edges_of(columns)[list(self._word_edges)].tolist())
        self._context_edges: tuple[int, ...] = ()
        self.words = slice(*self._word_edges[place.rank : place.rank + 2])
        self.columns = slice(*self._column_edges[place.rank : place.rank + 2])

    def begin_exchange(self, table: NDArray, rows: NDArray[np.intp]) -> Broadcasts:
        return Broadcasts(self._place, Shared(table, self._word_edges), rows)

    def barrier(self, flag: bool) -> bool:
        while (flags := self._meet(False, flag)) is None:
            pass
        return flags > 0

    def mark_stale(self, tables: Sequence[NDArray]) -> None:
        self.stale_tables = tables

    def refresh_stale_rows(self) -> None:
        if self.stale_tables:
            self._meet(True, False)

    def _meet(self, needs_tables: bool, flag: bool) -> float | None:
        """Returns the sum of the flags, or None if the meeting served to refresh the tables."""
        needing, flags = self.exchange_words(np.empty((0, 1)), (needs_tables, flag))
        if not needing:
            return flags
        for table in self.stale_tables:
            self.exchange_words(table)
        self.stale_tables = ()
        return None

    def exchange_words(self, table: NDArray, totals: Totals = (0, 0)) -> Totals:
        return exchange(self._place, Shared(table, self._word_edges), totals)

    def all_pairs(self, own: Block) -> Block:
        # A context's pairs lie in any column, and sending them is cheaper than its gradient.
        columns = np.empty((self._column_edges[-1], 1 + len(own.contexts)), np.int32)
        columns[self.columns, 0], columns[self.columns, 1:] = own.targets, own.contexts.T
        exchange(self._place, Shared(columns, self._column_edges))
        return Block(columns[:, 0], columns[:, 1:].T, own.labels[:, :1])

    def own_contexts(self, by_context: Block, context_size: int) -> Block:
        if not self._context_edges:  # By the first step. They do not change the result.
            costs = np.bincount(by_context.targets, minlength=context_size)
            self._context_edges = even_edges(costs + 1, self._place.size)
        ids = self._context_edges[self._place.rank : self._place.rank + 2]
        return by_context.columns(slice(*np.searchsorted(by_context.targets, ids)))

    def exchange_contexts(self, table: NDArray) -> None:
        exchange(self._place, Shared(table, self._context_edges))
