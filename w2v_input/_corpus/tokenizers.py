"""Cuts text into tokens, by a built-in rule or by the user's function."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from .._io.errors import InputError
from .files import normalize, whole_lines
from .options import ReadingOptions, Tokenizer
from .tokens import Tokens, batched

MAX_TOKEN_LENGTH = 1_000_000
LINE_END = "\x1c"  # White space to Python alone, so it is in no token, and can be one elsewhere.
_CHARACTERS_TO_JUDGE = 1 << 24

_INVISIBLE = "\u00ad\u2060"  # The soft hyphen and the word joiner stand inside words.
_ATTACHED = r"[\p{M}\p{Join_Control}]"
_ODD_SPACES = re.compile(r"[^\S \n]")  # `re` has the whitespace of `str.split`.
_STRAY_MARKS = regex.compile(rf"(?<!\S){_ATTACHED}+")  # Such as those of an emoji.
# Longer than nearly all words, in the scripts that are written without spaces.
CLAUSE = regex.compile(r"[\p{Han}\p{Hira}\p{Kana}]{5,}|[\p{Thai}\p{Lao}\p{Khmr}\p{Mymr}]{15,}")


def _words_only(text: str) -> str:
    """Normalizes text, with a space for each character outside words."""
    for character in _INVISIBLE:
        text = text.replace(character, "")
    # One table look-up over the whole chunk, where a regular expression would work word by word.
    in_words, is_attached = _character_maps()
    kept = in_words.take(np.frombuffer(f" {text}".encode("utf-32-le"), "<u4"))
    words = kept.tobytes().decode("utf-32-le")
    if not words.isascii() and np.any(is_attached.take(kept[1:]) & (kept[:-1] <= ord(" "))):
        words = _STRAY_MARKS.sub("", words)
    return normalize(words)


@cache
def _character_maps() -> tuple[NDArray[np.uint32], NDArray[np.bool_]]:
    """Returns, by code point: itself or outside words a space; and whether it is a mark."""
    kept = np.arange(sys.maxunicode + 1, dtype="<u4")
    every_character = _every_character()
    # Unlike `re`, `regex` counts combining marks and joiners as parts of a word.
    for gap in regex.finditer(r"[^\w\n]+", every_character):
        kept[gap.start() : gap.end()] = ord(" ")
    is_attached = np.zeros(len(kept), bool)
    for marks in regex.finditer(f"{_ATTACHED}+", every_character):
        is_attached[marks.start() : marks.end()] = True
    return kept, is_attached


def _every_character() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def word_characters() -> list[str]:
    return regex.findall(r"\w", _every_character())


@cache
def cutting_rules(tokenizer: str) -> list[tuple[str, str]]:
    """Returns patterns for other libraries, with replacements that leave spaces between tokens."""
    line_ends = r"[\r\n]+", f" {LINE_END} "
    if tokenizer == "whitespace":
        return [("\ufeff", ""), (listed(r"[^\S \r\n]|[\x1c-\x1f]") + "+", " "), line_ends]
    gaps, stray_marks = listed(r"[^\w \r\n\ud800-\udfff]") + "+", rf"(?:\A| ){listed(_ATTACHED)}+"
    return [(f"[\ufeff{_INVISIBLE}]", ""), (gaps, " "), line_ends, (stray_marks, " ")]


def listed(character: str) -> str:
    """Rewrites a pattern for one character as ranges, which mean the same in any library."""
    runs = regex.finditer(f"(?:{character})+", _every_character())
    return "[" + "".join(rf"\x{{{x.start():x}}}-\x{{{x.end() - 1:x}}}" for x in runs) + "]"


# For each built-in tokenizer: a function that leaves only spaces and line feeds between the
# tokens, and a pattern for a character at which a text may be cut.
_BUILT_IN: dict[str, tuple[Callable[[str], str], str]] = {
    "words": (_words_only, rf"[^\w{_INVISIBLE}]"),
    "whitespace": (partial(_ODD_SPACES.sub, " "), r"[\s\x1c-\x1f]"),
}


class SpacesCheck:
    """Refuses text that largely lacks spaces, unless a tokenizer was named."""

    def __init__(self, name: str, options: ReadingOptions) -> None:
        self._name = name
        self._seen = 0
        self._in_clauses = 0.0
        self._is_done = options.tokenizer != "words" or "tokenizer" in options.given

    def watch(self, chunks: Iterable[str]) -> Iterator[str]:
        for chunk in chunks:
            if not self._is_done and chunk:
                self._seen += len(chunk)
                sample = chunk[:2000]
                clauses = [] if sample.isascii() else CLAUSE.findall(sample)
                self._in_clauses += len("".join(clauses)) / len(sample) * len(chunk)
                if self._seen >= _CHARACTERS_TO_JUDGE:
                    self.finish()
            yield chunk

    def finish(self) -> None:
        self._is_done = True
        if 3 * self._in_clauses > self._seen:
            raise InputError(
                f"the text of {self._name} has no spaces between its words, so whole clauses would "
                "become words; segment it first, or in Python give a function, as in "
                "tokenizer=jieba.lcut; to cut it at spaces and punctuation all the same, give "
                "--tokenizer words (tokenizer='words')"
            )


def tokenize(name: str, chunks: Iterable[str], tokenizer: Tokenizer) -> Iterator[Tokens]:
    """Tokenizes one text, which may arrive cut at any points. A line is a sentence."""
    return (job() for job in tokenizing_jobs(name, chunks, tokenizer))


def tokenizing_jobs(
    name: str, chunks: Iterable[str], tokenizer: Tokenizer
) -> Iterator[Callable[[], Tokens]]:
    """Like `tokenize`, but leaves the work on each batch to a function that any thread may call."""
    if callable(tokenizer):  # A user's function may not be thread-safe, so it is called here.
        lines = filter(str.strip, whole_lines(chunks))
        for tokens in batched(_checked_call(tokenizer, line[:-1]) for line in lines):
            yield partial(lambda done: done, tokens)
        return
    rewrite, separator = _BUILT_IN[tokenizer]
    for chunk in _recut(name, chunks, separator):
        yield partial(lambda text: Tokens.of_text(rewrite(text)), chunk)
    yield partial(Tokens.of_text, "\n")


def split_lines(text: str, tokenizer: Tokenizer) -> list[list[str]]:
    """Returns the tokens of each line, as `tokenize` finds them. A blank line has its list too."""
    if callable(tokenizer):
        return [_checked_call(tokenizer, line) if line.strip() else [] for line in text.split("\n")]
    rewrite, _ = _BUILT_IN[tokenizer]
    return [line.split() for line in rewrite(text).split("\n")]


def _checked_call(tokenizer: Callable[[str], Any], line: str) -> list[str]:
    """Calls the user's tokenizer, and drops its blank tokens."""
    result = tokenizer(line)
    is_list = isinstance(result, Iterable) and not isinstance(result, str | Mapping)
    tokens: list[Any] = list(result) if is_list else [None]
    if not all(isinstance(token, str) for token in tokens):
        raise InputError(
            "tokenizer must return a list of strings, "
            f"and for {line!r:.40} it gave {tokens if is_list else result!r:.60}"
        )
    return list(filter(str.strip, tokens))


def _recut(name: str, chunks: Iterable[str], separator: str) -> Iterator[str]:
    """Regroups chunks, each under the token limit, so that none ends in a token."""
    first, last = regex.compile(separator), regex.compile(separator, regex.REVERSE)
    pending, line = "", 1
    for chunk in chunks:
        end = first.search(chunk)
        if len(pending) + (end.start() if end else len(chunk)) > MAX_TOKEN_LENGTH:
            raise InputError(
                f"line {line} of {name!r} has a token of over {MAX_TOKEN_LENGTH:,} characters, "
                f"beginning {pending[:20]!r}; put spaces between its words, or if punctuation "
                "separates them, use --tokenizer words"
            )
        if cut := last.search(chunk):
            yield pending + chunk[: cut.end()]
            pending, line = chunk[cut.end() :], line + chunk.count("\n")
        else:
            pending += chunk
    yield pending
