"""Ridge regression on rows of ones and zeros, by conjugate gradients.

Row i of the matrix A has its ones at `columns[edges[i] : edges[i + 1]]`. Every other matrix is one
cache line wide, so a row's random access costs one miss.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from .._kernel.simd import (
    LANES,
    ONE_LINE,
    empty_table,
    load_lines,
    prefetch_lines,
    store_lines,
    total,
)
from .._util.compiling import compiled, helper

_ROUNDS = 6  # More gain nothing, since the diagonal takes out the spread between columns.
_AHEAD = 48


class Ridge(NamedTuple):
    """Minimizes sum(weights * |targets - A Z|²) + penalty * |Z|², over Z."""

    columns: NDArray[np.uint32]
    edges: NDArray[np.int64]
    weights: NDArray[np.float32]
    column_count: int

    def solve(
        self, targets: NDArray, penalty: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Returns Z and A Z, for up to `LANES` columns of targets."""
        lines, width = empty_table(len(targets), LANES), targets.shape[1]
        lines[:, :width], lines[:, width:] = targets, 0
        solution, *scratch = (empty_table(self.column_count, LANES) for _ in range(4))
        diagonal = np.full(self.column_count, penalty, float32)
        _descend(self, float32(penalty), lines, solution, *scratch, diagonal)
        return solution[:, :width], lines[:, :width]


@compiled
def _descend(
    problem: Ridge,
    penalty: float32,
    lines: NDArray,  # The targets, which it replaces by A Z.
    solution: NDArray,
    residual: NDArray,
    direction: NDArray,
    product: NDArray,
    diagonal: NDArray,  # The penalty, to begin with.
) -> None:
    buckets, words = range(len(solution)), range(len(lines))
    zeros = _line(lines, 0) * 0
    for row in buckets:
        for matrix in (solution, residual, direction):
            _put(matrix, row, zeros)
    for word in words:
        _spread(problem, word, _line(lines, word), residual)
        for at in range(problem.edges[word], problem.edges[word + 1]):
            diagonal[problem.columns[at]] += problem.weights[word]

    error = 1.0
    for _ in range(_ROUNDS):
        before, error = error, 1e-30
        for row in buckets:
            error += total(_line(residual, row) * _line(residual, row)) / diagonal[row]
        curvature, kept = 1e-30, float32(error / before)
        for row in buckets:
            line = _line(residual, row) * (float32(1) / diagonal[row])
            line += _line(direction, row) * kept
            _put(direction, row, line)
            _put(product, row, line * penalty)
            curvature += total(line * line) * penalty
        for word in words:
            line = _gather(problem, word, direction, zeros)
            _spread(problem, word, line, product)
            curvature += total(line * line) * problem.weights[word]
        step = float32(error / curvature)
        for row in buckets:
            _put(solution, row, _line(solution, row) + _line(direction, row) * step)
            _put(residual, row, _line(residual, row) + _line(product, row) * -step)

    for word in words:
        _put(lines, word, _gather(problem, word, solution, zeros))


@helper
def _gather(problem: Ridge, word: int, matrix: NDArray, line: Any) -> Any:
    """Returns `line` plus one row of `A @ matrix`."""
    for at in range(problem.edges[word], problem.edges[word + 1]):
        _prefetch(problem, at, matrix)
        line += _line(matrix, problem.columns[at])
    return line


@helper
def _spread(problem: Ridge, word: int, line: Any, matrix: NDArray) -> None:
    """Adds one row's share of `Aᵀ @ (weights * lines)` to the matrix."""
    line *= problem.weights[word]
    for at in range(problem.edges[word], problem.edges[word + 1]):
        _prefetch(problem, at, matrix)
        _put(matrix, problem.columns[at], _line(matrix, problem.columns[at]) + line)


@helper
def _prefetch(problem: Ridge, at: int, matrix: NDArray) -> None:
    row = problem.columns[min(at + _AHEAD, len(problem.columns) - 1)]
    prefetch_lines(matrix, ONE_LINE, row * LANES)


@helper
def _line(matrix: NDArray, row: int) -> Any:
    return load_lines(matrix, ONE_LINE, row * LANES)


@helper
def _put(matrix: NDArray, row: int, line: Any) -> None:
    store_lines(matrix, ONE_LINE, row * LANES, line)
