"""The CPU kernel for shared negatives, which `dealing.py` has dealt out to panels.

The update is that of `pairs.py`. A *team* of six words take their groups of pairs at once, so that
both the scores and the moves are matrix products:

    scores (6, 16) = vectors (6, D) @ transposed (D, 16)
    vectors (6, D) += pushes (6, 16) @ panel (16, D)

A 6 x 16 block of sums fills most of the registers of AVX2 and of NEON, and a load serves 6 words.

For a gradient, the vectors stand still, and their moves are added up undamped.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from .._io.compiling import address_of, aligned_empty, compiled, fetch_and_increment, helper
from .dealing import ABSENT, COHORT, NEGATIVES, POSITIVES, SPAN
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
    transposed,
)

TEAM = 6  # The words that move at once.
TEAMS = COHORT // TEAM
_HALF = LANES // POSITIVES  # Where a line's second positives begin.
_EACH = tuple(range(TEAM))
_EACH_LINE = tuple(range(0, TEAM * LANES, LANES))
_SQUARE = tuple(range(0, NEGATIVES * LANES, LANES))


class Scratch(NamedTuple):
    """A thread's working memory. It holds one cohort and one panel, and stays in the cache."""

    vectors: NDArray  # (COHORT, W)
    moved: NDArray  # What the moves are added to: `vectors` itself, except for a gradient.
    rates: NDArray  # (COHORT,)
    weights: NDArray  # (COHORT,) As `target_weight`.
    served: NDArray  # (COHORT,) How many of a word's columns the panel serves.
    panel: NDArray  # (W / LANES, NEGATIVES, LANES) The negatives' vectors, in squares.
    transposed: NDArray  # (W, NEGATIVES)
    noise: NDArray  # (NEGATIVES,) Their `context_weight`.
    # (TEAMS * SPAN, LANES) Where positives begin in `frozen`. A line is for one column of each
    # word in a team: its first positives, and from `_HALF` on its second ones.
    starts: NDArray
    is_there: NDArray  # Like `starts`: 1 for a positive, 0 for a gap.
    spans: NDArray  # (TEAMS,) The lines that are in use.
    pulls: NDArray  # (SPAN, LANES) The errors of a team's positives, and then their moves.
    pushes: NDArray  # (TEAM, LANES) Those of each word's negatives.

    @classmethod
    def for_width(cls, width: int, is_gradient: bool) -> "Scratch":
        def zeros(*shape: int, dtype: Any = float32) -> NDArray:
            (array := aligned_empty(shape, dtype)).fill(0)
            return array

        vectors, sums = zeros(2, COHORT, width)
        rates, weights, served = zeros(3, COHORT)
        cohort = vectors, sums if is_gradient else vectors, rates, weights, served
        squares = zeros(width // LANES, NEGATIVES, LANES)
        panel = squares, zeros(width, NEGATIVES), zeros(NEGATIVES)
        lines = TEAMS * SPAN, LANES
        positives = zeros(*lines, dtype=np.intp), zeros(*lines), zeros(TEAMS, dtype=np.intp)
        team = zeros(SPAN, LANES), zeros(TEAM, LANES)
        return cls(*cohort, *panel, *positives, *team)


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
                if members[first_panel, slot, 0] != ABSENT:
                    word = targets[members[first_panel, slot, 0]]
                    first_word, own.rates[slot] = word - slot, rates[word]
                    own.weights[slot] = target_weight[word]
                    for d in range(width):
                        own.moved[uint64(slot), d] = 0
                    for d in range(width):  # In one loop, neither would be vectorized.
                        own.vectors[uint64(slot), d] = moving[uint64(word), d]

        for panel in range(first_panel, last_panel):
            for round in range(len(negatives) // NEGATIVES):
                _pack_panel(own, frozen, negatives, round, panel, context_weight)
                for team in teams:
                    _load_team_pairs(own, team, members[panel], positives, round)
                for team in teams:
                    if own.spans[team] == 0:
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
                if members[first_panel, slot, 0] != ABSENT:
                    word = first_word + slot
                    for d in range(width):
                        moved[uint64(word), d] = own.moved[uint64(slot), d]
                    if is_due[word]:
                        round_row(own.moved, slot, published, word, width)


@helper
def _pack_panel(
    own: Scratch,
    frozen: NDArray,
    negatives: NDArray,
    round: int,
    panel: int,
    context_weight: NDArray,
) -> None:
    stride = frozen.shape[1]
    for i in range(NEGATIVES):
        context = negatives[round * NEGATIVES + i, panel]
        own.noise[i] = context_weight[context]
        upcoming = negatives[round * NEGATIVES + i, min(panel + 1, negatives.shape[1] - 1)]
        for d in range(0, stride, LANES):
            prefetch_lines(frozen, ONE_LINE, upcoming * stride + d)
            line = load_lines(frozen, ONE_LINE, context * stride + d)
            store_lines(own.panel, ONE_LINE, (d + i) * LANES, line)
    for d in range(0, stride, LANES):
        square = load_lines(own.panel, _SQUARE, d * LANES)
        store_lines(own.transposed, _SQUARE, d * LANES, transposed(square))


@helper
def _load_team_pairs(
    own: Scratch, team: int, members: NDArray, positives: NDArray, round: int
) -> None:
    """Notes the positives of a team's words, for a panel with these `members`."""
    span = 0
    for i in range(TEAM):
        slot, served = uint64(team * TEAM + i), 0
        for place in range(SPAN):
            column, line = members[slot, place], uint64(team * SPAN + place)
            served += column != ABSENT
            for j in range(POSITIVES):
                row, lane = uint64(round * POSITIVES + j), j * _HALF + i
                is_there = column != ABSENT and row < len(positives)
                context = positives[row, uint64(column)] if is_there else 0
                own.is_there[line, lane] = is_there
                own.starts[line, lane] = context * own.vectors.shape[1]
        own.served[slot], span = served, max(span, served)
    own.spans[uint64(team)] = span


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
    vectors, pulls, pushes = own.vectors, own.pulls, own.pushes
    stride, slot, line = vectors.shape[1], team * TEAM, team * SPAN
    rows = _spaced(slot * stride, stride)

    scores = splats(vectors, rows, 0) * load_lines(own.transposed, ONE_LINE, 0)
    for d in range(1, width):
        scores += splats(vectors, rows, d) * load_lines(own.transposed, ONE_LINE, d * LANES)
    store_lines(pushes, _EACH_LINE, 0, scores)
    noise = load_lines(own.noise, ONE_LINE, 0)
    loss = weight = noise * 0
    for i in range(TEAM):
        weights = noise * (own.weights[slot + i] * own.served[slot + i])
        score = load_lines(pushes, ONE_LINE, i * LANES)
        decayed = decay(score)
        store_lines(pushes, ONE_LINE, i * LANES, weights * sigmoid(score, decayed))
        if wants_totals:
            loss += weights * softplus(score, decayed)
            weight += weights

    for place in range(own.spans[team]):
        firsts = _products(vectors, rows, frozen, _six(own.starts, line + place, 0))
        seconds = _products(vectors, rows, frozen, _six(own.starts, line + place, _HALF))
        # A positive is a negative with the opposite score.
        score = 0 - line_totals(firsts, seconds)
        weights, decayed = load_lines(own.is_there, ONE_LINE, (line + place) * LANES), decay(score)
        errors = weights * sigmoid(score, decayed)
        store_lines(pulls, ONE_LINE, place * LANES, errors)
        if wants_totals:
            loss += weights * softplus(score, decayed)
            weight += weights

    for i in range(TEAM):
        error, rate = total(load_lines(pushes, ONE_LINE, i * LANES)), own.rates[slot + i]
        for place in range(own.spans[team]):
            error += pulls[place, i] + pulls[place, _HALF + i]
        damped = rate if is_gradient else rate / (float32(1) + rate * error)
        store_lines(pushes, ONE_LINE, i * LANES, load_lines(pushes, ONE_LINE, i * LANES) * -damped)
        for place in range(own.spans[team]):
            pulls[place, i] *= damped
            pulls[place, _HALF + i] *= damped

    for d in range(0, stride, LANES):
        for place in range(0 if d & LANES else own.spans[ahead]):  # A cache line holds two.
            prefetch_lines(frozen, _six(own.starts, ahead * SPAN + place, 0), d)
            prefetch_lines(frozen, _six(own.starts, ahead * SPAN + place, _HALF), d)
        moved = load_lines(own.moved, rows, d)
        for i in range(own.panel.shape[1]):  # Not NEGATIVES: unrolled, it lacks registers.
            negative = load_lines(own.panel, ONE_LINE, (d + i) * LANES)
            moved += splats(pushes, _EACH_LINE, i) * negative
        for place in range(own.spans[team]):
            for lane in (0, _HALF):
                contexts = load_lines(frozen, _six(own.starts, line + place, lane), d)
                moved += splats(pulls, _EACH, place * LANES + lane) * contexts
        store_lines(own.moved, rows, d, moved)
    return total(loss), total(weight)


@numba.njit(inline="always")
def _products(vectors: NDArray, rows: Any, frozen: NDArray, starts: Any) -> Any:
    """Returns a line for each of six pairs, whose total is the pair's score."""
    products = load_lines(vectors, rows, 0) * load_lines(frozen, starts, 0)
    for d in range(LANES, vectors.shape[1], LANES):
        products += load_lines(vectors, rows, d) * load_lines(frozen, starts, d)
    return products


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
