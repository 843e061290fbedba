"""Counts a corpus and rewrites it as word ids, in a scratch file instead of in memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._reading.numbering import Numbering
from .._reading.tokens import SENTENCE_END, Tokens
from .._util.errors import InputError
from .._util.limits import check_memory, memory_held
from .._util.threads import map_ahead
from .vocabulary import Vocabulary, most_frequent

MAX_DISTINCT_TOKENS = 2_000_000_000  # Their numbers are int32.
_DROPPED = -2
_PIECE = 1 << 20
_BATCHES_AHEAD = 8
_BYTES_TO_COME = 100  # For each distinct token: a larger hash table, or the counting.


def encode(
    batches: Iterable[Tokens], scratch: IO[bytes], min_count: int, max_words: int | None
) -> Vocabulary:
    """Returns the vocabulary, and leaves the corpus in `scratch` as its int32 ids.

    Words outside the vocabulary are left out, so windows close over them, as in gensim.
    Every sentence has a `SENTENCE_END` on either side.
    """
    seen = _write_numbers(batches, scratch)
    if not seen:
        raise InputError("the corpus is empty: it has no words")

    counts = np.zeros(len(seen) + 1, np.int64)  # The last slot, index -1, takes sentence ends.
    for piece in _read_pieces(scratch):
        np.add.at(counts, piece, 1)
    kept = most_frequent(seen, counts[:-1], min_count, max_words)

    final_id = np.full(len(counts), _DROPPED, np.int32)
    final_id[kept] = np.arange(len(kept))
    final_id[SENTENCE_END] = SENTENCE_END
    size = 0
    for piece in _read_pieces(scratch):
        ids = final_id[piece]
        scratch.seek(size)
        size += scratch.write(ids[ids != _DROPPED].data)
    scratch.truncate(size)
    return Vocabulary([seen[i] for i in kept.tolist()], counts[kept])


def _read_pieces(file: IO[bytes]) -> Iterator[NDArray[np.int32]]:
    for start in range(0, file.seek(0, 2), 4 * _PIECE):
        file.seek(start)
        yield np.frombuffer(file.read(4 * _PIECE), np.int32)


def _write_numbers(batches: Iterable[Tokens], scratch: IO[bytes]) -> Numbering:
    """Numbers the tokens in order of first appearance, and writes those numbers to `scratch`."""
    seen, checked = Numbering(), 0
    batches = itertools.chain([Tokens.of_list([None])], batches)
    # One thread numbers the batches, in order, while this one reads and cuts the next.
    for numbers in map_ahead(seen.numbers_of, batches, _BATCHES_AHEAD, threads=1):
        scratch.write(numbers.data)
        if len(seen) > checked:
            _check_distinct(checked := len(seen))
    return seen


def _check_distinct(count: int) -> None:
    advice = "use less text, or remove its numbers and codes; --tokenizer words finds the fewest"
    if count > MAX_DISTINCT_TOKENS:
        raise InputError(f"the corpus has over {MAX_DISTINCT_TOKENS:,} distinct tokens; {advice}")
    needed = memory_held() + count * _BYTES_TO_COME
    check_memory(f"this process and the first {count:,} distinct tokens", needed, advice)
