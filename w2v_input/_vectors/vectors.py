"""Words with their vectors."""

import difflib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._reading.options import ReadingOptions
from .._util.arrays import row_slices
from .._util.errors import InputError, UnknownKeyError, check_integer, importing_extra
from .._util.printable import printable
from .._util.storage.files import PathLike
from .._util.storage.paths import local_path
from .binary_format import RowsInFile
from .cosines import checked_finite, lengths, unit
from .options import LoadOptions
from .question_files import read_questions
from .reading import read_vectors
from .scoring import USUAL_RESTRICTION, Score, Scorer
from .writing import write_vectors

if TYPE_CHECKING:
    from gensim.models import KeyedVectors
    from keras.layers import Embedding, StringLookup
    from matplotlib.figure import Figure

_MAX_PLOTTED = 500
_Key = str | int
_Query = _Key | NDArray | Iterable[_Key | NDArray]


class Vectors:
    """Words and their vectors, with the method names of gensim's `KeyedVectors`.

        vectors = Vectors.load("out/vectors.bin")
        vectors.most_similar(["king", "woman"], negative=["man"])

    An integer stands for the word that its digits spell, and never for a row: `vectors[50]` is
    `vectors["50"]`.

    Attributes:
        index_to_key: The words.
        vectors: Their vectors, a float32 row each.
    """

    def __init__(self, words: Iterable[str], vectors: ArrayLike) -> None:
        self.index_to_key = list(map(str, words))
        self.vectors: Any = (
            vectors if isinstance(vectors, RowsInFile) else np.asarray(vectors, np.float32)
        )
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.index_to_key):
            raise InputError(
                f"vectors must have a row for each of the {len(self.index_to_key)} words, "
                f"got shape {self.vectors.shape}"
            )
        if len({*self.index_to_key}) < len(self):
            word = next(w for i, w in enumerate(self) if self.key_to_index[w] != i)
            raise InputError(f"words must all differ, and {word!r:.60} is repeated")

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        mmap: bool = False,
        limit: int | None = None,
        encoding: str = "utf-8",
        unicode_errors: str = "strict",
    ) -> "Vectors":
        """Reads word2vec's binary or text format or GloVe's, plain or compressed.

        Args:
            path: The file, or the folder that `train` wrote. From that, words keep their spaces.
            mmap: Leave a binary file's vectors on disk. `vectors` then reads the rows that it is
                indexed with, and `np.asarray` reads them all.
            limit: Read only this many words, the first.
            encoding: The encoding of the words.
            unicode_errors: "replace" or "ignore" accepts bytes that do not decode.
        """
        options = LoadOptions(limit, encoding, unicode_errors)
        words, rows = read_vectors(local_path(path, "reading vectors"), options)
        return cls(words, rows if mmap else np.asarray(rows))

    def save(self, path: PathLike, *, format: str | None = None, overwrite: bool = False) -> None:
        """Writes word2vec's "binary" or "text" format, or a folder for TensorBoard's "projector".

        By default a name that ends in .txt or .vec gets text, and any other gets binary. With .gz,
        .bz2 or .xz the file is compressed. In word2vec's formats, a space or a tab in a word
        becomes `_`, with a warning.
        """
        target = local_path(path, "saving vectors")
        write_vectors(target, self.index_to_key, self.vectors, format, overwrite)

    @cached_property
    def key_to_index(self) -> dict[str, int]:
        """Each word's row in `vectors`."""
        return {word: index for index, word in enumerate(self.index_to_key)}

    @property
    def vector_size(self) -> int:
        """The dimensions of a vector."""
        return self.vectors.shape[1]

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.index_to_key)

    def __contains__(self, word: object) -> bool:
        return _as_word(word) in self.key_to_index

    def __getitem__(self, key: _Key | Iterable[_Key]) -> NDArray[np.float32]:
        """Returns a word's vector, or a row for each of several words."""
        if isinstance(key, str) or not isinstance(key, Iterable):
            return self.vectors[self._index(key)].copy()
        return self.vectors[[self._index(word) for word in key]]

    def __repr__(self) -> str:
        return f"<Vectors: {len(self):,} words, {self.vector_size} dimensions>"

    def similarity(self, first: _Key, second: _Key) -> float:
        """Returns the cosine of two words' vectors."""
        return float(unit(self[first]) @ unit(self[second]))

    def most_similar(
        self, positive: _Query | None = None, negative: _Query | None = None, topn: int = 10
    ) -> list[tuple[str, float]]:
        """Returns the words nearest to the positive minus the negative ones, with their cosines.

        A vector may stand for a word. As in gensim, only words' vectors are normalized first.
        """
        check_integer("topn", topn)
        added, taken = self._as_list(positive), self._as_list(negative)
        if not added and not taken:
            raise InputError("most_similar needs at least one word")
        query = np.asarray(sum(map(self._term, added)) - sum(map(self._term, taken)))
        direction, cosines = unit(query), np.empty(len(self), np.float32)
        for rows in row_slices(self.vectors):
            block = self.vectors[rows]
            cosines[rows] = block @ direction / lengths(block)
        asked = {self._index(term) for term in (*added, *taken) if np.ndim(term) == 0}
        nearest = np.argsort(-cosines, kind="stable")[: topn + len(asked)]
        return [(self.index_to_key[i], float(cosines[i])) for i in nearest if i not in asked][:topn]

    def evaluate(
        self,
        path: PathLike,
        *,
        restrict_vocab: int | None = USUAL_RESTRICTION,
        case_insensitive: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        separator: str | None = None,
        header: bool | None = None,
        columns: Sequence[str | int] | None = None,
    ) -> Score:
        """Scores the vectors: Spearman's correlation on rated word pairs, or analogy accuracy.

            score = vectors.evaluate("wordsim353.tsv")
            score.value, score.coverage

        Args:
            restrict_vocab: Only this many words count as known, the first. None is all.
            case_insensitive: Of words that differ in case alone, the first stands for all.
            encoding, errors, separator, header: How the file is written, as for `stage`.
            columns: Those of two words and a rating, or of four words, by name or number from 1.
        """
        layout = ReadingOptions(
            encoding=encoding, errors=errors, separator=separator, header=header, columns=columns
        )
        scorer = Scorer(self.index_to_key, self.vectors, restrict_vocab, case_insensitive)
        return scorer.score(read_questions(path, layout))

    def plot(self, words: _Key | Iterable[_Key], topn: int = 6) -> "Figure":
        """Returns a Matplotlib figure of these words, each with its `topn` nearest neighbours."""
        with importing_extra("plot", "plot"):
            from .plotting import draw
        check_integer("topn", topn, minimum=0)
        groups = {
            word: [other for other, _ in self.most_similar(word, topn=topn or 1)[:topn]]
            for word in map(_as_word, self._as_list(words))
        }
        shown = list(dict.fromkeys(itertools.chain(groups, *groups.values())))
        if not 1 <= len(shown) <= _MAX_PLOTTED:
            raise InputError(
                f"a plot has from 1 to {_MAX_PLOTTED} words, neighbours included, got "
                f"{len(shown):,}; the projector shows more"
            )
        return draw(groups, shown, unit(checked_finite(shown, self[shown])))

    def to_keras(self, *, trainable: bool = False) -> tuple["StringLookup", "Embedding"]:
        """Returns a `StringLookup` from words to ids, and an `Embedding` that holds the vectors.

            lookup, embedding = vectors.to_keras()
            embedding(lookup([["the", "king", ""]]))

        As in `TextVectorization`, id 0 is the padding "", which is masked, and id 1 is any
        unknown word. Both have zeros for a vector.
        """
        from .layers import as_layers

        return as_layers(self.index_to_key, self.vectors, trainable)

    def to_gensim(self) -> "KeyedVectors":
        """Returns a copy as gensim's `KeyedVectors`, with the words exactly as they are here."""
        with importing_extra("gensim", "to_gensim"):
            from gensim.models import KeyedVectors
        copy = KeyedVectors(self.vector_size)
        copy.add_vectors(self.index_to_key, np.asarray(self.vectors))
        return copy

    def _term(self, term: _Key | NDArray) -> NDArray[np.float32]:
        if not isinstance(term, np.ndarray):
            return unit(self.vectors[self._index(term)])
        if term.shape != (self.vector_size,):
            raise InputError(f"a vector must have shape ({self.vector_size},), got {term.shape}")
        return term.astype(np.float32)

    def _index(self, key: _Key) -> int:
        if not isinstance(word := _as_word(key), str):
            raise UnknownKeyError(f"a word must be a string or an integer id, got {key!r:.60}")
        if word not in self:
            hint = partial(_close_spellings, word, self.index_to_key)
            raise UnknownKeyError(f"{word!r:.60} is not in the vocabulary", hint)
        return self.key_to_index[word]

    def _as_list(self, query: _Query | None) -> list[Any]:
        if isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind in "iuf":
            are_ids = query.dtype.kind != "f" and len(query) != self.vector_size
            return query.tolist() if are_ids else [query]
        if isinstance(query, str) or not isinstance(query, Iterable):
            return [] if query is None else [query]
        return list(query)


def _as_word(key: Any) -> Any:
    return str(key) if isinstance(key, Integral) and not isinstance(key, bool) else key


def _close_spellings(word: str, words: list[str]) -> str:
    # In lower case, and backwards so that the most frequent spelling stands for the others.
    spellings = {each.lower(): each for each in reversed(words)}
    close = difflib.get_close_matches(word.lower(), spellings, cutoff=0.75)
    listed = ", ".join(printable(spellings[each]) for each in close)
    return f"; close spellings: {listed}" if close else ""
