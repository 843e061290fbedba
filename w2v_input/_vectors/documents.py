"""Cuts new text into words as training did, and pools their vectors."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.fields import checked_text, checked_tokens
from .._corpus.options import Tokenizer
from .._corpus.phrases import PHRASE_SEPARATOR, Joiner
from .._corpus.tokenizers import split_lines
from .._corpus.vocabulary import Phrase
from .._io.errors import InputError, warn
from .contents import Contents, unit
from .queries import NO_ROW
from .subwords import weighted_means

_BATCH_SIZE = 1 << 20  # In characters, of which a token in a list counts as a few.
_TOKEN_SIZE = 6
_HALF_WEIGHT = 1e-3  # The share of the corpus at which a word counts half.
_TOKENS_TO_JUDGE = 20
_TEXT_END, _LINE_END, _IN_NO_PHRASE = -1, -2, -3


class Batch(NamedTuple):
    """Text i has the words `distinct[j]`, for each j in `numbers[edges[i] : edges[i + 1]]`."""

    distinct: list[str]
    numbers: NDArray[np.intp]
    edges: NDArray[np.intp]


def checked_for_strings(tokenizer: Tokenizer) -> Tokenizer:
    """Refuses the two names that a model stores when it has no tokenizer to give."""
    if tokenizer == "callable":
        raise InputError(
            "the tokenizer was a function, which is not saved; set vectors.tokenizer to it"
        )
    if tokenizer == "none":
        raise InputError("the model was trained on items, so give a list of them for each text")
    return tokenizer


def built_in_tokenizer(tokenizer: Tokenizer, holder: str) -> str:
    """Returns "words" or "whitespace", the tokenizers that can run outside Python."""
    if tokenizer == "none":
        raise InputError(f"{holder} is for texts, and the model was trained on items")
    if tokenizer == "callable" or not isinstance(tokenizer, str):
        raise InputError(
            f"{holder} cannot hold a tokenizer in Python; set vectors.tokenizer to "
            '"whitespace", and give it texts with spaces between your own tokens'
        )
    return tokenizer


def word_weights(counts: NDArray, rows: NDArray | slice = slice(None)) -> NDArray[np.float32]:
    """Returns the weights of smooth inverse frequency (SIF)."""
    half = _HALF_WEIGHT * max(1, counts.sum())
    return (half / (half + counts[rows])).astype(np.float32)


class Splitter:
    """Cuts texts by a tokenizer, and then joins their phrases."""

    def __init__(self, tokenizer: Tokenizer, phrases: Sequence[Phrase]) -> None:
        self.tokenizer, self.phrases = tokenizer, phrases

    def batches(self, texts: Iterable[Any]) -> Iterator[Batch]:
        """Yields at least one batch. Each text is a string, a list of tokens, or missing."""
        batch: list[str | list[str]] = []
        size = 0
        for number, text in enumerate(texts, 1):
            if isinstance(text, Iterable) and not isinstance(text, str | bytes):
                tokens = checked_tokens(text, number, is_basket=self.tokenizer == "none")
                batch.append(list(filter(None, tokens)))
                size += _TOKEN_SIZE * (1 + len(batch[-1]))
            else:
                batch.append(checked_text(text, f"text {number:,}"))
                size += 1 + len(batch[-1])
            if size >= _BATCH_SIZE:
                yield self._split(batch)
                batch, size = [], 0
        yield self._split(batch)

    def _split(self, texts: list[str | list[str]]) -> Batch:
        strings = "\n".join(text for text in texts if text and isinstance(text, str))
        lines = iter(split_lines(strings, checked_for_strings(self.tokenizer)) if strings else ())
        tokens: list[Any] = []
        for text in texts:
            if text and isinstance(text, str):
                for line in itertools.islice(lines, text.count("\n") + 1):
                    tokens += line
                    tokens.append(_LINE_END)
            else:
                tokens += text
            tokens.append(_TEXT_END)

        numbering: dict[Any, int] = defaultdict(itertools.count().__next__)
        numbering.update({_TEXT_END: _TEXT_END, _LINE_END: _LINE_END})
        numbers = np.fromiter(map(numbering.__getitem__, tokens), np.intp, len(tokens))
        distinct = list(numbering)[2:]
        if self.phrases:
            distinct, numbers = self._joined(distinct, numbers)
        is_word = numbers >= 0
        edges = np.append(0, np.cumsum(is_word)[numbers == _TEXT_END])
        return Batch(distinct, numbers[is_word], edges)

    def _joined(self, distinct: list[str], numbers: NDArray) -> tuple[list[str], NDArray]:
        """Joins the phrases, and numbers the distinct words anew."""
        ids, names, joiner = self._table
        # A word that is in no phrase passes through as a negative id.
        own = [ids.get(word, _IN_NO_PHRASE - i) for i, word in enumerate(distinct)]
        joined = joiner.join(np.array([*own, _LINE_END, _TEXT_END])[numbers]).astype(np.intp)
        is_word = (joined != _TEXT_END) & (joined != _LINE_END)
        used, joined[is_word] = np.unique(joined[is_word], return_inverse=True)
        words = [names[i] if i >= 0 else distinct[_IN_NO_PHRASE - i] for i in used.tolist()]
        return words, joined

    @cached_property
    def _table(self) -> tuple[dict[str, int], list[str], Joiner]:
        """Returns the ids of the phrases' words, the spelling of each id, and their `Joiner`."""
        ids: dict[str, int] = {}
        phrases = [tuple(ids.setdefault(word, len(ids)) for word in each) for each in self.phrases]
        names = [*ids, *map(PHRASE_SEPARATOR.join, self.phrases)]
        return ids, names, Joiner(phrases, len(ids))


def embed_batches(
    contents: Contents,
    rows_of: Mapping[str, int],
    spelled: Callable[[str], str],
    batches: Iterable[Batch],
) -> Iterator[NDArray[np.float32]]:
    """Yields each text's unit vector. `spelled` gives a token the model's own spelling."""
    tokens = known = 0
    counts = contents.likely_counts()
    for distinct, numbers, edges in batches:
        distinct = [word if word.islower() else spelled(word) for word in distinct]
        rows = np.array([rows_of.get(word, NO_ROW) for word in distinct], np.intp)
        is_known = rows != NO_ROW

        weights = np.ones(len(rows))
        weights[is_known] = word_weights(counts, rows[is_known])
        table = np.zeros((len(rows), contents.vectors.shape[1]), np.float32)
        table[is_known] = contents.vectors[rows[is_known]]
        if contents.subwords:
            unknown = np.flatnonzero(~is_known)
            table[unknown] = contents.subwords.means([distinct[i] for i in unknown.tolist()])[0]
        yield unit(weighted_means(table, weights[numbers], numbers, edges))

        tokens += len(numbers)
        known += int(is_known[numbers].sum())
    if tokens >= _TOKENS_TO_JUDGE and 2 * known < tokens:
        warn(
            "most of the texts' words are not in the vocabulary; if its words keep their "
            'punctuation, set vectors.tokenizer to "whitespace" (--tokenizer)'
        )
