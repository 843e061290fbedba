"""What a model knows of its words: the asset vocabulary.json. docs/format.md describes it."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.errors import InputError, check_keys
from .._util.recipes import RECIPES
from .._vocabulary.vocabulary import TOKENIZERS, Phrase, Vocabulary, are_phrases, are_words
from .contents import Contents

_MAX_COUNT = 1 << 62
_OPTIONAL_KEYS = {
    "counts": list | None,
    "tokenizer": str,
    "phrases": list,
    "placement": dict | None,
    "are_counts_guessed": bool,
    "kind": str,
}


class SavedWords(NamedTuple):
    words: list[str]
    counts: list[int] | None = None
    tokenizer: str = "words"  # "callable" for a function, and "none" for items.
    phrases: Sequence[Phrase] = ()
    placement: dict[str, Any] | None = None  # The scale and the shift of vectors from elsewhere.
    are_counts_guessed: bool = False  # Those vectors had none.
    kind: str = "text"  # Of the data that it was last trained on: a key of `RECIPES`.

    @classmethod
    def parse(cls, saved: dict[str, Any]) -> "SavedWords":
        return cls(**saved)._replace(phrases=list(map(tuple, saved.get("phrases", ()))))

    @classmethod
    def checked(cls, what: str, content: Any, size: int, width: int) -> "SavedWords":
        """Parses a file's content, for a model of `size` words and `width` dimensions."""
        check_keys(what, content, {"words": list}, _OPTIONAL_KEYS)
        words, counts, tokenizer, phrases, placement, _, kind = cls(**content)
        is_right = {
            "words": are_words(words) and len({*words}) == len(words) == size,
            "counts": counts is None or (len(counts) == size and _are_counts(counts)),
            "tokenizer": tokenizer in TOKENIZERS,
            "phrases": are_phrases(list(phrases)),
            "placement": placement is None or _is_placement(placement, width),
            "kind": kind in RECIPES,
        }
        if wrong := [key for key, is_so in is_right.items() if not is_so]:
            raise InputError(f"{what} is damaged: its vocabulary has the wrong {wrong[0]}")
        return cls.parse(content)

    @classmethod
    def of_vectors(cls, given: Contents) -> "SavedWords":
        tokenizer = "callable" if callable(given.tokenizer) else given.tokenizer
        counts, is_guess = given.likely_counts().tolist(), given.counts is None
        return cls(given.words, counts, tokenizer, given.phrases, are_counts_guessed=is_guess)

    def as_json(self) -> str:
        return json.dumps(self._asdict())

    def vocabulary(self) -> Vocabulary:
        """Has counts of 0 where they are not known."""
        counts = np.array(self.counts or [0] * len(self.words), np.int64)
        return Vocabulary(self.words, counts, self.phrases)

    @property
    def has_counts(self) -> bool:
        return any(self.counts or ()) and not self.are_counts_guessed


def tokenizer_in(settings: Mapping[str, Any]) -> str:
    """Returns the name that a model stores for the tokenizer of these staging settings."""
    return settings.get("tokenizer", "none" if settings.get("format") else "words")


def _are_counts(counts: list[Any]) -> bool:
    return {*map(type, counts)} == {int} and min(counts) >= 0 and sum(counts) < _MAX_COUNT


def _is_placement(placement: dict[str, Any], width: int) -> bool:
    scale, shift = placement.get("scale"), placement.get("shift")
    if not (isinstance(scale, float) and isinstance(shift, list) and len(shift) == width):
        return False
    return scale > 0 and all(isinstance(x, float) and math.isfinite(x) for x in [scale, *shift])
