"""Cuts text into tokens."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

# Tokens in reading order. None ends a sentence: no window reaches across it.
Tokens = list[str | None]

_LAST_SPACE = regex.compile(r"\s", regex.REVERSE)


def normalize(text: str) -> str:
    """The spelling that the default tokenizer gives a word."""
    return unicodedata.normalize("NFC", text.lower())


def _blank_non_words(text: str) -> str:
    # One table look-up over the whole chunk, where a regular expression would work word by word.
    code_points = np.frombuffer(normalize(text).encode("utf-32-le"), "<u4")
    return _word_characters().take(code_points).tobytes().decode("utf-32-le")


@cache
def _word_characters() -> NDArray[np.uint32]:
    """Maps each code point to itself if it is part of words or a line feed, else to a space."""
    table = np.arange(sys.maxunicode + 1, dtype="<u4")
    every_character = table.tobytes().decode("utf-32-le", "surrogatepass")
    # Unlike `re`, `regex` counts combining marks and joiners as parts of a word.
    for gap in regex.finditer(r"[^\w\n]+", every_character):
        table[gap.start() : gap.end()] = ord(" ")
    return table


# Each one rewrites text so that whitespace alone separates its tokens.
TOKENIZERS: dict[str, Callable[[str], str]] = {"words": _blank_non_words, "whitespace": str}


def tokenize(chunks: Iterable[str], tokenizer: str) -> Iterator[Tokens]:
    """Tokenizes one text, which may arrive cut at any points. A line is a sentence."""
    for chunk in _recut_at_spaces(chunks):
        tokens: Tokens = []
        for line in TOKENIZERS[tokenizer](chunk).split("\n"):
            tokens += line.split()
            tokens.append(None)
        tokens.pop()  # The last line goes on in the next chunk.
        yield tokens
    yield [None]


def _recut_at_spaces(chunks: Iterable[str]) -> Iterator[str]:
    pending: list[str] = []
    for chunk in chunks:
        if space := _LAST_SPACE.search(chunk):
            yield "".join([*pending, chunk[: space.end()]])
            pending = [chunk[space.end() :]]
        else:
            pending.append(chunk)
    yield "".join(pending)
