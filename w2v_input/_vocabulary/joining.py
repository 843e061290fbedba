"""Joins the words of known phrases, in a stream of word ids."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled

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
