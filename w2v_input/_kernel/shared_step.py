"""A whole step with shared negatives on a CPU: divides each half among threads, and publishes."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._matrices.panels import COHORT, SharedBlock, cohorts_of_panels
from .._util.arrays import edges_of, release
from .checks import check_shared
from .paging import Pager, Reads, turns
from .panels import TEAM, TEAMS, Scratch, descend_shared
from .snapshot import Snapshot
from .step import Threads
from .tables import Arrays
from .update import Update
from .workers import SingleWorker, Totals

_TASKS_PER_THREAD = 4  # At least, so that none waits long for the last.
_TASKS_BETWEEN_RELEASES = 256


class _Tasks(NamedTuple):
    table: NDArray[np.intp]  # As `descend_shared` takes them.
    columns: NDArray[np.intp]  # (N, 2) The range of positives that each reads.
    cohorts: NDArray[np.intp]


class SharedKernel:
    """Runs steps on `SharedBlock`s, whose contexts are words, and reads those from a snapshot."""

    def __init__(self, update: Update, vector_size: int, threads: Threads) -> None:
        self._update, self._width, self._threads = update, vector_size, threads
        self._pager = Pager()

    def train(
        self,
        weights: Arrays,
        snapshot: Snapshot,
        block: SharedBlock,
        rate: float,
        workers: SingleWorker,
    ) -> Totals:
        """Updates the words and then the contexts. Returns the totals of the words' half."""
        words, contexts, ratio, inertia = weights
        check_shared(block, len(words))
        is_paging = self._pager.decide(words, contexts, *snapshot.tables) is not None
        rates = (rate / (1 + inertia)).astype(np.float32)
        tasks, due = _divide(block, self._threads.count), snapshot.due_rows()
        start, stop, _ = workers.words.indices(len(words))
        own_due = due[slice(*due.searchsorted([start, stop]))]
        # The cohorts with due rows go first, so that those travel while the rest is computed.
        is_first = np.isin(tasks.cohorts, own_due // COHORT, kind="table")
        is_alone = workers.total_columns is None
        is_first |= is_alone or is_paging  # Paging needs the tasks in their order.

        workers.mark_stale([table[:, : self._width] for table in (words, contexts)])
        totals = np.zeros((-(-len(words) // TEAM), 2))
        halves = (
            (block, words, rates * self._update.word_rates, np.ones_like(ratio), totals),
            (block.for_context_half(), contexts, rates, ratio, totals[:0]),
        )
        for index, (pairs, moving, own_rates, noise_ratio, sums) in enumerate(halves):
            frozen = snapshot.tables[1 - index]
            run = partial(self._run, pairs, tasks, own_rates, moving, frozen, noise_ratio, sums)
            # The collectives take no type narrower than int32.
            published = snapshot.tables[index].view(np.int32)[:, : (self._width + 1) // 2]
            exchange = workers.begin_exchange(published, due)
            try:
                run(is_first)
                snapshot.publish(index, moving, own_due)
            finally:  # Or after Ctrl-C on all workers, their threads would wait for each other.
                exchange.send((totals[:, 0].sum(), totals[:, 1].sum()))  # Complete by now.
            run(~is_first)
            everyones = exchange.wait()
        snapshot.steps_done += 1
        return everyones

    def _run(
        self,
        block: SharedBlock,
        tasks: _Tasks,
        rates: NDArray,
        moving: NDArray,
        frozen: NDArray,
        ratio: NDArray,
        totals: NDArray,
        chosen: NDArray[np.bool_],
    ) -> None:
        """Runs the `chosen` tasks of a half."""
        if not chosen.any():
            return
        target_weight = np.float32(self._update.negative_weight * block.rows_per_negative) * ratio
        size, stride = self._pager.size, moving.shape[1]

        def work(*arguments: object) -> None:
            descend_shared(*arguments, Scratch.for_width(stride))

        reads = Reads(block.positives, tasks.columns), Reads(block.negatives, tasks.table[:, :2])
        for turn in turns(frozen, reads, size, self._threads.pool):
            positives, negatives = turn.contexts
            given = moving, turn.frozen, self._width, block.targets, positives, block.members
            more = negatives, target_weight, 1 / ratio[turn.ids], rates, totals
            own = tasks.table[turn.tasks][chosen[turn.tasks]]
            for some in np.array_split(own, 1 + len(own) // _TASKS_BETWEEN_RELEASES if size else 1):
                call = partial(work, *given, *more, some, np.zeros(1, np.intp))
                self._threads.run([call] * min(self._threads.count, len(some)))
                if size:
                    release(moving)


def _divide(block: SharedBlock, threads: int) -> _Tasks:
    """Makes a task of each cohort. A large cohort is split into several tasks."""
    cohort_of_panel = cohorts_of_panels(block.targets, block.members)
    cohorts, first_panels = np.unique(cohort_of_panel, return_index=True)
    panels = np.append(first_panels, len(cohort_of_panel))
    columns = np.append(np.searchsorted(block.targets, cohorts * COHORT), len(block.targets))
    share = np.diff(columns) / len(block.targets)
    pieces = np.minimum(np.ceil(share * _TASKS_PER_THREAD * threads), TEAMS).astype(int)
    cohort = np.repeat(np.arange(len(cohorts)), pieces)
    first_team = np.arange(len(cohort)) - edges_of(pieces)[cohort]
    bounds = np.column_stack([cohort, cohort + 1])
    table = np.column_stack([panels[bounds], first_team, pieces[cohort]]).astype(np.intp)
    return _Tasks(table, columns[bounds], cohorts[cohort])
