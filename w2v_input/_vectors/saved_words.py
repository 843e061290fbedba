"""What a model knows of its words: the asset vocabulary.json. docs/format.md describes it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._util.storage.keras_archive import VOCABULARY_MEMBER, read_member
from .._util.storage.names import RUN
from .._vocabulary.vocabulary import Phrase, Vocabulary
from .contents import Contents


class SavedWords(NamedTuple):
    words: list[str]
    counts: list[int] | None = None
    tokenizer: str = "words"  # Or "whitespace", "callable", or for items "none".
    phrases: Sequence[Phrase] = ()
    placement: dict[str, Any] | None = None  # The scale and the shift of vectors from elsewhere.
    are_counts_guessed: bool = False  # Those vectors had none.
    kind: str = "text"  # Of the data that it was last trained on: a key of `RECIPES`.

    @classmethod
    def parse(cls, saved: dict[str, Any]) -> "SavedWords":
        return cls(**saved)._replace(phrases=list(map(tuple, saved.get("phrases", ()))))

    @classmethod
    def read(cls, model_file: str) -> "SavedWords | None":
        if (saved := read_member(model_file, VOCABULARY_MEMBER)) is None:
            return None
        run = read_member(model_file, RUN) or {}  # Only there has version 1 its tokenizer.
        return cls.parse({"tokenizer": tokenizer_in(run.get("options", {}))} | saved)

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
