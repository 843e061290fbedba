"""Words with their vectors."""

import difflib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import row_blocks
from .._errors import InputError, UnknownKeyError, check_integer
from .word2vec_format import RowsInFile, read_binary, write_binary

_Query = str | NDArray | Iterable[str | NDArray]


class Vectors:
    """Word vectors, under the names that gensim's `KeyedVectors` uses.

        vectors = Vectors.load("out/vectors.bin")
        vectors.most_similar(["king", "woman"], negative=["man"])

    Attributes:
        index_to_key: The words.
        vectors: Their vectors, a float32 row each.
    """

    def __init__(self, words: Iterable[str], vectors: ArrayLike) -> None:
        self.index_to_key = list(words)
        self.vectors: Any = (
            vectors if isinstance(vectors, RowsInFile) else np.asarray(vectors, np.float32)
        )
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.index_to_key):
            raise InputError(
                f"vectors must have a row for each of the {len(self.index_to_key)} words, "
                f"got shape {self.vectors.shape}"
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, mmap: bool = False) -> "Vectors":
        """Reads a word2vec binary file.

        With `mmap`, only the words are loaded. `vectors` is then no array, but reads the rows that
        it is indexed with from the file. `np.asarray` reads them all.
        """
        words, rows = read_binary(Path(path).expanduser())
        return cls(words, rows if mmap else np.asarray(rows))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a word2vec binary file, which gensim loads with `binary=True`."""
        path = Path(path).expanduser()
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{os.fspath(path)!r} exists; replace it with overwrite=True")
        write_binary(path, self.index_to_key, self.vectors)

    @cached_property
    def key_to_index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.index_to_key)}

    @property
    def vector_size(self) -> int:
        return self.vectors.shape[1]

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.index_to_key)

    def __contains__(self, word: object) -> bool:
        return word in self.key_to_index

    def __getitem__(self, key: str | Iterable[str]) -> NDArray[np.float32]:
        """A word's vector, or a row for each of several words."""
        if isinstance(key, str) or not isinstance(key, Iterable):
            return self.vectors[self._index(key)]
        return self.vectors[[self._index(word) for word in key]]

    def __repr__(self) -> str:
        return f"<Vectors: {len(self):,} words, {self.vector_size} dimensions>"

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words' vectors."""
        return float(_unit(self[first]) @ _unit(self[second]))

    def most_similar(
        self, positive: _Query = (), negative: _Query = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """The words nearest to the positive ones minus the negative ones, with their cosines.

        A vector may stand for a word. As in gensim, it keeps its length, and a word's is made 1.
        """
        check_integer("topn", topn)
        added, taken = _as_list(positive), _as_list(negative)
        if not added and not taken:
            raise InputError("most_similar needs at least one word")
        query = np.asarray(sum(map(self._term, added)) - sum(map(self._term, taken)))
        direction, cosines = _unit(query), np.empty(len(self), np.float32)
        for rows in row_blocks(self.vectors):
            block = self.vectors[rows]
            cosines[rows] = block @ direction / _lengths(block)
        asked = {self._index(term) for term in (*added, *taken) if isinstance(term, str)}
        nearest = np.argsort(-cosines, kind="stable")[: topn + len(asked)]
        return [(self.index_to_key[i], float(cosines[i])) for i in nearest if i not in asked][:topn]

    def _term(self, term: str | NDArray) -> NDArray[np.float32]:
        if not isinstance(term, np.ndarray):
            return _unit(self.vectors[self._index(term)])
        if term.shape != (self.vector_size,):
            raise InputError(f"a vector must have shape ({self.vector_size},), got {term.shape}")
        return term.astype(np.float32)

    def _index(self, word: str) -> int:
        if not isinstance(word, str):
            raise UnknownKeyError(f"a word must be a string, got {word!r:.60}")
        if word not in self:
            close = difflib.get_close_matches(word.lower(), self.index_to_key, cutoff=0.75)
            hint = f"; close spellings: {', '.join(close)}" if close else ""
            raise UnknownKeyError(f"{word!r} is not in the vocabulary{hint}")
        return self.key_to_index[word]


def _as_list(query: _Query) -> list[Any]:
    is_vector = isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind in "iuf"
    if is_vector or isinstance(query, str) or not isinstance(query, Iterable):
        return [query]
    return list(query)


def _lengths(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Never 0, so that a zero vector has a cosine of 0 with everything."""
    return np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors)), np.float32(1e-30))


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / _lengths(vectors)[..., np.newaxis]
