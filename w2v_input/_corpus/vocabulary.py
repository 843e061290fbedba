"""The words that get vectors, and how often each was seen.

The options that join words into phrases.

The scratch file that holds a corpus as int32 ids, so that memory need not.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError
from .._io.process import map_ahead

if TYPE_CHECKING:
    from .tokens import Numbering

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


class WantedPhrases(NamedTuple):
    threshold: float | None = None  # None finds none.
    added: Sequence[Phrase] = ()  # The user's, which are always joined.
    inherited: Sequence[Phrase] = ()  # From the model that the run continues.


Result = TypeVar("Result")
Ids = NDArray[np.int32]
_PIECE = 1 << 19
_PIECES_AHEAD = 4


def map_pieces(
    function: Callable[[Ids], Result], file: IO[bytes], threads: int
) -> Iterator[Result]:
    """Yields the result for each piece of the file. One thread also calls in that order."""
    return map_ahead(function, _read_pieces(file), _PIECES_AHEAD, threads)


def rewrite(function: Callable[[Ids], Ids], file: IO[bytes], threads: int) -> None:
    """Replaces each piece by one that is no longer, so writing never overtakes reading."""
    size = 0
    for ids in map_pieces(function, file, threads):
        file.seek(size)
        size += file.write(ids.data)
    file.truncate(size)


def _read_pieces(file: IO[bytes]) -> Iterator[Ids]:
    for start in range(0, file.seek(0, 2), 4 * _PIECE):
        file.seek(start)
        yield np.frombuffer(file.read(4 * _PIECE), np.int32)
