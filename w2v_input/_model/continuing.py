"""Carries a trained model's vectors over to a new corpus, by the words' names."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.vocabulary import Vocabulary, check_shares_words
from .._io.arrays import release, row_slices
from .._io.errors import InputError
from .._vectors.model_file import SavedWords
from .._vectors.vectors import Vectors
from .tables import Tables


class WordMatch(NamedTuple):
    """How many words are in both vocabularies, in the new one alone and in the old one alone."""

    matched: int
    added: int
    kept: int


class Merged(NamedTuple):
    vocabulary: Vocabulary  # The new words first, so that the shards' ids hold. Counts are summed.
    rows_of_old: NDArray[np.int64]
    seen_before: NDArray[np.float64]  # Each word's count in the old corpora over that in the new.
    match: WordMatch


def as_start(given: Any) -> Any:
    """Returns `start_from` as a model, a model's path or a `Vectors`. It loads a vector file."""
    if isinstance(given, Vectors) or hasattr(given, "_save_words"):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"start_from must be a Word2Vec, a Vectors or a file, got {given!r:.60}")
    name = os.path.expanduser(given)
    is_vectors = os.path.isfile(name) and not name.endswith(".keras")
    return Vectors.load(name, mmap=True) if is_vectors else given


def words_and_options_of(old: Any) -> tuple[SavedWords, dict[str, Any]]:
    """Returns the words of a model or a `Vectors`, and the options that a new run inherits."""
    if isinstance(old, Vectors):
        contents = old._contents()
        options = {"average_tables": False, "subwords": contents.subwords is not None}
        return SavedWords.of_vectors(contents), options
    options = {"average_tables": old.average_tables, "subwords": old.subwords}
    weight = {"negative_weight": old.negative_weight} if old._symmetric else {}
    return old._saved_words(), options | weight


def check_same_size(saved: int, wanted: int | None) -> None:
    if wanted not in (None, saved):
        raise InputError(f"start_from has vector_size={saved}, so it cannot be {wanted!r:.60}")


def merge(old: Vocabulary, new: Vocabulary) -> Merged:
    check_shares_words(old.words, new.words)
    ids = {word: row for row, word in enumerate(new.words)}
    rows = np.array([ids.setdefault(word, len(ids)) for word in old.words])
    kept = len(ids) - len(new)
    now, before = np.pad(new.counts, (0, kept)), np.zeros(len(ids), np.int64)
    before[rows] = old.counts
    match = WordMatch(matched=len(old) - kept, added=len(ids) - len(old), kept=kept)
    vocabulary = Vocabulary(list(ids), before + now, [*dict.fromkeys([*new.phrases, *old.phrases])])
    return Merged(vocabulary, rows, before / np.maximum(now, 1), match)


def carry_over(old: Tables, new: Tables, merged: Merged) -> None:
    with new.editing() as arrays:
        arrays.inertia[:] = (1 + arrays.inertia) * (1 + merged.seen_before) - 1
        for source, target in zip(old.read()[:2], arrays[:2], strict=True):
            for rows in row_slices(source):
                target[merged.rows_of_old[rows]] = source[rows]
                release(target)
