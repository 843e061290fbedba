"""Counts a corpus and rewrites it as word ids, in a scratch file instead of in memory."""

import itertools
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError
from .._io.limits import check_memory, memory_held
from .._io.process import map_ahead
from .._io.progress import logger
from .options import Summary
from .phrases import join_phrases
from .tokens import BATCHES_AHEAD, SENTENCE_END, Numbering, Tokens, with_room
from .vocabulary import Phrase, Vocabulary, WantedPhrases, most_frequent, rewrite

MAX_DISTINCT_TOKENS = 2_000_000_000  # Their numbers are int32.
_DROPPED = -2
_WORDS_SHOWN = 5
_BYTES_TO_COME = 100  # For each distinct token: a larger hash table, or the counting.


def encode(
    batches: Iterable[Tokens],
    scratch: IO[bytes],
    min_count: int,
    max_words: int | None,
    threads: int,
    summary: Summary,
    phrases: WantedPhrases,
) -> Vocabulary:
    """Returns the vocabulary, and leaves the corpus in `scratch` as its int32 ids.

    Words outside the vocabulary are left out, so windows close over them, as in gensim.
    Every sentence has a `SENTENCE_END` on either side.
    """
    seen, counts = _write_numbers(batches, scratch, threads)
    if not seen:
        raise InputError(f"the corpus is empty: there are no words in {summary.source}")
    kept = most_frequent(seen, counts, min_count, max_words)
    summary.found.update({"tokens": int(counts.sum()), "distinct words": len(seen)})
    summary.left_out["rare words"] = len(seen) - len(kept)
    logger.info(summary.line([seen[i] for i in range(min(len(seen), _WORDS_SHOWN))]))

    joined: dict[Phrase, int] = {}
    if phrases != WantedPhrases():
        frequent = np.flatnonzero(counts >= min_count)
        joined, counts = join_phrases(scratch, seen, counts, phrases, min_count, threads)
        # A word keeps its place even if phrases have taken it under `min_count`.
        kept = np.union1d(frequent, [*joined.values()]).astype(np.intp)
        kept = kept[np.argsort(-counts[kept], kind="stable")][:max_words]
        if len(kept := kept[counts[kept] > 0]) < 2:
            raise InputError("a vocabulary needs two words, and add_phrases has left only one")

    final_id = np.full(len(counts) + 1, _DROPPED, np.int32)
    final_id[kept] = np.arange(len(kept))
    final_id[SENTENCE_END] = SENTENCE_END
    rewrite(lambda piece: (ids := final_id.take(piece))[ids != _DROPPED], scratch, threads)
    table = sorted((final_id[number], each) for each, number in joined.items())
    words = [seen[i] for i in kept.tolist()]
    return Vocabulary(words, counts[kept], [each for id, each in table if id != _DROPPED])


def _write_numbers(
    batches: Iterable[Tokens], scratch: IO[bytes], threads: int
) -> tuple[Numbering, NDArray[np.int64]]:
    """Numbers the tokens in order of first appearance, writes those numbers, and counts them.

    Any thread numbers a batch by itself. Only its distinct words then go through the shared table.
    """
    seen, counts = Numbering(), np.zeros(0, np.int64)
    batches = itertools.chain([Tokens.of_list([None])], batches)
    for words, own_counts, own_numbers in map_ahead(_count, batches, BATCHES_AHEAD, threads):
        before, numbers = len(seen), seen.numbers_of(words)
        counts = with_room(counts, len(seen))
        counts[numbers] += own_counts
        scratch.write(np.append(numbers, np.int32(SENTENCE_END)).take(own_numbers).data)
        if len(seen) > before:
            _check_distinct(len(seen))
    return seen, counts[: len(seen)]


def _count(tokens: Tokens) -> tuple[Tokens, NDArray[np.intp], NDArray[np.int32]]:
    """Returns a batch's distinct words, their counts, and its tokens as positions among those."""
    numbers = (own := Numbering()).numbers_of(tokens)
    return own.words(), np.bincount(numbers + 1)[1:], numbers


def _check_distinct(count: int) -> None:
    advice = "use less text, or remove its numbers and codes; --tokenizer words finds the fewest"
    if count > MAX_DISTINCT_TOKENS:
        raise InputError(f"the corpus has over {MAX_DISTINCT_TOKENS:,} distinct tokens; {advice}")
    needed = memory_held() + count * _BYTES_TO_COME
    check_memory(f"this process and the first {count:,} distinct tokens", needed, advice)
