"""The peers of the benchmark `events`. Each takes histories of ids, and scores all items."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..common.processes import core_count

Histories = Sequence[NDArray]
Scorer = Callable[[slice], NDArray]  # From some of the users to their scores.


def by_age(histories: Histories, size: int, decay: float = 1.0, most: int = 0) -> sparse.csr_matrix:
    """Returns users x items, in which the n-th latest of the `most` latest adds `decay ** n`."""
    latest = [each[::-1][: most or None] for each in histories]
    weights = np.concatenate([decay ** np.arange(len(each)) for each in latest])
    starts = np.cumsum([0, *map(len, latest)])
    matrix = sparse.csr_matrix((weights, np.concatenate(latest), starts), (len(latest), size))
    matrix.sum_duplicates()
    return matrix


def popularity(histories: Histories, size: int) -> Scorer:
    counts = np.bincount(np.concatenate(histories), minlength=size).astype(float)
    return lambda users: np.tile(counts, (len(histories[users]), 1))


def counting(histories: Histories, size: int) -> Scorer:
    """What came within 10 places after the latest items, and at a fifth of the weight, before."""
    ids = np.concatenate([np.pad(each, (0, 10), constant_values=size) for each in histories])
    after = sum(
        sparse.csr_matrix((np.full(len(ids) - d, 1 / d), (ids[:-d], ids[d:])), (size + 1,) * 2)
        for d in range(1, 11)
    )[:size, :size]
    near = after + after.T / 5
    chances = sparse.diags(1 / np.maximum(near.sum(axis=1).A1, 1e-9)) @ near
    latest, ties = by_age(histories, size, 0.5, 20), popularity(histories, size)
    return lambda users: (latest[users] @ chances).toarray() + 1e-12 * ties(users)


def als(histories: Histories, size: int) -> Scorer:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # As implicit asks.
        model = AlternatingLeastSquares(64, num_threads=core_count(), random_state=0)
        model.fit(by_age(histories, size), show_progress=False)
    return lambda users: model.user_factors[users] @ model.item_factors.T


def gensim(histories: Histories, size: int) -> Scorer:
    """Skip-gram, by the cosine with the latest items."""
    from gensim.models import Word2Vec

    lists = [each.tolist() for each in histories]
    vectors = Word2Vec(lists, sg=1, min_count=1, workers=core_count()).wv
    table = np.zeros((size, vectors.vector_size), np.float32)
    table[vectors.index_to_key] = vectors.get_normed_vectors()
    latest = by_age(histories, size, 0.5, 20)
    return lambda users: latest[users] @ table @ table.T
