"""The words that get vectors, and how often each was seen."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._util.errors import InputError

if TYPE_CHECKING:
    from .._reading.numbering import Numbering

Phrase = tuple[str, ...]
TOKENIZERS = "words", "whitespace", "callable", "none"  # As files name them.


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A word's id is its position in `words`."""

    words: list[str]
    counts: NDArray[np.int64]
    phrases: Sequence[Phrase] = ()  # What the words that were joined are made of.

    def __len__(self) -> int:
        return len(self.words)


def most_frequent(
    words: "Numbering", counts: NDArray[np.int64], min_count: int, limit: int | None
) -> NDArray[np.intp]:
    """Returns the words to keep, as positions, by falling count. Ties go to the one seen first."""
    order = np.argsort(-counts, kind="stable")
    kept = order[: np.count_nonzero(counts >= min_count)][:limit]
    if len(kept) == 0:
        raise InputError(
            f"no word occurs min_count={min_count} times: the most frequent, "
            f"{words[order[0]]!r:.60}, has {counts[order[0]]}; lower --min-count (min_count)"
        )
    if len(kept) == 1:
        advice = "; lower --min-count (min_count)" if len(words) > 1 else ""
        raise InputError(
            f"a vocabulary needs two words, and only {words[kept[0]]!r:.60} occurs "
            f"min_count={min_count} times{advice}"
        )
    return kept


def checked_words(words: Iterable[str] | None, size: int) -> list[str]:
    """Returns the user's name for each of `size` ids. By default "0", "1" and so on."""
    if isinstance(words, Mapping | Set):
        raise InputError(
            f"words must be a list in the order of the ids, got a {type(words).__name__}; "
            "from a dict of word to id, sorted(ids, key=ids.get) makes one"
        )
    names = [str(word) for word in (range(size) if words is None else words)]
    if len(names) != size:
        raise InputError(f"words must name each of the {size} ids, got {len(names)} words")
    [(word, times)] = Counter(names).most_common(1)
    if times > 1:
        raise InputError(f"words must all differ, got {word!r:.60} {times} times")
    return names


def check_shares_words(old: Sequence[str], new: Sequence[str]) -> None:
    if {*new}.isdisjoint(old):
        raise InputError(
            f"none of the corpus's words is among those of start_from, such as "
            f"{old[:3]!r:.100}; if they differ in case, change the tokenizer"
        )


def are_words(stored: object) -> bool:
    return isinstance(stored, list) and {*map(type, stored)} == {str}


def are_phrases(stored: object) -> bool:
    return isinstance(stored, list) and all(are_words(each) and len(each) > 1 for each in stored)
