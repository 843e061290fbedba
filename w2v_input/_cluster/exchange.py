"""Divides the words among the workers, and sends each one's rows to the others in the background.

`strategy.gather` pads all shares to the largest, copies them several times, and cannot begin until
every share is ready. So this uses the broadcasts beneath it, with a thread for each owner.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import edges_of, release
from .._io.errors import InputError
from .._kernel.step import Block, Totals, Work, Workers
from .cluster import Place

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


class Exchange:
    """Fills in the rows of a 2-D array that other workers own: all, or those of the sorted `rows`.

    Worker w owns the rows `edges[w] : edges[w + 1]`. All workers must run the same exchanges in the
    same order.
    """

    def __init__(
        self, place: Place, array: NDArray, edges: Sequence[int], rows: NDArray | None = None
    ) -> None:
        self._place, self._array, self._notes = place, array, np.zeros((place.size, 2))
        self._note_cells = self._notes.view(array.dtype)
        self._group = {"group_size": place.size, "group_key": _GROUP_KEY}
        rows = np.arange(len(array)) if rows is None else rows
        shares = np.split(rows, np.searchsorted(rows, edges[1:-1]))
        self._messages = [list(self._cut(owner, share)) for owner, share in enumerate(shares)]

    def run(
        self, note: Totals = (0, 0), first: Work = lambda: None, rest: Work = lambda: None
    ) -> Totals:
        """Sends this worker's rows once `first` has written them, and calls `rest` meanwhile.

        A broadcast takes milliseconds however small it is, so each also carries a `note` of two
        numbers. The sums of all workers' notes are returned.
        """
        (rank, size), threads = self._place, _threads(self._place)
        self._notes[rank] = note
        running = [threads.submit(self._receive, owner) for owner in range(size) if owner != rank]
        try:
            first()
        finally:  # Otherwise, after Ctrl-C on all workers, their threads would wait for each other.
            running.append(threads.submit(self._send, rank))
        rest()
        with noticing_lost_workers():
            for each in running:
                each.result()
        return tuple(self._notes.sum(axis=0).tolist())

    def _cut(self, owner: int, rows: NDArray) -> Iterator[tuple[NDArray, int, int]]:
        """Yields each message's rows, its number of cells, and its key. There is at least one."""
        width, dtype = self._array.shape[1], self._array.dtype
        height = max(1, _MESSAGE_BYTES // (width * dtype.itemsize))
        for some in np.split(rows, range(height, len(rows), height)):
            size = self._note_cells.shape[1] + width * len(some)
            yield some, size, _instance_key(owner, size, dtype)

    def _send(self, owner: int) -> None:
        for rows, _, key in self._messages[owner]:
            cells = np.concatenate([self._note_cells[owner], self._array[rows].ravel()])
            with tf.device("CPU:0"):
                tf.raw_ops.CollectiveBcastSendV2(
                    input=tf.constant(cells), instance_key=key, **self._group
                )
            release(self._array)

    def _receive(self, owner: int) -> None:
        note, dtype = self._note_cells[owner], tf.as_dtype(self._array.dtype)
        for rows, size, key in self._messages[owner]:
            with tf.device("CPU:0"):
                message = tf.raw_ops.CollectiveBcastRecvV2(
                    T=dtype, shape=[size], instance_key=key, **self._group
                )
            cells = np.asarray(memoryview(message))
            note[:] = cells[: len(note)]
            self._array[rows] = cells[len(note) :].reshape(-1, self._array.shape[1])
            release(self._array)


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
def _instance_key(owner: int, size: int, dtype: np.dtype) -> int:
    """TensorFlow ties a broadcast's key to one owner, shape and type."""
    return next(_instance_keys)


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

    def barrier(self, flag: bool) -> bool:
        while (flags := self._meet(flag=flag)) is None:
            pass  # A worker that asked for the tables has yet to reach the barrier.
        return flags > 0

    def refresh_stale_rows(self) -> None:
        if self.stale_tables:
            self._meet(needs_tables=True)

    def _meet(self, needs_tables: bool = False, flag: bool = False) -> float | None:
        """Returns the sum of the flags, or None if the meeting served to refresh the tables."""
        needing, flags = self.exchange_words(np.empty((0, 1)), (needs_tables, flag))
        if not needing:
            return flags
        for table in self.stale_tables:
            self.exchange_words(table)
        self.stale_tables = ()
        return None

    def exchange_words(self, table: NDArray, totals: Totals = (0, 0)) -> Totals:
        return Exchange(self._place, table, self._word_edges).run(totals)

    def exchange_while_training(
        self, table: NDArray, rows: NDArray, totals: Totals, first: Work, rest: Work
    ) -> Totals:
        return Exchange(self._place, table, self._word_edges, rows).run(totals, first, rest)

    def all_pairs(self, own: Block) -> Block:
        # A context's pairs lie in any column, and sending them is cheaper than its gradient.
        columns = np.empty((self._column_edges[-1], 1 + len(own.contexts)), np.int32)
        columns[self.columns, 0], columns[self.columns, 1:] = own.targets, own.contexts.T
        Exchange(self._place, columns, self._column_edges).run()
        return Block(columns[:, 0], columns[:, 1:].T, own.labels[:, :1])

    def update_contexts(
        self, table: NDArray, by_context: Block, update: Callable[[Block], object]
    ) -> None:
        if not self._context_edges:  # The first step settles them. They do not change the result.
            costs = np.bincount(by_context.targets, minlength=len(table))
            self._context_edges = even_edges(costs + 1, self._place.size)
        ids = self._context_edges[self._place.rank : self._place.rank + 2]
        update(by_context.columns(slice(*np.searchsorted(by_context.targets, ids))))
        Exchange(self._place, table, self._context_edges).run()
