"""The CPU kernel for shared negatives, and how a step's negatives are dealt out for it.

In a staged corpus's negative row, neighbouring words have the same *draws*. A *panel* is 16 of a
step's draws. It serves the i-th column of each word in a cohort, together with two positives of
each such column. A step of more than two positive rows has several *rounds* of panels.

The update is that of `pairs.py`. A *team* of six words take their groups of pairs at once, so that
both the scores and the moves are matrix products:

    scores (6, 16) = vectors (6, D) @ transposed (D, 16)
    vectors (6, D) += moves (6, 16) @ panel (16, D)

A 6 x 16 block of sums fills most of the registers of AVX2 and of NEON, and a load serves 6 words.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from .._io.compiling import aligned_empty, compiled, fetch_and_increment, helper
from .._staging.plan import Layout, cohort_size_for
from .simd import (
    LANES,
    ONE_LINE,
    decay,
    line_totals,
    load_lines,
    prefetch_lines,
    sigmoid,
    softplus,
    splats,
    store_lines,
    total,
)
from .step import Block

NEGATIVES, POSITIVES = 16, 2  # For a column, in each round.
COHORT = 132  # The words that share a panel. The kernel takes them six at a time.
ABSENT = -1
_DEVIATIONS_OF_NOISE = 10  # How far chance may take the test in `_depend_on_cohort`.
TEAM = 6  # The words that move at once.
TEAMS = COHORT // TEAM
_EACH = tuple(range(TEAM))
_EACH_LINE = tuple(range(0, TEAM * LANES, LANES))


class SharedBlock(NamedTuple):
    """A step whose negatives are dealt out to panels."""

    panels: "Panels"
    positives: Any  # (P, C)
    reverse: Any  # (P, C) The positives of the contexts' half. They differ only for histories.
    negatives: Any  # (rounds * NEGATIVES, K)
    rows_per_negative: Any  # How many of the step's negative rows each of these stands for.


class Panels:
    """The K panels that serve a staged matrix, or a worker's `own` columns of it.

    Attributes:
        targets: (C,) The word of each own column.
        members: (K, COHORT) The own columns that a panel serves, at `word % COHORT`, or ABSENT.
        cohorts: (K,) The cohort of each panel.
    """

    def __init__(self, all_targets: NDArray, own: slice = slice(None)) -> None:
        columns = np.bincount(all_targets.astype(np.intp))
        self.targets, self._own = all_targets[own].astype(np.int32), own
        own_panels = Layout(columns, COHORT).draw_of_column()[own]
        self._numbers, panel_of_column = np.unique(own_panels, return_inverse=True)
        self.members = np.full((len(self._numbers), COHORT), ABSENT, np.int32)
        self.members[panel_of_column, self.targets % COHORT] = np.arange(len(self.targets))
        self.cohorts = self.targets[self.members.max(axis=1)] // COHORT

        # The shards have cohorts of their own, which are smaller.
        stored = Layout(columns, cohort_size_for(len(columns)))
        self._draw_of_column = stored.draw_of_column().astype(np.uint32)
        self._draw_edges = stored.cohort_edges
        self._column_of_draw = np.empty(stored.cohort_edges[-1], np.intp)
        self._column_of_draw[self._draw_of_column] = np.arange(len(all_targets))

    def deal(self, rows: Block) -> SharedBlock | None:
        """Returns rows as a `SharedBlock`, or None unless their negatives are shared noise."""
        is_positive = rows.labels[:, 0] == 1
        draws = rows.contexts.take(self._column_of_draw, axis=1)[~is_positive].astype(np.int32)
        for own, index in zip(draws, np.flatnonzero(~is_positive), strict=True):
            cells = np.ascontiguousarray(rows.contexts[index], np.int32).view()
            cells.flags.writeable = False  # As a tensor's are. To Numba, that is another type.
            if _count_differences(cells, own, self._draw_of_column):
                return None
        if _depend_on_cohort(draws, self._draw_edges):
            return None
        # The draws are independent, so any may go anywhere. They go to the panels in turn, so a
        # word meets one twice only if it has met them all, and workers deal as one process does.
        height = NEGATIVES * max(1, math.ceil(is_positive.sum() / POSITIVES))
        pool = draws.ravel() if draws.size else np.zeros(1, np.int32)
        places = height * self._numbers.astype(np.intp) + np.arange(height)[:, np.newaxis]
        positives = reverse = self._own_part(rows.contexts, is_positive)
        if rows.reverse is not None:
            reverse = self._own_part(rows.reverse, is_positive)
        negatives = pool[places % len(pool)]
        return SharedBlock(self, positives, reverse, negatives, np.float32(len(draws) / height))

    def _own_part(self, cells: NDArray, is_wanted: NDArray) -> NDArray[np.int32]:
        return np.ascontiguousarray(cells[is_wanted, self._own], np.int32)


def _depend_on_cohort(draws: NDArray, edges: NDArray) -> bool:
    """Whether cohorts have negatives of their own, as after a `map` that picks them by category.

    It is an analysis of variance of the ids. For noise, the two variances below are about equal.
    """
    cohorts, counts = len(edges) - 1, len(draws) * np.diff(edges)
    if not 1 < cohorts < draws.size:
        return False
    centred = draws - draws.mean()
    between = (np.add.reduceat(centred.sum(axis=0), edges[:-1]) ** 2 / counts).sum()
    within = np.square(centred).sum() - between
    deviation = math.sqrt(2 / (cohorts - 1) + 2 / (draws.size - cohorts))
    limit = (1 + _DEVIATIONS_OF_NOISE * deviation) * within / (draws.size - cohorts)
    return bool(between / (cohorts - 1) > limit)


@compiled
def _count_differences(row: NDArray, draws: NDArray, draw_of_column: NDArray) -> int:
    count = 0
    for column in range(len(row)):
        count += row[column] != draws[draw_of_column[column]]
    return count


class Scratch(NamedTuple):
    """A thread's working memory. It holds one cohort and one panel, and stays in the cache."""

    vectors: NDArray  # (COHORT, W)
    rates: NDArray  # (COHORT,)
    weights: NDArray  # (COHORT,) As `target_weight`, but 0 if the panel does not serve the word.
    panel: NDArray  # (NEGATIVES, W)
    transposed: NDArray  # (W, NEGATIVES)
    noise: NDArray  # (NEGATIVES,) Their `context_weight`.
    # (TEAMS, LANES) Where a team's first positives begin in `frozen`, and then its second ones.
    starts: NDArray
    is_there: NDArray  # Like `starts`: 1 for a positive, 0 for a gap.
    # (TEAM + 1, LANES) A team's scores, then its errors, then its moves. Each word's negatives have
    # a line, and the last is for all their positives.
    moves: NDArray

    @classmethod
    def for_width(cls, width: int) -> "Scratch":
        def zeros(*shape: int, dtype: Any = float32) -> NDArray:
            (array := aligned_empty(shape, dtype)).fill(0)
            return array

        cohort = zeros(COHORT, width), zeros(COHORT), zeros(COHORT)
        panel = zeros(NEGATIVES, width), zeros(width, NEGATIVES), zeros(NEGATIVES)
        positives = zeros(TEAMS, LANES, dtype=np.intp), zeros(TEAMS, LANES)
        return cls(*cohort, *panel, *positives, zeros(TEAM + 1, LANES))


