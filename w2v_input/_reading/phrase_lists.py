"""Reads the user's own phrases, from a file or a list."""

import os
from collections.abc import Iterable
from typing import Any

from .._util.errors import InputError, warn
from .decoding import decode_file, whole_lines
from .fields import checked_text
from .options import ReadingOptions, Tokenizer
from .tokenizers import split_lines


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
