"""Turns a graph into sentences by random walks, as DeepWalk and node2vec do."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.compiling import compiled_off_main_thread, helper, stream, uniform
from .._io.defaults import derive_seed
from .._io.errors import InputError
from .._io.limits import check_memory, memory_held
from .._io.process import in_lists, map_ahead, thread_count
from .options import MAX_WALK_LENGTH, USUAL_WALKS, ReadingOptions, Summary
from .records import Edge
from .tokens import SENTENCE_END, Numbering, Tokens

_ENOUGH_TOKENS = 40_000_000
_BATCH_EDGES, _BATCH_TOKENS = 1 << 14, MAX_WALK_LENGTH
_BATCHES_AHEAD = 8
_BYTES_PER_EDGE = 80  # Still to be allocated, while both of its directions are sorted.


class _Graph(NamedTuple):
    """Node n leads to `targets[starts[n] : starts[n + 1]]`, which are sorted."""

    starts: NDArray[np.int64]
    targets: NDArray[np.int32]
    weights: NDArray[np.float64]  # A running sum over each node's edges. Empty if all are equal.


class _Bias(NamedTuple):
    """Factors on an edge's weight. One to a neighbour of the last node has 1."""

    back: float  # 1 / p
    away: float  # 1 / q


def random_walks(
    edges: Iterable[Edge], options: ReadingOptions, summary: Summary
) -> Iterator[Tokens]:
    """Yields walks as sentences. Each move picks an edge in proportion to its weight."""
    names = Numbering()
    graph = _build(iter(edges), names, options.directed, summary)
    length = options.walk_length
    total = len(names) * (options.walks or usual_walks(len(names), length))
    step = _BATCH_TOKENS // length
    seed = np.uint64(derive_seed(options.seed, "walks"))
    bias = _Bias(1 / options.p, 1 / options.q)

    def batch(first: int) -> Tokens:
        return names.tokens_of(_walk(graph, bias, seed, first, min(first + step, total), length))

    threads = thread_count(options.threads)
    yield from map_ahead(batch, range(0, total, step), _BATCHES_AHEAD, threads)


def usual_walks(nodes: int, length: int) -> int:
    return min(USUAL_WALKS, max(1, _ENOUGH_TOKENS // (nodes * length)))


def _build(edges: Iterator[Edge], names: Numbering, directed: bool, summary: Summary) -> _Graph:
    """Numbers the nodes in `names`, and sorts the edges by their source."""
    ends, weights, count = [], [], 0
    for batch in in_lists(edges, _BATCH_EDGES):
        ends.append(names.numbers_of(Tokens.of_list([end for edge in batch for end in edge[:2]])))
        weights.append(np.array([edge[2] for edge in batch]))
        count += len(batch)
        needed = memory_held() + _BYTES_PER_EDGE * count
        check_memory(f"this process and the first {count:,} edges", needed, "use fewer edges")
    if not ends:
        raise InputError("the graph is empty: it has no edge with a weight above 0")
    summary.found["edges"] = count
    pairs, weight = np.concatenate(ends).reshape(-1, 2), np.concatenate(weights)
    if not directed:
        is_no_loop = pairs[:, 0] != pairs[:, 1]
        pairs = np.concatenate([pairs, pairs[is_no_loop, ::-1]])
        weight = np.concatenate([weight, weight[is_no_loop]])
    order = np.argsort(pairs[:, 0].astype(np.int64) * len(names) + pairs[:, 1], kind="stable")
    starts = np.searchsorted(pairs[order, 0], np.arange(len(names) + 1))
    weight = weight[order] / weight.max()
    sums = _accumulate(weight, starts) if weight.min() < 1 else np.zeros(0)
    return _Graph(starts, pairs[order, 1], sums)


@compiled_off_main_thread
def _accumulate(weights: NDArray, starts: NDArray) -> NDArray:
    """Makes a running sum for each node. One for all would round small weights away."""
    for node in range(len(starts) - 1):
        for edge in range(starts[node] + 1, starts[node + 1]):
            weights[edge] += weights[edge - 1]
    return weights


@compiled_off_main_thread
def _walk(
    graph: _Graph, bias: _Bias, seed: np.uint64, first: int, last: int, length: int
) -> NDArray:
    """Returns the walks numbered `first` to `last`, end to end. A walk stops at a dead end."""
    nodes, size = np.empty((last - first) * (length + 1), np.int32), 0
    is_biased = bias.back != 1 or bias.away != 1
    for walk in range(first, last):
        state, node = stream(seed, walk), walk % (len(graph.starts) - 1)
        for moves in range(length):
            nodes[size] = node
            size += 1
            if graph.starts[node] == graph.starts[node + 1]:
                break
            if moves and is_biased:
                state, node = _biased_move(graph, bias, state, nodes[size - 2], node)
            else:
                state, node = _move(graph, state, node)
        nodes[size] = SENTENCE_END
        size += 1
    return nodes[:size]


@helper
def _move(graph: _Graph, state: np.uint64, node: int) -> tuple[np.uint64, int]:
    low, high = graph.starts[node], graph.starts[node + 1] - 1
    state, chance = uniform(state)
    if len(graph.weights):
        drawn = np.searchsorted(graph.weights[low:high], chance * graph.weights[high], "right")
    else:
        drawn = min(int(chance * (high + 1 - low)), high - low)
    return state, graph.targets[low + drawn]


@helper
def _biased_move(
    graph: _Graph, bias: _Bias, state: np.uint64, last: int, node: int
) -> tuple[np.uint64, int]:
    """Rejection sampling: accepts a plain move in proportion to its factor. It needs no tables.

    After as many rejections as the node has edges, it is quicker to weigh them all.
    """
    edges = range(graph.starts[node], graph.starts[node + 1])
    for _ in edges:
        state, target = _move(graph, state, node)
        state, chance = uniform(state)
        if chance * max(1.0, bias.back, bias.away) < _factor(graph, bias, last, target):
            return state, target
    total = before = 0.0  # Reservoir sampling.
    for edge in edges:
        upto = graph.weights[edge] if len(graph.weights) else before + 1
        weight = (upto - before) * _factor(graph, bias, last, graph.targets[edge])
        before = upto
        total += weight
        state, chance = uniform(state)
        if chance * total < weight:
            target = graph.targets[edge]
    return state, target


@helper
def _factor(graph: _Graph, bias: _Bias, last: int, target: int) -> float:
    if target == last:
        return bias.back
    near = graph.targets[graph.starts[last] : graph.starts[last + 1]]
    place = np.searchsorted(near, target)
    return 1.0 if place < len(near) and near[place] == target else bias.away
