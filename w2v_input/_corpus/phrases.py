"""Joins the words of known phrases, in a stream of word ids.

Finds collocations by normalized pointwise mutual information (NPMI).

With s(x) = log(tokens / count of x), two neighbours a and b score (s(a) + s(b)) / s(ab) - 1. That
is 0 if they meet by chance, and 1 if neither occurs without the other.

Rewrites a numbered corpus with its phrases joined, before the vocabulary is chosen.
"""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._io.compiling import compiled
from .._io.errors import InputError, warn
from .._io.files import Spill
from .._io.process import map_ahead
from .fields import checked_text
from .files import decode_file, whole_lines
from .options import ReadingOptions, Tokenizer
from .tokenizers import split_lines
from .tokens import SENTENCE_END, Numbering, Tokens
from .vocabulary import Ids, Phrase, WantedPhrases, map_pieces, rewrite

PHRASE_SEPARATOR = "_"
_ONE_APART_IN = 4
_NO_PHRASE = -1


class Joiner:
    """From left to right, the longest phrase wins. Phrase i gets the id `word_count + i`."""

    def __init__(self, phrases: Sequence[tuple[int, ...]], word_count: int) -> None:
        # A trie. The first nodes are the words, and branch k leads to the node `word_count + k`.
        starts = {phrase[:size] for phrase in phrases for size in range(2, len(phrase) + 1)}
        branches = sorted(starts, key=lambda start: (len(start), start))
        node = {start: word_count + k for k, start in enumerate(branches)}
        parents = [node.get(start[:-1], start[0]) for start in branches]
        first_branches = np.searchsorted(parents, np.arange(word_count + len(branches) + 1))
        numbers = {phrase: number for number, phrase in enumerate(phrases)}
        endings = [numbers.get(start, _NO_PHRASE) for start in branches]
        lists = first_branches, [start[-1] for start in branches], endings
        self._trie = [np.array(each, np.int32) for each in lists]
        self._word_count = word_count

    def join(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """Joins every phrase. A negative id is in none, and stays."""
        return self.join_leaving_some_apart(ids, np.zeros(0, np.int64), np.zeros(0, np.bool_))

    def join_leaving_some_apart(
        self, ids: NDArray, owed: NDArray, is_exempt: NDArray
    ) -> NDArray[np.int32]:
        """Leaves enough phrases apart that each word keeps a quarter of its occurrences.

        Otherwise "kong" would have no vector, and "york" none that means the city. `owed` has a 0
        for each word at first, and goes from call to call. Phrases with `is_exempt` are exempt.
        """
        joined = np.array(ids, np.int32)
        return joined[: _join(joined, self._word_count, *self._trie, owed, is_exempt)]


@compiled
def _join(
    ids: NDArray,
    word_count: int,
    first_branches: NDArray,
    words: NDArray,
    endings: NDArray,
    owed: NDArray,
    is_exempt: NDArray,
) -> int:
    """Rewrites the ids in place, and returns their new number."""
    at = size = 0
    while at < len(ids):
        node = found = ids[at]
        end, is_owed = at + 1, len(owed) > 0 and node >= 0 and owed[node] >= 0
        for ahead in range(at + 1, len(ids) if node >= 0 else 0):
            branch, stop = first_branches[node], first_branches[node + 1]
            while stop - branch > 1:
                middle = (branch + stop) // 2
                branch, stop = (middle, stop) if words[middle] <= ids[ahead] else (branch, middle)
            if branch == stop or words[branch] != ids[ahead]:
                break
            node, phrase = word_count + branch, endings[branch]
            is_owed |= len(owed) > 0 and owed[ids[ahead]] >= 0
            if phrase != _NO_PHRASE and (not is_owed or is_exempt[phrase]):
                found, end = word_count + phrase, ahead + 1
        if len(owed) and found >= 0:
            for each in range(at, end):
                owed[ids[each]] += 1 - _ONE_APART_IN * (end == at + 1)
        ids[size] = found
        at, size = end, size + 1
    return size


# The least score, by the share of the text that the more frequent half makes up.
_COMMON_SHARES, _COMMON_SCORES = (4e-3, 1e-3), (0.8, 0.6)
_PAIRS_AT_ONCE = 1 << 22


def find_collocations(
    file: IO[bytes], counts: NDArray, min_count: int, threshold: float, threads: int
) -> list[tuple[int, ...]]:
    """Returns phrases of two to four ids. A second round pairs the first one's with a neighbour."""
    words, tokens = len(counts), int(counts.sum())
    search = _Search(file, tokens, min_count, threshold, threads)
    pairs, pair_counts = search.pairs(counts, lambda ids: ids, newest=0)
    if not pairs:
        return []
    longer, _ = search.pairs(np.append(counts, pair_counts), Joiner(pairs, words).join, words)

    def spelled(unit: int) -> tuple[int, ...]:
        return (unit,) if unit < words else pairs[unit - words]

    return [*pairs, *(spelled(first) + spelled(second) for first, second in longer)]


class _Search:
    def __init__(
        self, file: IO[bytes], tokens: int, min_count: int, threshold: float, threads: int
    ) -> None:
        self._file, self._tokens, self._min_count = file, tokens, min_count
        self._threshold, self._threads = threshold, threads

    def pairs(
        self, counts: NDArray, as_units: Callable[[Ids], Ids], newest: int
    ) -> tuple[list[tuple[int, ...]], NDArray]:
        """Returns the pairs that pass and have an id from `newest` up, with their counts."""
        # NaN fails every comparison. The last place is for the end of a sentence.
        surprise = self._surprise(
            np.append(np.where(counts < self._min_count, np.nan, counts), np.nan)
        )

        needed = self._needed(surprise)

        def candidates(piece: Ids) -> NDArray[np.int64]:
            units = as_units(piece)
            each = surprise.take(units)
            least, most = np.minimum(each[:-1], each[1:]), np.maximum(each[:-1], each[1:])
            # A pair is no more frequent than its rarer half, so it scores at most least / most.
            asked = needed.take(units)
            may_pass = least >= np.maximum(asked[:-1], asked[1:]) * most
            at = np.flatnonzero(may_pass & (np.maximum(units[:-1], units[1:]) >= newest))
            return np.sort(units[at].astype(np.int64) << 32 | units[at + 1])

        def passing(keys: NDArray[np.int64]) -> NDArray[np.int64]:
            keys, times = np.unique(keys, return_counts=True)
            found = np.array([keys >> 32, keys & 0xFFFFFFFF, times])[:, times >= self._min_count]
            scores = surprise[found[:2]].sum(axis=0) / self._surprise(found[2]) - 1
            return found[:, scores >= needed[found[:2]].max(axis=0)]

        groups = self._by_first_id(map_pieces(candidates, self._file, self._threads), counts)
        firsts, seconds, times = np.hstack([*map_ahead(passing, groups, 2, self._threads)])
        return list(zip(firsts.tolist(), seconds.tolist(), strict=True)), times

    def _surprise(self, counts: NDArray) -> NDArray[np.float32]:
        return np.log(self._tokens / counts).astype(np.float32)

    def _needed(self, surprise: NDArray) -> NDArray[np.float32]:
        """Returns the score that each word asks of its pairs. "the" and "as" ask the most."""
        by_share = np.interp(surprise, -np.log(_COMMON_SHARES), _COMMON_SCORES, right=0)
        return np.maximum(by_share, self._threshold).astype(np.float32)

    def _by_first_id(self, pieces: Iterator[NDArray], counts: NDArray) -> Iterator[NDArray]:
        """Regroups sorted pieces of keys, by way of the disk, so that equal keys come together."""
        totals = np.cumsum(counts)
        firsts = np.searchsorted(totals, np.arange(_PAIRS_AT_ONCE, totals[-1], _PAIRS_AT_ONCE))
        bounds = np.unique([0, *firsts, len(counts)]).astype(np.int64) << 32
        with tempfile.TemporaryFile(dir=os.path.dirname(self._file.name)) as scratch:
            spill = Spill(scratch)
            cuts = np.array([spill.put(keys) // 8 + keys.searchsorted(bounds) for keys in pieces])
            for starts, stops in itertools.pairwise(cuts.T):
                group = np.empty(sum(stops - starts), np.int64)
                for start, part in zip(
                    starts, np.split(group, np.cumsum(stops - starts)), strict=False
                ):
                    spill.get(8 * start, part)
                yield group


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


def read_phrases(given: Any, reading: ReadingOptions) -> list[str | tuple[str, ...]]:
    """Returns the user's phrases, each a text or its tokens."""
    if isinstance(given, str | os.PathLike):
        if not os.path.exists(path := os.path.expanduser(given)):
            raise InputError(
                f"add_phrases must be a file or a list of phrases, and {path!r:.200} is missing"
            )
        texts = decode_file(path, reading.encoding, reading.errors)
        given = [line for _, chunks in texts for line in whole_lines(chunks)]
    if not isinstance(given, Iterable):
        raise InputError(f"add_phrases must be a file or a list of phrases, got {given!r:.60}")
    return [
        tuple(map(str, each))
        if isinstance(each, Iterable) and not isinstance(each, str)
        else checked_text(each, "each of add_phrases")
        for each in given
    ]


def tokenized_phrases(given: Any, tokenizer: Tokenizer) -> list[tuple[str, ...]]:
    """Returns what `read_phrases` gave as tokens, sorted, each once."""
    phrases = {phrase for each in given if (phrase := _as_tokens(each, tokenizer))}
    if words := sorted(phrase[0] for phrase in phrases if len(phrase) == 1):
        warn(
            f"{len(words):,} of the added phrases, such as {words[0]!r:.60}, are single words, "
            "and are left out; put spaces between a phrase's words"
        )
    return sorted(phrase for phrase in phrases if len(phrase) > 1)


def _as_tokens(phrase: str | tuple[str, ...], tokenizer: Tokenizer) -> tuple[str, ...]:
    if isinstance(phrase, tuple):
        return phrase
    return tuple(token for line in split_lines(phrase, tokenizer) for token in line)
