"""Counts a corpus and rewrites it as word ids, in a scratch file instead of in memory."""

import itertools
from collections import deque
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError
from .._io.limits import check_memory, memory_held
from .._io.process import map_ahead
from .._io.progress import logger
from .options import Summary
from .phrases import PHRASE_SEPARATOR, Joiner, as_numbers, join_phrases
from .tokens import BATCHES_AHEAD, SENTENCE_END, Ids, Numbering, Tokens, rewrite, with_room
from .vocabulary import Phrase, Vocabulary, WantedPhrases

MAX_DISTINCT_TOKENS = 2_000_000_000  # Their numbers are int32.
_DROPPED = -2
_WORDS_SHOWN = 5
_BYTES_PER_WORD = 100  # Still to be allocated: a larger hash table, or the counts.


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
    seen, counts = _write_numbers(batches, scratch, threads, summary)
    frequent = np.flatnonzero(counts >= min_count)
    kept = _most_frequent(frequent, counts, max_words)
    if len(kept) < 2:
        top = seen[int(counts.argmax())]
        raise InputError(
            f"a vocabulary needs two words that occur min_count={min_count} times; the corpus has "
            f"{len(seen):,} distinct words, and the most frequent, {top!r:.60}, "
            f"occurs {counts.max()} times; give more text, or lower --min-count (min_count)"
        )
    summary.left_out["rare words"] = len(seen) - len(kept)
    _log(summary, seen, counts)

    joined: dict[Phrase, int] = {}
    if phrases != WantedPhrases():
        joined, counts = join_phrases(scratch, seen, counts, phrases, min_count, threads)
        # A word keeps its place even if phrases have taken it under `min_count`.
        candidates = np.union1d(frequent, [*joined.values()]).astype(np.intp)
        kept = _most_frequent(candidates[counts[candidates] > 0], counts, max_words)
        if len(kept) < 2:
            raise InputError("a vocabulary needs two words, and add_phrases has left only one")

    final_id = np.full(len(counts) + 1, _DROPPED, np.int32)
    final_id[kept] = np.arange(len(kept))
    final_id[SENTENCE_END] = SENTENCE_END

    def as_final_ids(piece: Ids) -> Ids:
        ids = final_id.take(piece)
        return ids[ids != _DROPPED]

    rewrite(as_final_ids, scratch, threads)
    table = sorted((final_id[number], each) for each, number in joined.items())
    words = seen.spellings(kept)
    return Vocabulary(words, counts[kept], [each for id, each in table if id != _DROPPED])


def encode_with(
    known: Vocabulary,
    always_joins: bool,
    batches: Iterable[Tokens],
    scratch: IO[bytes],
    threads: int,
    summary: Summary,
) -> Vocabulary:
    """As `encode`, but with known words and phrases. Returns them with this corpus's counts.

    Without `always_joins`, phrases are left apart as often as found collocations are in `encode`.
    """
    seen, seen_counts = _write_numbers(batches, scratch, threads, summary)
    phrases = as_numbers(known.phrases, seen)
    joined = seen.numbers_of(Tokens.of_list([*map(PHRASE_SEPARATOR.join, known.phrases)]))
    numbers = seen.numbers_of(Tokens.of_list(known.words))
    word_id = np.full(len(seen), _DROPPED)
    word_id[numbers] = np.arange(len(known))
    final_id = np.concatenate([word_id, word_id[joined], [SENTENCE_END]]).astype(np.int32)
    joiner = Joiner(phrases, len(seen), None if always_joins else set())
    counts = np.zeros(len(known), np.int64)

    def as_final_ids(piece: Ids) -> Ids:
        ids = final_id.take(joiner.join(piece) if phrases else piece)
        np.add.at(counts, ids[ids >= 0], 1)
        return ids[ids != _DROPPED]

    rewrite(as_final_ids, scratch, threads=1)
    if not counts.any():
        raise InputError(
            f"none of the corpus's words, such as {seen[0]!r:.60}, is in the vocabulary, which "
            f"begins with {known.words[:3]!r:.100}"
        )
    summary.left_out["unknown words"] = int(np.sum(word_id[: len(seen_counts)] == _DROPPED))
    _log(summary, seen, seen_counts)
    return Vocabulary(known.words, counts, known.phrases)


def _log(summary: Summary, seen: Numbering, counts: NDArray) -> None:
    summary.found.update({"tokens": int(counts.sum()), "distinct words": len(counts)})
    logger.info(summary.line(seen.spellings(np.arange(min(len(counts), _WORDS_SHOWN)))))


def _most_frequent(numbers: NDArray, counts: NDArray, limit: int | None) -> NDArray[np.intp]:
    """Sorts words by falling count. Ties go to the one seen first."""
    return numbers[np.argsort(-counts[numbers], kind="stable")][:limit]


def _write_numbers(
    batches: Iterable[Tokens], scratch: IO[bytes], threads: int, summary: Summary
) -> tuple[Numbering, NDArray[np.int64]]:
    """Numbers the tokens in order of first appearance, writes those numbers, and counts them.

    Each batch is first numbered alone, on any thread, so that only its distinct words go through
    the shared table. That step and the writing must keep the order, so each has one thread.
    """
    seen, counts = Numbering(), np.zeros(0, np.int64)

    def merge(batch: tuple[Tokens, NDArray[np.intp], Ids]) -> tuple[Ids, Ids]:
        nonlocal counts
        words, own_counts, own_numbers = batch
        before, numbers = len(seen), seen.numbers_of(words)
        counts = with_room(counts, len(seen))
        counts[numbers] += own_counts
        if len(seen) > before:
            _check_distinct(len(seen))
        return np.append(numbers, np.int32(SENTENCE_END)), own_numbers

    batches = itertools.chain([Tokens.of_list([None])], batches)
    counted = map_ahead(_count, batches, BATCHES_AHEAD, threads)
    merged = map_ahead(merge, counted, BATCHES_AHEAD, threads=1)
    written = map_ahead(lambda both: scratch.write(np.take(*both).data), merged, 2, threads=1)
    deque(written, maxlen=0)
    if not seen:
        raise InputError(f"the corpus is empty: there are no words in {summary.source}")
    return seen, counts[: len(seen)]


def _count(tokens: Tokens) -> tuple[Tokens, NDArray[np.intp], Ids]:
    """Returns a batch's distinct words, their counts, and its tokens as positions among those."""
    own = Numbering()
    numbers = own.numbers_of(tokens)
    return own.words(), np.bincount(numbers + 1)[1:], numbers


def _check_distinct(count: int) -> None:
    advice = "use less text, or remove its numbers and codes; --tokenizer words finds the fewest"
    if count > MAX_DISTINCT_TOKENS:
        raise InputError(f"the corpus has over {MAX_DISTINCT_TOKENS:,} distinct tokens; {advice}")
    needed = memory_held() + count * _BYTES_PER_WORD
    check_memory(f"this process and the first {count:,} distinct tokens", needed, advice)
