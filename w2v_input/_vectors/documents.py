"""Pools a text's word vectors into one, with smooth inverse frequency (SIF) weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from .._util.errors import warn
from .contents import Contents
from .cosines import unit
from .pooling import weighted_means
from .splitting import Batch

_HALF_WEIGHT = 1e-3  # The share of the corpus at which a word counts half.
_TOKENS_TO_JUDGE = 20


def embed_batches(
    contents: Contents,
    ids: Mapping[str, int],
    spelled: Callable[[str], str],
    batches: Iterable[Batch],
) -> Iterator[NDArray[np.float32]]:
    """Yields a row for each text of each batch."""
    counts, tokens, known = contents.likely_counts(), 0, 0
    half = _HALF_WEIGHT * max(1, counts.sum())
    for distinct, numbers, edges in batches:
        distinct = [word if word.islower() else spelled(word) for word in distinct]
        rows = np.array([ids.get(word, -1) for word in distinct], np.intp)
        is_known, weights = rows >= 0, np.ones(len(rows))
        table = np.zeros((len(rows), contents.vectors.shape[1]), np.float32)
        table[is_known] = contents.vectors[rows[is_known]]
        weights[is_known] = half / (half + counts[rows[is_known]])
        if contents.subwords:
            unknown = np.flatnonzero(~is_known)
            table[unknown] = contents.subwords.means([distinct[i] for i in unknown.tolist()])[0]
        yield unit(weighted_means(table, weights[numbers], numbers, edges))
        tokens, known = tokens + len(numbers), known + int(is_known[numbers].sum())
    if tokens >= _TOKENS_TO_JUDGE and 2 * known < tokens:
        warn(
            "most of the texts' words are not in the vocabulary; if its words keep their "
            'punctuation, set vectors.tokenizer to "whitespace" (--tokenizer)'
        )
