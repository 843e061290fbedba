"""What `Word2Vec` and `TwoTowers` share: named ids, the vectors of two tables, and saving."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._corpus.options import Tokenizer
from .._corpus.vocabulary import Vocabulary
from .._data.dataset import Ids, check_same_ids, digest
from .._io.arrays import release, row_slices
from .._io.errors import MAX_IDS, InputError, check_bool, check_integer
from .._io.files import PathLike
from .._vectors.contents import Contents, FittedSubwords, centred, shifted
from .._vectors.model_file import SavedWords
from .._vectors.recommender import Recommender, check_recommends
from .._vectors.vectors import Vectors
from . import archive

_COMPUTED = "vectors", "context_vectors", "recommender"


@dataclass
class Lexicon:
    """What a model knows of its words. As the model's own attributes, Keras would track these."""

    saved: SavedWords
    tokenizer: Tokenizer | None = None  # A function, which no file can hold.
    fitted: FittedSubwords | None = None  # The latest subwords.


class PairModel(keras.Model):
    """A model that scores a pair by the dot product of a word's vector and a context's."""

    _lexicon: Lexicon
    _table_dir: str | None = None  # If the tables are on disk, their copies go there too.

    def __init__(
        self, vocab_size: Any, context_size: int | None, average_tables: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size = check_integer("vocab_size", vocab_size, maximum=MAX_IDS)
        self.context_size = self.vocab_size
        self._own_contexts = None  # Their number, unless the contexts are the same words.
        if context_size is not None:
            self.context_size = check_integer("context_size", context_size, maximum=MAX_IDS)
            self._own_contexts = self.context_size
        self.average_tables = average_tables

    def _read_tables(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Returns the raw vectors of all words and of all contexts, for reading only."""
        raise NotImplementedError

    @property
    def average_tables(self) -> bool:
        """Whether `vectors` is the mean of both tables. It may be set at any time."""
        return self._averaged

    @average_tables.setter
    def average_tables(self, value: bool) -> None:
        if check_bool("average_tables", value) and self._own_contexts:
            raise InputError("average_tables needs contexts that are words, so no context_size")
        self._averaged = bool(value)

    @property
    def context_vectors(self) -> Vectors:
        """A centred copy of the contexts' vectors. With a `context_size`, its keys are the ids."""
        _, table = self._read_tables()
        if self._own_contexts:
            return Vectors(map(str, range(len(table))), centred(table, None, self._table_dir))
        words, order = _by_count(self._lexicon.saved.vocabulary())
        return Vectors(words, centred(table, None, self._table_dir, order))

    @property
    def recommender(self) -> Recommender:
        """A copy of both tables that ranks items. To call it often, keep it in a variable."""
        check_recommends(self._own_contexts)
        return Recommender(self._lexicon.saved, *self._read_tables())

    def _word_vectors(self) -> Contents:
        """Returns a copy of the word table, or of both tables' mean, made ready for cosines."""
        (table, contexts), saved, folder = self._read_tables(), self._lexicon.saved, self._table_dir
        words, order = _by_count(vocabulary := saved.vocabulary())
        if saved.placement and not self.average_tables:  # Back to the space that they came from.
            shift, scale = np.array(saved.placement["shift"], np.float32), saved.placement["scale"]
            rows = shifted(table, shift, np.ones(len(table), np.float32), folder, order, 1 / scale)
        else:
            # A node's count comes from the walks, and does not say how much is known of it.
            known = vocabulary.counts if vocabulary.counts.any() and saved.kind != "graph" else None
            rows = centred(table, known, folder, order)
        if self.average_tables:
            contexts = centred(contexts, None, folder, order)
            for some in row_slices(rows):
                rows[some] = (rows[some] + contexts[some]) / 2
                release(contexts)
        counts = vocabulary.counts[order] if saved.has_counts else None
        tokenizer = self._lexicon.tokenizer or saved.tokenizer
        return Contents(words, rows, counts, tokenizer=tokenizer, phrases=saved.phrases)

    def _check_ids(self, **datasets: object) -> None:
        """Refuses this package's datasets if their ids mean other words."""
        saved = self._lexicon.saved
        for name, dataset in datasets.items():
            if isinstance(dataset, tf.data.Dataset):  # Arrays need not wait for the digest.
                words = saved.words[: self.vocab_size]
                ids = Ids(self.vocab_size, self.context_size, digest(words))
                is_of_corpus = any(saved.counts or ())  # Then it may have kept an earlier one's.
                check_same_ids(name, dataset, ids, words if is_of_corpus else None)

    def __dir__(self) -> Iterable[str]:
        """To save or load, Keras reads each attribute listed here, and these copy a table."""
        return [name for name in super().__dir__() if name not in _COMPUTED]

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Saves as Keras does, but replaces a local file only once the new one is complete."""
        if str(filepath).endswith((".h5", ".hdf5")):
            raise InputError("Keras's older HDF5 format cannot hold this model; name a .keras file")
        may_replace = overwrite or not os.path.exists(filepath)
        with archive.safe_path(filepath, ".keras", may_replace) as path:
            return super().save(path, overwrite, **kwargs)

    def export(self, filepath: PathLike, *args: Any, **kwargs: Any) -> Any:
        """Exports as Keras does. By default the input is two vectors of int32 ids."""
        pair = tuple(tf.TensorSpec([None], tf.int32, name) for name in ("targets", "contexts"))
        kwargs.setdefault("input_signature", [pair])
        return super().export(filepath, *args, **kwargs)


def _by_count(vocabulary: Vocabulary) -> tuple[list[str], NDArray[np.intp]]:
    """Puts the most frequent word first. The ids are in that order, except after `start_from`."""
    order = np.argsort(-vocabulary.counts, kind="stable")
    return [vocabulary.words[row] for row in order.tolist()], order
