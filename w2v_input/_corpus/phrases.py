"""Phrases such as new_york: reads the user's own, finds collocations, and joins both as ids.

Collocations are scored by normalized pointwise mutual information (NPMI). With the surprise
s(x) = log(tokens / count of x), two neighbours a and b score (s(a) + s(b)) / s(ab) - 1. That is 0
if they meet by chance, and 1 if neither occurs without the other.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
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
from .tokens import SENTENCE_END, Ids, Numbering, Tokens, map_pieces, rewrite
from .vocabulary import Phrase, WantedPhrases

IdPhrase = tuple[int, ...]

PHRASE_SEPARATOR = "_"
_ONE_APART_IN = 4  # A word stays a word in at least one of this many occurrences.
_NO_PHRASE = -1
_LEAST_EVIDENCE = 5  # Two rare words that meet once have a perfect score.
# A word that makes up such a share of the text needs at least such a score.
_COMMON_SHARES, _COMMON_SCORES = (4e-3, 1e-3), (0.8, 0.6)
_PAIRS_AT_ONCE = 1 << 22


def read_phrases(given: Any, reading: ReadingOptions) -> list[str | Phrase]:
    """Returns the user's phrases, each a text or its tokens."""
    is_path = isinstance(given, str | os.PathLike)
    if is_path and os.path.exists(path := os.path.expanduser(given)):
        texts = decode_file(path, reading.encoding, reading.errors)
        given = [line for _, chunks in texts for line in whole_lines(chunks)]
    elif is_path or not isinstance(given, Iterable):
        raise InputError(
            f"add_phrases must be a file or a list of phrases, and there is no file {given!r:.200}"
        )
    return [
        tuple(map(str, each))
        if isinstance(each, Iterable) and not isinstance(each, str | set | frozenset)
        else checked_text(each, "each of add_phrases")
        for each in given
    ]


def tokenized_phrases(given: Any, tokenizer: Tokenizer) -> list[Phrase]:
    """Returns what `read_phrases` gave as tokens, sorted, each once."""
    phrases = {
        each if isinstance(each, tuple) else tuple(chain(*split_lines(each, tokenizer)))
        for each in given
    }
    if words := sorted(phrase[0] for phrase in phrases if len(phrase) == 1):
        warn(
            f"{len(words):,} of the added phrases, such as {words[0]!r:.60}, are single words, "
            "and are left out; put spaces between a phrase's words"
        )
    return sorted(phrase for phrase in phrases if len(phrase) > 1)


def join_phrases(
    file: IO[bytes],
    seen: Numbering,
    counts: NDArray[np.int64],
    wanted: WantedPhrases,
    min_count: int,
    threads: int,
) -> tuple[dict[Phrase, int], NDArray[np.int64]]:
    """Rewrites a file of numbers with its phrases joined, and adds the phrases to `seen`.

    Returns each joined phrase with its number, and the new count of each number.
    """
    added, inherited = as_numbers(wanted.added, seen), as_numbers(wanted.inherited, seen)
    words, found = len(seen), []
    if wanted.threshold is not None:
        counts = np.pad(counts, (0, words - len(counts)))
        evidence = max(min_count, _LEAST_EVIDENCE)
        found = find_collocations(file, counts, evidence, wanted.threshold, threads)
    phrases = list(dict.fromkeys([*added, *inherited, *found]))

    # Phrases overlap, so a trial pass counts them. One too rare for a vector must stay words.
    times = np.zeros(len(phrases), np.int64)
    for ids in map_pieces(Joiner(phrases, words, always={*added}).join, file, threads=1):
        np.add.at(times, ids[ids >= words] - words, 1)
    phrases = list(compress(phrases, times >= max(1, min_count)))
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
    joiner = Joiner(phrases, words, always={*added})
    counts = np.zeros(len(seen) + 1, np.int64)

    def joined(piece: Ids) -> Ids:
        ids = number_of.take(joiner.join(piece))
        np.add.at(counts, ids, 1)
        return ids

    rewrite(joined, file, threads=1)
    return dict(zip(spelled, numbers.tolist(), strict=True)), counts[:-1]


def as_numbers(phrases: Sequence[Phrase], seen: Numbering) -> list[IdPhrase]:
    numbers = iter(seen.numbers_of(Tokens.of_list([*chain(*phrases)])).tolist())
    return [tuple(next(numbers) for _ in phrase) for phrase in phrases]


