"""A model's words, and its tables under their names."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release, row_slices
from .._util.errors import InputError
from .._util.storage.names import VOCABULARY
from .._vectors.centring import centred
from .._vectors.vectors import Vectors
from .._vocabulary.vocabulary import Vocabulary
from .saving import ModelWithTables


class ModelWithWords(ModelWithTables):
    _contexts_are_words: bool

    @property
    def average_tables(self) -> bool:
        return self._averaged

    @average_tables.setter
    def average_tables(self, value: bool) -> None:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"average_tables must be True or False, got {value!r:.60}")
        if value and not self._contexts_are_words:
            raise InputError("average_tables needs contexts that are words, so no context_size")
        self._averaged = bool(value)

    @property
    def vectors(self) -> Vectors:
        """A copy of the word vectors as they are now, centred. `get_weights` has the raw table.

        With `average_tables` it is the mean of both tables, in which words that go together are
        near.
        """
        vectors = self._by_count(self._tables.read().words, spare_rare=True)
        if self.average_tables:
            words, contexts = vectors.vectors, self.context_vectors.vectors
            for rows in row_slices(words):
                words[rows] = (words[rows] + contexts[rows]) / 2
                release(contexts)
        return vectors

    @property
    def context_vectors(self) -> Vectors:
        """The same for the contexts. Those with ids of their own are named "0", "1" and so on."""
        table = self._tables.read().contexts
        if self._contexts_are_words:
            return self._by_count(table, spare_rare=False)
        return Vectors(map(str, range(len(table))), centred(table, None, self._tables.folder))

    def _by_count(self, table: NDArray, spare_rare: bool) -> Vectors:
        """The most frequent word first. That is the order of the ids, except after `start_from`."""
        vocabulary = self._counted_words()
        order = np.argsort(-vocabulary.counts, kind="stable")
        counts = vocabulary.counts if spare_rare and vocabulary.counts.any() else None
        words = (vocabulary.words[row] for row in order.tolist())
        return Vectors(words, centred(table, counts, self._tables.folder, order))

    def _words(self) -> list[str]:
        return json.loads(self._vocabulary)["words"]

    def _counted_words(self) -> Vocabulary:
        """Counts that are not known are 0."""
        saved = json.loads(self._vocabulary)
        return Vocabulary(saved["words"], np.array(saved["counts"] or [0] * len(saved["words"])))

    def _set_vocabulary(self, words: list[str], counts: list[int] | None) -> None:
        # As JSON: Keras would inspect each item of a list, here and at every save.
        self._vocabulary = json.dumps({"words": words, "counts": counts})

    def save_assets(self, dir_path: str) -> None:
        Path(dir_path, VOCABULARY).write_text(self._vocabulary, "ascii")

    def load_assets(self, dir_path: str) -> None:
        self._vocabulary = Path(dir_path, VOCABULARY).read_text("ascii")
