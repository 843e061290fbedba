"""The words that get vectors, and the checks on lists of words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError

Phrase = tuple[str, ...]
TOKENIZERS = "words", "whitespace", "callable", "none"  # Their names in saved files.


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A word's id is its position in `words`."""

    words: list[str]
    counts: NDArray[np.int64]
    phrases: Sequence[Phrase] = ()  # The parts of each joined word, such as new_york.

    def __len__(self) -> int:
        return len(self.words)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} words, from {self.words[0]!r:.60}>"


class WantedPhrases(NamedTuple):
    """The phrases to join in a corpus."""

    threshold: float | None = None  # The score that a collocation needs. None looks for none.
    added: Sequence[Phrase] = ()  # The user's, which are always joined.
    inherited: Sequence[Phrase] = ()  # From the model that the run continues.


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
