"""A whole step with shared negatives on a CPU: divides each half among threads, and publishes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import edges_of, release, row_slices
from .._io.compiling import aligned_empty, compiled
from .._io.files import array_on_disk
from .dealing import COHORT, Panels, SharedBlock
from .paging import Pager, Reads
from .panels import TEAM, TEAMS, Scratch, descend_shared, round_row
from .simd import padded, padded_width
from .step import Arrays, Block, Threads, Totals, Update, Workers

_ALWAYS_FRESH = 1024  # Rows. Each doubling of the id after them doubles the period.
_LONGEST_PERIOD = 16  # In steps.
# Nor is a period longer than this share of the steps so far. At first, all vectors change quickly.
_LONGEST_SHARE = 1 / 4
_BUNDLE = 64  # Rows that are published together, so that most pages of a file stay untouched.
_TASKS_PER_THREAD = 4  # At least, so that none waits long for the last.
_TASKS_BETWEEN_RELEASES = 256


class Snapshot:
    """The bfloat16 copies of both tables, from which the kernel reads its contexts.

    They halve the bytes of a positive, which may lie anywhere in memory. A rare word's row changes
    little and is seldom read, so it is *published* to the copy less often than a frequent word's.
    """

    def __init__(self, tables: Sequence[NDArray], folder: str | None) -> None:
        shape = tables[0].shape
        self.tables = [
            array_on_disk(folder, shape, np.uint16) if folder else aligned_empty(shape, np.uint16)
            for _ in tables
        ]
        firsts = np.arange(0, shape[0], _BUNDLE)
        doublings = np.ceil(np.log2(firsts // _ALWAYS_FRESH + 1)).astype(np.int64)
        self._periods = np.minimum(2**doublings, _LONGEST_PERIOD)
        for table, copy in zip(tables, self.tables, strict=True):
            for rows in row_slices(copy):
                round_rows(table[rows], copy[rows])
                release(table)

    def are_due(self, step: int) -> NDArray[np.bool_]:
        """Returns whether each row is published in this step. Bundles of one period take turns."""
        longest = 2 ** int(np.log2(1 + step * _LONGEST_SHARE))
        turns = np.arange(len(self._periods)) + step
        is_due = turns % np.minimum(self._periods, longest) == 0
        return is_due.repeat(_BUNDLE)[: len(self.tables[0])]

    def copy_back(self, tables: Sequence[NDArray], kept: slice) -> None:
        """Replaces all but the `kept` rows of the tables by their published values."""
        for table, copy in zip(tables, self.tables, strict=True):
            for others in (slice(kept.start), slice(kept.stop, None)):
                bits, halves = table[others].view(np.uint32), copy[others]
                for rows in row_slices(bits):
                    bits[rows] = halves[rows].astype(np.uint32) << 16


@compiled
def round_rows(table: NDArray, copy: NDArray) -> None:
    for row in range(len(table)):
        round_row(table, row, copy, row, table.shape[1])


class _Tasks(NamedTuple):
    table: NDArray[np.intp]  # As `descend_shared` takes them.
    columns: NDArray[np.intp]  # (N, 2) The range of positives that each reads.
    cohorts: NDArray[np.intp]


class SharedKernel:
    """Runs the steps of one `fit` whose negatives are shared, reading contexts from a snapshot."""

    def __init__(self, update: Update, vector_size: int, threads: Threads, panels: Panels) -> None:
        self._update, self._width, self._threads = update, vector_size, threads
        self._panels, self._tasks = panels, divide_into_tasks(panels, threads.count)
        self._pager = Pager(threads.pool)
        width = padded_width(vector_size)
        self._scratches = [Scratch.for_width(width, False) for _ in range(threads.count)]

    def train(
        self,
        weights: Arrays,
        snapshot: Snapshot,
        block: SharedBlock,
        rate: float,
        step: int,
        workers: Workers,
    ) -> Totals:
        """Updates the words and then the contexts. Returns the totals of the words' half."""
        words, contexts, ratio, damping = weights
        self._is_paging = self._pager.is_needed(words, contexts, *snapshot.tables)
        rates = (rate / (1 + damping)).astype(np.float32)
        is_due = snapshot.are_due(step)
        due = np.flatnonzero(is_due)
        is_first = np.ones(len(self._tasks.cohorts), bool)
        if not workers.is_alone:
            workers.stale_tables = [table[:, : self._width] for table in (words, contexts)]
            # The cohorts with due rows go first, so that those travel while the rest is computed.
            if not self._is_paging:  # Paging needs the tasks in their order.
                is_first = np.isin(self._tasks.cohorts, due // COHORT, kind="table")

        totals = np.zeros((-(-len(words) // TEAM), 2))
        halves = (
            (block, words, rates * self._update.word_rates, np.ones_like(ratio), totals),
            (block._replace(positives=block.reverse), contexts, rates, ratio, totals[:0]),
        )
        for index, (pairs, moving, own_rates, noise_ratio, sums) in enumerate(halves):
            frozen, published = snapshot.tables[1 - index], snapshot.tables[index]
            results = own_rates, sums, published, is_due
            run = partial(self._run, pairs, moving, frozen, noise_ratio, results)
            # The collectives take no type narrower than int32.
            travelling = published.view(np.int32)[:, : (self._width + 1) // 2]
            so_far = totals[:, 0].sum(), totals[:, 1].sum()  # Complete before the second half.
            of_all_workers = workers.exchange_while_training(
                travelling, due, so_far, partial(run, is_first), partial(run, ~is_first)
            )
        return of_all_workers

    def _run(
        self,
        block: SharedBlock,
        moving: NDArray,
        frozen: NDArray,
        ratio: NDArray,
        results: tuple[NDArray, ...],
        chosen: NDArray[np.bool_],
    ) -> None:
        """Runs a half's `chosen` tasks. `results` are `descend_shared`'s `rates` to `is_due`."""
        if not chosen.any():
            return
        target_weight = np.float32(self._update.negative_weight * block.rows_per_negative) * ratio
        tasks, targets, members = self._tasks, self._panels.targets, self._panels.members
        reads = Reads(block.positives, tasks.columns), Reads(block.negatives, tasks.table[:, :2])
        for batch in self._pager.batches(frozen, reads):
            positives, negatives = batch.contexts
            given = moving, moving, batch.frozen, self._width, targets, positives, members
            more = negatives, target_weight, 1 / ratio[batch.ids], *results
            own = tasks.table[batch.tasks][chosen[batch.tasks]]
            parts = 1 + len(own) // _TASKS_BETWEEN_RELEASES if self._is_paging else 1
            for some in np.array_split(own, parts):
                call = partial(descend_shared, *given, *more, some, np.zeros(1, np.intp))
                self._threads.run([partial(call, each) for each in self._scratches[: len(some)]])
                if self._is_paging:
                    for each in (moving, *results):
                        release(each)


def divide_into_tasks(panels: Panels, threads: int) -> _Tasks:
    """Makes a task of each cohort. A large cohort is split into several tasks."""
    cohorts, first_panels = np.unique(panels.cohorts, return_index=True)
    panel_edges = np.append(first_panels, len(panels.cohorts))
    columns = np.append(np.searchsorted(panels.targets, cohorts * COHORT), len(panels.targets))
    share = np.diff(columns) / len(panels.targets)
    pieces = np.minimum(np.ceil(share * _TASKS_PER_THREAD * threads), TEAMS).astype(int)
    cohort = np.repeat(np.arange(len(cohorts)), pieces)
    first_team = np.arange(len(cohort)) - edges_of(pieces)[cohort]
    bounds = np.column_stack([cohort, cohort + 1])
    table = np.column_stack([panel_edges[bounds], first_team, pieces[cohort]]).astype(np.intp)
    return _Tasks(table, columns[bounds], cohorts[cohort])


def compile_kernel() -> None:
    """Compiles the kernel ahead of `fit`, or loads it from Numba's cache, by a step on one word."""
    zeros = np.zeros((1, 1), np.int32)
    panels = Panels(zeros[0])
    block = panels.deal(Block(zeros[0], zeros, zeros))
    assert block is not None
    words, contexts = (padded(np.zeros((1, 1), np.float32)) for _ in range(2))
    weights = Arrays(words, contexts, np.ones(1, np.float32), np.zeros(1))
    kernel = SharedKernel(Update(negative_weight=1.0, symmetric=True), 1, Threads(1), panels)
    kernel.train(weights, Snapshot([words, contexts], None), block, 0.0, 0, Workers())
