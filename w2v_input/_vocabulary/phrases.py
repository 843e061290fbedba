"""Rewrites a numbered corpus with its phrases joined, before the vocabulary is chosen."""

from collections.abc import Callable, Sequence
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._reading.numbering import Numbering
from .._reading.tokens import SENTENCE_END, Tokens
from .._util.errors import warn
from .collocations import find_collocations
from .id_file import Ids, map_pieces, rewrite
from .joining import PHRASE_SEPARATOR, Joiner
from .options import WantedPhrases
from .vocabulary import Phrase

_LEAST_EVIDENCE = 5  # Two rare words that meet once have a perfect score.


def join_phrases(
    file: IO[bytes],
    seen: Numbering,
    counts: NDArray[np.int64],
    wanted: WantedPhrases,
    min_count: int,
    threads: int,
) -> tuple[dict[Phrase, int], NDArray[np.int64]]:
    """Returns each joined phrase with its number in `seen`, and the new count of each number."""
    added, inherited = (_numbered(each, seen) for each in (wanted.added, wanted.inherited))
    counts, found = np.pad(counts, (0, len(seen) - len(counts))), []
    if wanted.threshold is not None:
        evidence = max(min_count, _LEAST_EVIDENCE)
        found = find_collocations(file, counts, evidence, wanted.threshold, threads)
    phrases, words = list(dict.fromkeys([*added, *inherited, *found])), len(seen)

    # A trial, as phrases overlap. One that would be too rare for a vector must stay words.
    trial, times = _sparing(phrases, {*added}, words), np.zeros(len(phrases), np.int64)
    for ids in map_pieces(trial, file, threads=1):
        np.add.at(times, ids[ids >= words] - words, 1)
    phrases = [each for each, n in zip(phrases, times, strict=True) if n >= max(1, min_count)]
    if rare := sorted({*added} - {*phrases}):
        warn(
            f"{len(rare):,} of the added phrases, such as "
            f"{' '.join(seen[i] for i in rare[0])!r:.60}, occur under min_count={min_count} "
            "times, and are not joined; for a corpus of token lists, give them as lists too"
        )

    spelled = [tuple(seen[i] for i in phrase) for phrase in phrases]
    # If the text has such a token already, the two become one word.
    numbers = seen.numbers_of(Tokens.of_list([PHRASE_SEPARATOR.join(each) for each in spelled]))
    number_of = np.concatenate([np.arange(words), numbers, [SENTENCE_END]]).astype(np.int32)
    join, counts = _sparing(phrases, {*added}, words), np.zeros(len(seen) + 1, np.int64)

    def joined(piece: Ids) -> Ids:
        np.add.at(counts, ids := number_of.take(join(piece)), 1)
        return ids

    rewrite(joined, file, threads=1)
    return dict(zip(spelled, numbers.tolist(), strict=True)), counts[:-1]


def _numbered(phrases: Sequence[Phrase], seen: Numbering) -> list[tuple[int, ...]]:
    numbers = iter(seen.numbers_of(Tokens.of_list([w for each in phrases for w in each])).tolist())
    return [tuple(next(numbers) for _ in phrase) for phrase in phrases]


def _sparing(phrases: list[tuple[int, ...]], added: set, words: int) -> Callable[[Ids], Ids]:
    """Returns a function for one pass over the corpus, which must get the pieces in order."""
    joiner, owed = Joiner(phrases, words), np.zeros(words, np.int64)
    is_exempt = np.array([phrase in added for phrase in phrases], np.bool_)
    return lambda ids: joiner.join_leaving_some_apart(ids, owed, is_exempt)
