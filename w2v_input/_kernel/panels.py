"""The CPU kernel for shared negatives, which `dealing.py` has dealt out to panels.

The update is that of `pairs.py`. A *team* of six words take their groups of pairs at once, so that
both the scores and the moves are matrix products:

    scores (6, 16) = vectors (6, D) @ transposed (D, 16)
    vectors (6, D) += moves (6, 16) @ panel (16, D)

A 6 x 16 block of sums fills most of the registers of AVX2 and of NEON, and a load serves 6 words.

For a gradient, the vectors stand still, and their moves are added up undamped.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from .._io.compiling import address_of, aligned_empty, compiled, fetch_and_increment, helper
from .dealing import ABSENT, COHORT, NEGATIVES, POSITIVES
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

TEAM = 6  # The words that move at once.
TEAMS = COHORT // TEAM
_EACH = tuple(range(TEAM))
_EACH_LINE = tuple(range(0, TEAM * LANES, LANES))


class Scratch(NamedTuple):
    """A thread's working memory. It holds one cohort and one panel, and stays in the cache."""

    vectors: NDArray  # (COHORT, W)
    moved: NDArray  # What the moves are added to: `vectors` itself, except for a gradient.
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
    def for_width(cls, width: int, is_gradient: bool) -> "Scratch":
        def zeros(*shape: int, dtype: Any = float32) -> NDArray:
            (array := aligned_empty(shape, dtype)).fill(0)
            return array

        vectors, sums = zeros(2, COHORT, width)
        cohort = vectors, sums if is_gradient else vectors, zeros(COHORT), zeros(COHORT)
        panel = zeros(NEGATIVES, width), zeros(width, NEGATIVES), zeros(NEGATIVES)
        positives = zeros(TEAMS, LANES, dtype=np.intp), zeros(TEAMS, LANES)
        return cls(*cohort, *panel, *positives, zeros(TEAM + 1, LANES))


@compiled
def descend_shared(
    moving: NDArray,  # (V, D or more) The table to update.
    moved: NDArray,  # Gets the result: `moving` itself, except for a gradient.
    frozen: NDArray,  # (V, W) The other table, padded.
    width: int,  # The dimensions, without the padding.
    targets: NDArray,  # These four are those of a `SharedBlock` and its `Panels`.
    positives: NDArray,
    members: NDArray,
    negatives: NDArray,
    target_weight: NDArray,  # (V,) A negative pair weighs `target_weight * context_weight`.
    context_weight: NDArray,  # (V,)
    rates: NDArray,  # (V,)
    totals: NDArray,  # (V / TEAM, 2) Gains each team's loss and weight. Empty, to skip those.
    published: NDArray,  # (V, W) The snapshot of `moving`.
    is_due: NDArray,  # (V,) Whether a word's row goes there.
    tasks: NDArray,  # (N, 4) A range of panels, all of one cohort; a first team, and a stride.
    tasks_taken: NDArray,  # (1,) Shared by all threads.
    own: Scratch,
) -> None:
    """Takes tasks until none is left, and updates their words."""
    is_gradient = address_of(own.moved) != address_of(own.vectors)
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
                    for d in range(width):
                        own.moved[slot, d] = 0
                        own.vectors[slot, d] = moving[uint64(word), d]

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
                    loss, weight = _move_team(
                        own, frozen, width, team, ahead, len(totals) > 0, is_gradient
                    )
                    if len(totals):
                        totals[first_word // TEAM + team, 0] += loss
                        totals[first_word // TEAM + team, 1] += weight

        for team in teams:
            for slot in range(team * TEAM, (team + 1) * TEAM):
                if members[first_panel, slot] != ABSENT:
                    word = first_word + slot
                    for d in range(width):
                        moved[uint64(word), d] = own.moved[slot, d]
                    if is_due[word]:
                        round_row(own.moved, slot, published, word, width)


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
    own: Scratch,
    frozen: NDArray,
    width: int,
    team: int,
    ahead: int,
    wants_totals: bool,
    is_gradient: bool,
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
        if is_gradient:
            damped = rate
        pulls[i] *= damped
        pulls[TEAM + i] *= damped
        store_lines(moves, ONE_LINE, i * LANES, errors * -damped)

    for d in range(0, stride, LANES):
        prefetch_lines(frozen, _six(own.starts, ahead, 0), d)
        prefetch_lines(frozen, _six(own.starts, ahead, TEAM), d)
        moved = load_lines(own.moved, rows, d)
        for i in range(len(own.panel)):  # Not by the constant: unrolled, it runs out of registers.
            moved += splats(moves, _EACH_LINE, i) * load_lines(own.panel, ONE_LINE, i * stride + d)
        moved += splats(pulls, _EACH, 0) * load_lines(frozen, firsts, d)
        moved += splats(pulls, _EACH, TEAM) * load_lines(frozen, seconds, d)
        store_lines(own.moved, rows, d, moved)
    return total(loss), total(weight)


@helper
def _copy_row(source: NDArray, row: int, target: NDArray, target_row: int) -> None:
    stride = source.shape[1]
    for d in range(0, stride, LANES):
        line = load_lines(source, ONE_LINE, row * stride + d)
        store_lines(target, ONE_LINE, target_row * stride + d, line)


@helper
def round_row(source: NDArray, row: int, target: NDArray, target_row: int, width: int) -> None:
    """Copies a row of float32 as bfloat16, which is its upper half."""
    for d in range(width):
        bits = float32(source[uint64(row), d]).view(uint32)
        target[uint64(target_row), d] = uint32(bits + uint32(1 << 15)) >> uint32(16)


@helper
def _spaced(at: int, step: int) -> Any:
    return at, at + step, at + 2 * step, at + 3 * step, at + 4 * step, at + 5 * step


@helper
def _six(matrix: NDArray, row: int, at: int) -> Any:
    m, r = matrix, uint64(row)
    return m[r, at], m[r, at + 1], m[r, at + 2], m[r, at + 3], m[r, at + 4], m[r, at + 5]
