"""The options that say how a corpus is read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from .._util.errors import MAX_IDS, InputError, check_choice
from .._util.options import Options, within
from .._util.storage.files import PathLike
from .decoding import check_encoding

Corpus = PathLike | Iterable[Any]
Tokenizer = str | Callable[[str], Iterable[str]]

USUAL_WALKS, MAX_WALK_LENGTH = 10, 1 << 18
_FORMATS = ("auto", "text", "csv", "tsv", "jsonl", "candidates", "baskets", "edges", "documents")


class FileNames(list[str]):
    """A corpus from the command line, whose strings are never texts."""


def _check_tokenizer(name: str, value: Any) -> Tokenizer:
    return value if callable(value) else check_choice(name, value, ("words", "whitespace"))


def _check_field(name: str, value: object) -> object:
    if not isinstance(value, str | int):
        raise InputError(f"{name} must be one name or number, got {value!r:.60}")
    return value


def _check_separator(name: str, value: object) -> object:
    if not isinstance(value, str) or len(value) != 1 or value in '"\n\r':
        raise InputError(f"{name} must be one character, and no quote, got {value!r:.60}")
    return value


@dataclass(kw_only=True)
class ReadingOptions(Options):
    """Reading the corpus"""

    format: Annotated[str, partial(check_choice, choices=_FORMATS)] = "auto"
    """What the corpus holds. "auto" tells "text", "csv", "tsv", "jsonl" and "candidates" files
    apart. "baskets" are sets of items, and "edges" a graph. In Python, "documents" are texts."""
    field: Annotated[str | int | None, _check_field] = None
    """The column, or the JSON Lines key, that holds the text."""
    tokenizer: Annotated[Tokenizer, _check_tokenizer] = "words"
    """How to cut text into tokens. "words" takes lower-cased Unicode words, and "whitespace" keeps
    tokens as written. In Python it may be a function from a line of text to its tokens."""
    encoding: Annotated[str, check_encoding] = "utf-8"
    """The encoding of files that have no byte-order mark."""
    separator: Annotated[str | None, _check_separator] = None
    """The character between items or nodes in a file. By default its first lines decide."""
    directed: bool = False
    """Follow a graph's edges from source to target only."""
    walks: Annotated[int | None, within(1, MAX_IDS)] = None
    """The random walks from each node. By default {USUAL_WALKS}, and fewer in a large graph."""
    walk_length: Annotated[int, within(2, MAX_WALK_LENGTH)] = 40
    """The nodes in a random walk."""

    def reading_settings(self) -> dict[str, Any]:
        """Returns what a manifest records of how the tokens were made."""
        if self.format == "edges":
            names = "format", "directed", "walks", "walk_length"
            return {name: getattr(self, name) for name in names}
        if self.format == "baskets":
            return {"format": self.format}
        return {"tokenizer": "callable" if callable(self.tokenizer) else self.tokenizer}
