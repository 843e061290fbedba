"""Cuts text into tokens, by a built-in rule or by the user's function."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from .._io.compiling import compiled
from .._io.errors import InputError
from .files import normalize, whole_lines
from .options import ReadingOptions, Tokenizer
from .tokens import CODEC, LINE_FEED, SPACE, Tokens, batched

MAX_TOKEN_LENGTH = 1_000_000
LINE_END = "\x1c"  # White space to Python alone, so it is in no token, and can be one elsewhere.
_CHARACTERS_TO_JUDGE = 1 << 24

_INVISIBLE = "\u00ad\u2060"  # The soft hyphen and the word joiner stand inside words.
_ATTACHED = r"[\p{M}\p{Join_Control}]"
# What `normalize` may change, other than by lowering a letter wherever it stands.
_UNSETTLED = r"[\p{M}\p{NFC_QC=No}\p{NFC_QC=Maybe}Σİ]"
# Unlike `re`, `regex` counts combining marks and joiners as parts of a word.
_SEPARATORS = {"words": rf"[^\w{_INVISIBLE}]", "whitespace": r"[\s\x1c-\x1f]"}
_LONGER_FROM = 0x80, 0x800, 0x10000  # The code points at which UTF-8 takes another byte.
# Longer than nearly all words, in the scripts that are written without spaces.
CLAUSE = regex.compile(r"[\p{Han}\p{Hira}\p{Kana}]{5,}|[\p{Thai}\p{Lao}\p{Khmr}\p{Mymr}]{15,}")


class _Spelling(NamedTuple):
    """What a tokenizer does with each code point."""

    becomes: NDArray[np.uint32]  # A space outside tokens, or else a character of the same size.
    is_attached: NDArray[np.bool_]  # Dropped unless it follows a letter, as in an emoji.
    is_unsettled: NDArray[np.bool_]


def _spaced_out(text: str, tokenizer: str) -> bytearray:
    """Returns a built-in tokenizer's tokens in UTF-8, between spaces and line feeds."""
    for character in _INVISIBLE if tokenizer == "words" else "":
        text = text.replace(character, "")
    data = bytearray(text, *CODEC)
    # Python's string methods hold the GIL, so a text meets them only if it has to.
    if _respell(np.frombuffer(data, np.uint8), *_spelling(tokenizer)):
        return bytearray(normalize(data.decode()), *CODEC)
    return data


@compiled
def _respell(text: NDArray, becomes: NDArray, is_attached: NDArray, is_unsettled: NDArray) -> bool:
    """Changes UTF-8 in place, and returns whether it still needs `normalize`."""
    start, needs_more = 0, False
    while start < len(text):
        lead = text[np.uint64(start)]
        if lead < 0x80:
            text[np.uint64(start)] = becomes[lead]
            start += 1
            continue
        size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
        point = lead & (0x7F >> size)
        for i in range(1, size):
            point = point << 6 | text[start + i] & 0x3F
        is_stray = is_attached[point] and (start == 0 or text[start - 1] <= SPACE)
        is_gap = is_stray or becomes[point] == SPACE
        needs_more |= is_unsettled[point] and not is_gap
        for i in range(size):
            flips = (point ^ becomes[point]) >> 6 * (size - 1 - i) & 0x3F
            text[start + i] = SPACE if is_gap else text[start + i] ^ flips
        start += size
    return needs_more


@cache
def _spelling(tokenizer: str) -> _Spelling:
    points = np.arange(sys.maxunicode + 1, dtype="<u4")
    becomes, is_attached = points, np.zeros(len(points), bool)
    is_unsettled = is_attached
    if tokenizer == "words":
        lowered = _every_character().replace("İ", "i").lower()  # It alone would become two.
        lower = np.frombuffer(lowered.encode("utf-32-le", "surrogatepass"), "<u4")
        is_attached, is_unsettled = _matches(_ATTACHED), _matches(_UNSETTLED)
        is_resized = np.digitize(lower, _LONGER_FROM) != np.digitize(points, _LONGER_FROM)
        is_unsettled |= is_unsettled[lower] | is_resized
        becomes = np.where(is_unsettled, points, lower)
    becomes[_matches(_SEPARATORS[tokenizer])], becomes[LINE_FEED] = SPACE, LINE_FEED
    return _Spelling(becomes, is_attached, is_unsettled)


def _matches(character: str) -> NDArray[np.bool_]:
    """Returns whether the pattern matches each code point."""
    found = np.zeros(sys.maxunicode + 1, bool)
    for run in regex.finditer(f"{character}+", _every_character()):
        found[run.start() : run.end()] = True
    return found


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
    _spelling(tokenizer)  # Once, before the threads all miss it.
    for chunk in _recut(name, chunks, _SEPARATORS[tokenizer]):
        yield partial(lambda text: Tokens.of_text(_spaced_out(text, tokenizer)), chunk)
    yield partial(Tokens.of_text, bytearray(b"\n"))


def split_lines(text: str, tokenizer: Tokenizer) -> list[list[str]]:
    """Returns the tokens of each line, as `tokenize` finds them. A blank line has its list too."""
    if callable(tokenizer):
        return [_checked_call(tokenizer, line) if line.strip() else [] for line in text.split("\n")]
    return [line.split() for line in _spaced_out(text, tokenizer).decode(*CODEC).split("\n")]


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