@compiled
def descend_shared(
    moving: NDArray,  # (V, W) The table to update, padded.
    frozen: NDArray,  # (V, W) The other table's snapshot.
    width: int,  # The dimensions, without the padding.
    targets: NDArray,  # These four are those of a `SharedBlock` and its `Panels`.
    positives: NDArray,
    members: NDArray,
    negatives: NDArray,
    target_weight: NDArray,  # (V,) A negative pair weighs `target_weight * context_weight`.
    context_weight: NDArray,  # (V,)
    rates: NDArray,  # (V,)
    totals: NDArray,  # (V / TEAM, 2) Gains each team's loss and weight. Empty, to skip those.
    tasks: NDArray,  # (N, 4) A range of panels, all of one cohort; a first team, and a stride.
    tasks_taken: NDArray,  # (1,) Shared by all threads.
    own: Scratch,
) -> None:
    """Takes tasks until none is left, and updates their words."""
    while True:
        task = fetch_and_increment(tasks_taken)
        if task >= len(tasks):
            return
        first_panel, last_panel = tasks[task, 0], tasks[task, 1]
        teams, first_word = range(tasks[task, 2], TEAMS, tasks[task, 3]), 0
        for team in teams:  # A cohort's first panel serves all of its words.
            for slot in range(team * TEAM, (team + 1) * TEAM):
                if members[first_panel, slot] != ABSENT:
                    word = targets[members[first_panel, slot]]
                    first_word, own.rates[slot] = word - slot, rates[word]
                    _copy_row(moving, word, own.vectors, slot)

        for panel in range(first_panel, last_panel):
            for round in range(len(negatives) // NEGATIVES):
                _pack_panel(own, frozen, width, negatives, round, panel, context_weight)
                for team in teams:
                    _load_team_pairs(
                        own, team, members, panel, positives, round, target_weight, first_word
                    )
                for team in teams:
                    if max(_six(members, panel, team * TEAM)) == ABSENT:
                        continue
                    ahead = min(team + tasks[task, 3], TEAMS - 1)
                    loss, weight = _move_team(own, frozen, width, team, ahead, len(totals) > 0)
                    if len(totals):
                        totals[first_word // TEAM + team, 0] += loss
                        totals[first_word // TEAM + team, 1] += weight

        for team in teams:
            for slot in range(team * TEAM, (team + 1) * TEAM):
                if members[first_panel, slot] != ABSENT:
                    _copy_row(own.vectors, slot, moving, first_word + slot)


@helper
def _pack_panel(
    own: Scratch,
    frozen: NDArray,
    width: int,
    negatives: NDArray,
    round: int,
    panel: int,
    context_weight: NDArray,
) -> None:
    rows, transposed = own.panel, own.transposed
    for i in range(NEGATIVES):
        context = negatives[round * NEGATIVES + i, panel]
        own.noise[i] = context_weight[context]
        _copy_row(frozen, context, rows, i)
    for d in range(width):
        for i in range(NEGATIVES):
            transposed[d, i] = rows[i, d]


@helper
def _load_team_pairs(
    own: Scratch,
    team: int,
    members: NDArray,
    panel: int,
    positives: NDArray,
    round: int,
    target_weight: NDArray,
    first_word: int,
) -> None:
    """Notes the weights and the positives of a team's words for this panel."""
    at = uint64(team)
    for i in range(TEAM):
        slot = uint64(team * TEAM + i)
        column = members[uint64(panel), slot]
        own.weights[slot] = 0 if column == ABSENT else target_weight[uint64(first_word) + slot]
        for j in range(POSITIVES):
            row, lane = uint64(round * POSITIVES + j), j * TEAM + i
            is_there = column != ABSENT and row < len(positives)
            context = positives[row, uint64(column)] if is_there else 0
            own.is_there[at, lane], own.starts[at, lane] = is_there, context * own.panel.shape[1]


# Inlined by Numba. A function of its own would be optimized twice, in ways that round differently,
# and a run that compiles would get other vectors than one that loads the cache.
@numba.njit(inline="always")
def _move_team(
    own: Scratch, frozen: NDArray, width: int, team: int, ahead: int, wants_totals: bool
) -> tuple[float32, float32]:
    """Moves six words by one group each. Returns the loss and the weight of their pairs."""
    vectors, moves, pulls = own.vectors, own.moves, own.moves[TEAM]
    stride, slot = vectors.shape[1], team * TEAM
    rows = _spaced(slot * stride, stride)
    firsts, seconds = _six(own.starts, team, 0), _six(own.starts, team, TEAM)

    scores = splats(vectors, rows, 0) * load_lines(own.transposed, ONE_LINE, 0)
    for d in range(1, width):
        scores += splats(vectors, rows, d) * load_lines(own.transposed, ONE_LINE, d * LANES)
    store_lines(moves, _EACH_LINE, 0, scores)
    for lane, starts in ((0, firsts), (TEAM, seconds)):
        products = load_lines(vectors, rows, 0) * load_lines(frozen, starts, 0)
        for d in range(LANES, stride, LANES):
            products += load_lines(vectors, rows, d) * load_lines(frozen, starts, d)
        sums = line_totals(products)
        for i in range(TEAM):
            pulls[lane + i] = -sums[i]  # A positive is a negative with the opposite score.

    noise = load_lines(own.noise, ONE_LINE, 0)
    is_there = load_lines(own.is_there, ONE_LINE, team * LANES)
    loss = weight = noise * 0
    for i in range(TEAM + 1):
        weights = noise * own.weights[slot + i] if i < TEAM else is_there
        score = load_lines(moves, ONE_LINE, i * LANES)
        decayed = decay(score)
        store_lines(moves, ONE_LINE, i * LANES, weights * sigmoid(score, decayed))
        if wants_totals:
            loss += weights * softplus(score, decayed)
            weight += weights

    for i in range(TEAM):
        errors, rate = load_lines(moves, ONE_LINE, i * LANES), own.rates[slot + i]
        damped = rate / (float32(1) + rate * (total(errors) + pulls[i] + pulls[TEAM + i]))
        pulls[i] *= damped
        pulls[TEAM + i] *= damped
        store_lines(moves, ONE_LINE, i * LANES, errors * -damped)

    for d in range(0, stride, LANES):
        prefetch_lines(frozen, _six(own.starts, ahead, 0), d)
        prefetch_lines(frozen, _six(own.starts, ahead, TEAM), d)
        moved = load_lines(vectors, rows, d)
        for i in range(len(own.panel)):  # Not by the constant: unrolled, it runs out of registers.
            moved += splats(moves, _EACH_LINE, i) * load_lines(own.panel, ONE_LINE, i * stride + d)
        moved += splats(pulls, _EACH, 0) * load_lines(frozen, firsts, d)
        moved += splats(pulls, _EACH, TEAM) * load_lines(frozen, seconds, d)
        store_lines(vectors, rows, d, moved)
    return total(loss), total(weight)


@helper
def _copy_row(source: NDArray, row: int, target: NDArray, target_row: int) -> None:
    stride = source.shape[1]
    for d in range(0, stride, LANES):
        line = load_lines(source, ONE_LINE, row * stride + d)
        store_lines(target, ONE_LINE, target_row * stride + d, line)


@helper
def _spaced(at: int, step: int) -> Any:
    return at, at + step, at + 2 * step, at + 3 * step, at + 4 * step, at + 5 * step


@helper
def _six(matrix: NDArray, row: int, at: int) -> Any:
    m, r = matrix, uint64(row)
    return m[r, at], m[r, at + 1], m[r, at + 2], m[r, at + 3], m[r, at + 4], m[r, at + 5]