class Joiner:
    """Joins phrases from left to right, the longest first. Phrase i gets the id `word_count + i`.

    With `always`, it leaves the other phrases apart often enough that each word keeps a quarter of
    its occurrences, or "kong" would have no vector. It must then get a corpus's pieces in order.
    """

    def __init__(
        self, phrases: Sequence[IdPhrase], word_count: int, always: set[IdPhrase] | None = None
    ) -> None:
        # A trie. The first nodes are the words, and branch k leads to the node `word_count + k`.
        starts = {phrase[:size] for phrase in phrases for size in range(2, len(phrase) + 1)}
        branches = sorted(starts, key=lambda start: (len(start), start))
        node = {start: word_count + k for k, start in enumerate(branches)}
        parents = [node.get(start[:-1], start[0]) for start in branches]
        first_branches = np.searchsorted(parents, np.arange(word_count + len(branches) + 1))
        numbers = {phrase: number for number, phrase in enumerate(phrases)}
        endings = [numbers.get(start, _NO_PHRASE) for start in branches]
        lists = first_branches, [start[-1] for start in branches], endings
        self._trie = word_count, *(np.array(each, np.int32) for each in lists)
        # A word whose entry is 0 or more is owed an occurrence as a word of its own.
        self._owed = np.zeros(0 if always is None else word_count, np.int64)
        self._is_exempt = np.array([phrase in (always or ()) for phrase in phrases], np.bool_)

    def join(self, ids: NDArray) -> Ids:
        """Returns the ids with their phrases joined. A negative id is in none, and stays."""
        joined = np.array(ids, np.int32)
        return joined[: _join(joined, *self._trie, self._owed, self._is_exempt)]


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
        end = at + 1
        is_owed = len(owed) > 0 and node >= 0 and owed[node] >= 0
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


def find_collocations(
    file: IO[bytes], counts: NDArray, min_count: int, threshold: float, threads: int
) -> list[IdPhrase]:
    """Returns pairs of words, and those pairs with a neighbour: two to four ids."""
    words, tokens = len(counts), int(counts.sum())

    def surprise_of(counts: NDArray) -> NDArray[np.float32]:
        return np.log(tokens / counts).astype(np.float32)

    def find_pairs(counts: NDArray, joiner: Joiner | None) -> tuple[list[IdPhrase], NDArray]:
        """Returns the pairs that pass, with their counts. With `joiner`, each holds a phrase."""
        # NaN fails every comparison. The last place is for the end of a sentence.
        surprise = surprise_of(np.append(np.where(counts < min_count, np.nan, counts), np.nan))
        by_share = np.interp(surprise, -np.log(_COMMON_SHARES), _COMMON_SCORES, right=0)
        needed = np.maximum(by_share, threshold).astype(np.float32)

        def candidates(piece: Ids) -> NDArray[np.int64]:
            units, first_new = (joiner.join(piece), words) if joiner else (piece, 0)
            each, asked = surprise.take(units), needed.take(units)
            least, most = np.minimum(each[:-1], each[1:]), np.maximum(each[:-1], each[1:])
            # A pair is no more frequent than its rarer half, so it scores at most least / most.
            may_pass = least >= np.maximum(asked[:-1], asked[1:]) * most
            at = np.flatnonzero(may_pass & (np.maximum(units[:-1], units[1:]) >= first_new))
            return np.sort(units[at].astype(np.int64) << 32 | units[at + 1])

        def passing(keys: NDArray[np.int64]) -> NDArray[np.int64]:
            keys, times = np.unique(keys, return_counts=True)
            found = np.array([keys >> 32, keys & 0xFFFFFFFF, times])[:, times >= min_count]
            scores = surprise[found[:2]].sum(axis=0) / surprise_of(found[2]) - 1
            return found[:, scores >= needed[found[:2]].max(axis=0)]

        pieces = map_pieces(candidates, file, threads)
        groups = _by_first_id(pieces, counts, os.path.dirname(file.name))
        firsts, seconds, times = np.hstack([*map_ahead(passing, groups, 2, threads)])
        return list(zip(firsts.tolist(), seconds.tolist(), strict=True)), times

    def words_of(unit: int) -> IdPhrase:
        return (unit,) if unit < words else pairs[unit - words]

    pairs, pair_counts = find_pairs(counts, None)
    if not pairs:
        return []
    longer, _ = find_pairs(np.append(counts, pair_counts), Joiner(pairs, words))
    return [*pairs, *(words_of(first) + words_of(second) for first, second in longer)]


def _by_first_id(pieces: Iterator[NDArray], counts: NDArray, folder: str) -> Iterator[NDArray]:
    """Regroups sorted pieces of keys, by way of the disk, so that equal keys come together."""
    totals = np.cumsum(counts)
    firsts = np.searchsorted(totals, np.arange(_PAIRS_AT_ONCE, totals[-1], _PAIRS_AT_ONCE))
    bounds = np.unique([0, *firsts, len(counts)]).astype(np.int64) << 32
    with tempfile.TemporaryFile(dir=folder) as scratch:
        spill = Spill(scratch)
        cuts = np.array([spill.put(keys) // 8 + keys.searchsorted(bounds) for keys in pieces])
        for starts, stops in pairwise(cuts.T):
            group = np.empty(sum(stops - starts), np.int64)
            parts = np.split(group, np.cumsum(stops - starts)[:-1])
            for start, part in zip(starts, parts, strict=True):
                spill.get(8 * start, part)
            yield group
