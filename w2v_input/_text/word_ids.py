"""Counts a corpus and rewrites it as word ids, in a scratch file instead of in memory."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._limits import BYTES_PER_WORD, check_memory
from .tokenizers import Tokens
from .vocabulary import Vocabulary, most_frequent

SENTENCE_END = -1
MAX_DISTINCT_TOKENS = 2_000_000_000  # Their numbers are int32.
_DROPPED = -2
_BLOCK = 1 << 20


def encode(
    batches: Iterable[Tokens], scratch: IO[bytes], min_count: int, max_words: int | None
) -> tuple[Vocabulary, NDArray[np.int32]]:
    """Returns the vocabulary, and the corpus as its ids, mapped from `scratch`.

    Words outside the vocabulary are left out, so windows close over them, as in gensim.
    Every sentence has a `SENTENCE_END` on either side.
    """
    seen = _spill(batches, scratch)
    if not seen:
        raise InputError("the corpus is empty: it has no words")
    stream = np.memmap(scratch, np.int32, "r+").view(np.ndarray)
    blocks = np.split(stream, range(_BLOCK, len(stream), _BLOCK))

    counts = np.zeros(len(seen) + 1, np.int64)  # The last slot, index -1, takes sentence ends.
    for block in blocks:
        np.add.at(counts, block, 1)
    kept = most_frequent(seen, counts[:-1], min_count, max_words)

    final_id = np.full(len(counts), _DROPPED, np.int32)
    final_id[kept] = np.arange(len(kept))
    final_id[SENTENCE_END] = SENTENCE_END
    length = 0
    for block in blocks:
        ids = final_id[block]
        ids = ids[ids != _DROPPED]
        stream[length : length + len(ids)] = ids
        length += len(ids)
    return Vocabulary([str(seen[i]) for i in kept], counts[kept]), stream[:length]


def _spill(batches: Iterable[Tokens], scratch: IO[bytes]) -> list[str]:
    """Numbers words as they first appear, writes those numbers and returns the words."""
    numbers: dict[str | None, int] = defaultdict(itertools.count().__next__, {None: SENTENCE_END})
    start: Tokens = [None]
    for tokens in itertools.chain([start], batches):
        scratch.write(np.fromiter(map(numbers.__getitem__, tokens), np.int32, len(tokens)).data)
        _check_distinct(len(numbers))
    scratch.flush()
    return [word for word in numbers if word is not None]


def _check_distinct(count: int) -> None:
    advice = (
        "stage a part of the corpus, or remove its numbers and codes; --tokenizer words finds fewer"
    )
    if count > MAX_DISTINCT_TOKENS:
        raise InputError(f"the corpus has over {MAX_DISTINCT_TOKENS:,} distinct tokens; {advice}")
    check_memory(f"the first {count:,} distinct tokens", count * BYTES_PER_WORD, advice)
