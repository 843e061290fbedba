"""Words with their vectors."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._corpus.fields import checked_text
from .._corpus.files import has_capitals, normalize
from .._corpus.objects import texts_of
from .._corpus.options import ReadingOptions, Tokenizer, check_tokenizer
from .._corpus.tables import is_missing
from .._corpus.vocabulary import Phrase
from .._io.errors import InputError, check_choice, check_integer, importing_extra
from .._io.files import PathLike
from .._io.paths import local_path
from .._io.process import thread_count
from .contents import Contents, Subwords, checked_finite, rows_for_text, rows_of_words, unit
from .files import read_vectors, underscored, write_vectors
from .queries import (
    NO_ROW,
    Key,
    Query,
    Ranking,
    aligned,
    as_rankings,
    as_terms,
    as_weighted,
    as_word,
    best_rows,
    checked_limit,
    checked_word,
    least_alike,
    unknown_word,
)
from .scoring import USUAL_RESTRICTION, Score, Scorer, read_questions
from .word2vec_format import LoadOptions, RowsInFile

if TYPE_CHECKING:
    from gensim.models import KeyedVectors
    from keras.layers import Embedding, Layer
    from matplotlib.figure import Figure

    from .documents import Batch, Splitter
    from .text_lookup import TextEncoder

_MAX_PLOTTED = 500


class Vectors:
    """Words and their vectors, with the method names of gensim's `KeyedVectors`.

        vectors = Vectors.load("out/vectors.bin")
        vectors.most_similar(["king", "woman"], negative=["man"])

    An integer stands for the word that its digits spell, and never for a row: `vectors[50]` is
    `vectors["50"]`.

    Attributes:
        index_to_key: The words.
        vectors: Their vectors, a float32 row each.
        counts: How often each word was in the corpus, or None if that is not known.
        phrases: The words of each phrase that training joined, as tuples.
    """

    def __init__(
        self, words: Iterable[str], vectors: ArrayLike, *, counts: ArrayLike | None = None
    ) -> None:
        if _lacks_the_rows_order(words):
            raise InputError(
                f"words must be a list in the order of the rows, got a {type(words).__name__}; "
                "from a dict of word to row, sorted(rows, key=rows.get) makes one"
            )
        self.index_to_key = [
            checked_text(word, "a word") if isinstance(word, bytes) else str(word) for word in words
        ]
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

        self.counts = None if counts is None else _checked_counts(np.asarray(counts), len(self))
        self.phrases: Sequence[Phrase] = ()
        self._subwords: Subwords | None = None
        self._tokenizer: Tokenizer = "words"
        self._splitter: Splitter | None = None

    @classmethod
    def _of(cls, contents: Contents) -> "Vectors":
        vectors = cls(contents.words, contents.vectors)
        vectors.counts, vectors.phrases = contents.counts, contents.phrases
        vectors._subwords, vectors._tokenizer = contents.subwords, contents.tokenizer
        return vectors

    def _contents(self) -> Contents:
        return Contents(
            self.index_to_key,
            self.vectors,
            self.counts,
            self._subwords,
            self._tokenizer,
            self.phrases,
        )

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
        """Reads word2vec's binary or text format, GloVe's or fastText's, plain or compressed.

        Args:
            path: The file, or the folder that `train` wrote. From that, words keep their spaces,
                and the counts, the tokenizer, the phrases and the subwords come too.
            mmap: Leave a binary file's vectors on disk. `vectors` then reads the rows that it is
                indexed with, and `np.asarray` reads them all.
            limit: Read and check only this many words, the first.
            encoding: The encoding of the words.
            unicode_errors: "replace" or "ignore" accepts bytes that do not decode.
        """
        options = LoadOptions(limit, encoding, unicode_errors)
        found = read_vectors(local_path(path, "reading vectors"), options)
        if not mmap:
            found = found._replace(vectors=np.asarray(found.vectors))
            if subwords := found.subwords:  # As float32, or each query would convert its rows.
                table = np.array(subwords.table, np.float32)
                found = found._replace(subwords=subwords._replace(table=table))
        return cls._of(found)

    def save(self, path: PathLike, *, format: str | None = None, overwrite: bool = False) -> None:
        """Writes word2vec's "binary" or "text", a "fasttext" model, or a folder.

        The folder is for TensorBoard's "projector", or for "model2vec" and sentence-transformers.
        By default a name that ends in .txt or .vec gets text, that of another format such as .npy
        is refused, and any other gets binary. With .gz, .bz2, .xz or .zst the file is compressed.
        In word2vec's formats, a space or a tab in a word becomes `_`, with a warning. Only
        "fasttext" holds subwords and counts.
        """
        target = local_path(path, "saving vectors")
        write_vectors(target, self._contents(), format, overwrite)

    @cached_property
    def key_to_index(self) -> dict[str, int]:
        """Each word's row in `vectors`."""
        return rows_of_words(self.index_to_key)

    @property
    def vector_size(self) -> int:
        """The dimensions of a vector."""
        return self.vectors.shape[1]

    @property
    def tokenizer(self) -> Tokenizer:
        """How raw text is cut: as in training, or by "words" for a file. It may be set."""
        return self._tokenizer

    @tokenizer.setter
    def tokenizer(self, value: Tokenizer) -> None:
        self._tokenizer = check_tokenizer("tokenizer", value)
        vars(self).pop("_rows_for_text", None)

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.index_to_key)

    def __contains__(self, word: object) -> bool:
        return as_word(word) in self.key_to_index

    def __getitem__(self, key: Key | Iterable[Key]) -> NDArray[np.float32]:
        """Returns a word's vector, or a row for each of several. Subwords serve unknown ones."""
        if isinstance(key, str | bytes) or not isinstance(key, Iterable):
            word: Any = key  # Bytes are refused here, or they would be read as a list of ids.
            row = self.key_to_index.get(checked_word(word))
            return self[[word]][0] if row is None else self.vectors[row].copy()

        keys = list(map(self._spelled, key))
        rows = self._rows_of(keys)
        unknown = [keys[i] for i in np.flatnonzero(rows == NO_ROW)]
        for each in unknown:
            if self._subwords is None or not isinstance(each, str):  # An id has no spelling.
                raise unknown_word(as_word(each), self.index_to_key)
        found = self.vectors[rows]
        if unknown and self._subwords:
            found[rows == NO_ROW] = self._subwords.means(unknown)[0]
        return found

    def __repr__(self) -> str:
        more = ", with subwords" * (self._subwords is not None)
        return f"<Vectors: {len(self):,} words, {self.vector_size} dimensions{more}>"

    def get_vecattr(self, key: Key, attr: str) -> int:
        """Returns a word's "count", as in gensim."""
        check_choice("attr", attr, ["count"])
        if self.counts is None:
            raise InputError("these vectors have no counts; load the folder that train wrote")
        word = checked_word(key)
        if word not in self:
            raise unknown_word(word, self.index_to_key)
        return int(self.counts[self.key_to_index[word]])

    def similarity(self, first: Key, second: Key) -> float:
        """Returns the cosine of two words' vectors."""
        return float(unit(self[first]) @ unit(self[second]))

    def most_similar(
        self,
        positive: Query | None = None,
        negative: Query | None = None,
        topn: int = 10,
        *,
        restrict_vocab: int | None = None,
    ) -> Ranking:
        """Returns the words nearest to the positive minus the negative ones, with their cosines.

        A vector may stand for a word. As in gensim, only words' vectors are normalized first, and
        in a list, `(word, weight)` replaces the weight of 1 or -1. `restrict_vocab` looks among
        that many words only, the first.
        """
        terms = as_weighted(positive, 1, self.vector_size)
        terms += as_weighted(negative, -1, self.vector_size)
        if not terms:
            raise InputError("most_similar needs at least one word")
        query = np.sum([weight * self._direction(term) for term, weight in terms], axis=0)
        asked = [term for term, _ in terms if not isinstance(term, np.ndarray)]
        return self._nearest(query[np.newaxis], asked, topn, restrict_vocab)[0]

    def neighbours(
        self, queries: Iterable[Key] | NDArray, topn: int = 10, *, restrict_vocab: int | None = None
    ) -> list[Ranking]:
        """Returns `most_similar` for each of many words, or rows of a matrix, in one product."""
        is_matrix = getattr(queries, "ndim", 1) == 2
        terms = np.asarray(queries) if is_matrix else as_terms(queries, vector_size=None)
        if is_matrix or (len(terms) and all(isinstance(term, np.ndarray) for term in terms)):
            rows = self._checked_vectors(np.asarray(terms), (len(terms), self.vector_size))
            return self._nearest(rows, [], topn, restrict_vocab)
        return self._nearest(self[terms], terms, topn, restrict_vocab)

    def doesnt_match(self, words: Iterable[Key]) -> str:
        """Returns the word that is farthest from their mean. An unknown word is an error."""
        listed = list(map(checked_word, as_terms(words, vector_size=None)))
        if len(listed) < 3:
            raise InputError(
                f"doesnt_match needs a list of three words or more, got {listed!r:.60}"
            )
        directions = unit(self[listed])
        return listed[np.argmin(directions @ directions.mean(axis=0))]

    def tokenize(self, text: str | Iterable[str]) -> list[str]:
        """Cuts a text into words as training did, with its phrases joined. Unknown words stay."""
        batch = next(self._split([text]))
        return [batch.distinct[number] for number in batch.numbers]

    def embed(self, texts: Any, *, field: str | int | None = None) -> NDArray[np.float32]:
        """Returns a unit vector for each text: its words' mean, with frequent ones weighed down.

            rows = vectors.embed(frame["text"])

        `texts` is a list, a column or a `tf.data.Dataset`, or a frame whose `field` holds them. A
        text is a string or a list of tokens, and is cut as `tokenize` does. Unknown words count
        only with subwords. A text with no word that counts, or a missing one, gives zeros.
        """
        given = texts_of(texts, ReadingOptions(field=field))
        return np.concatenate([*self._embed_in_batches(map(self._as_text, given))])

    def with_subwords(self, *, keep_known: bool = False, threads: int | None = None) -> "Vectors":
        """Returns a copy with character n-grams fitted to it, which give any word a vector.

        Each known word also turns toward its spelling, a rare one most, unless `keep_known`.
        """
        from .subwords import add_subwords

        copy = self._contents()._replace(vectors=np.array(self.vectors))
        return self._of(add_subwords(copy, keep_known, thread_count(threads)))

    def align_to(self, other: "Vectors") -> "Vectors":
        """Returns a copy that is rotated onto another space, by the frequent words of both."""
        return self._of(aligned(self._contents(), _contents_of(other)))

    def most_changed(
        self, other: "Vectors", topn: int = 10, *, restrict_vocab: int | None = 5000
    ) -> Ranking:
        """Returns the words whose meaning differs most, each with its cosine after `align_to`.

        A rare word's vector moves by chance. So only `restrict_vocab` words are compared, those
        that are most frequent in both.
        """
        check_integer("topn", topn)
        limit = checked_limit(restrict_vocab, len(self))
        return least_alike(self._contents(), _contents_of(other), topn, limit)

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

    def plot(self, words: Key | Iterable[Key], topn: int = 6) -> "Figure":
        """Returns a Matplotlib figure of these words, each with its `topn` nearest neighbours."""
        with importing_extra("plot", "plot"):
            from .plotting import draw
        check_integer("topn", topn, minimum=0)
        groups = {
            word: [other for other, _ in self.most_similar(word, topn=topn or 1)[:topn]]
            for word in map(checked_word, as_terms(words, vector_size=None))
        }
        shown = list(dict.fromkeys(itertools.chain(groups, *groups.values())))
        if not 1 <= len(shown) <= _MAX_PLOTTED:
            raise InputError(
                f"a plot has from 1 to {_MAX_PLOTTED} words, neighbours included, got "
                f"{len(shown):,}; the projector shows more"
            )
        return draw(groups, shown, unit(checked_finite(shown, self[shown])))

    def to_keras(
        self, *, trainable: bool = False, raw_text: bool = False
    ) -> tuple["Layer", "Embedding"]:
        """Returns a `StringLookup` from words to ids, and an `Embedding` that holds the vectors.

            lookup, embedding = vectors.to_keras()
            embedding(lookup([["the", "king", ""]]))

        As in `TextVectorization`, id 0 is the padding "", which is masked, and id 1 is any
        unknown word. Both have zeros for a vector. With `raw_text`, the first layer is a
        `TextLookup`, which takes whole texts and cuts them as `tokenize` does.
        """
        from .text_lookup import as_layers

        return as_layers(self._contents(), trainable, raw_text)

    def to_encoder(self, *, trainable: bool = False) -> "TextEncoder":
        """Returns a Keras layer that gives the rows of `embed` for raw strings.

            model = keras.Sequential([keras.Input((), dtype="string"), vectors.to_encoder(), ...])

        It is made of TensorFlow's own ops, so `model.export` gives a SavedModel that needs neither
        this package nor Python. A function as the tokenizer is refused.
        """
        from .text_lookup import as_encoder

        return as_encoder(self._contents(), trainable)

    def to_gensim(self) -> "KeyedVectors":
        """Returns a copy as gensim's `KeyedVectors`, with its words and counts but no subwords."""
        with importing_extra("gensim", "to_gensim"):
            from gensim.models import KeyedVectors
        copy = KeyedVectors(self.vector_size)
        copy.add_vectors(self.index_to_key, np.asarray(self.vectors))
        if self.counts is not None:
            copy.expandos["count"] = self.counts.copy()
        return copy

    def _split(self, texts: Iterable[Any]) -> Iterator["Batch"]:
        from .documents import Splitter  # Like the other late imports: queries need no Numba.

        kept = self._splitter  # It is kept because indexing the phrases is slow.
        if not (kept and kept.tokenizer is self._tokenizer and kept.phrases is self.phrases):
            self._splitter = kept = Splitter(self._tokenizer, self.phrases)
        return kept.batches(texts)

    def _embed_in_batches(self, texts: Iterable[Any]) -> Iterator[NDArray[np.float32]]:
        from .documents import embed_batches

        batches = self._split(texts)
        return embed_batches(self._contents(), self._rows_for_text, self._spelled, batches)

    def _as_text(self, text: Any) -> Any:
        """Unwraps a row of one cell, as from an (n, 1) array, unless that is a single token."""
        is_row = isinstance(text, list | tuple) or (isinstance(text, np.ndarray) and text.ndim == 1)
        if not is_row or len(text) != 1 or self._tokenizer == "none":
            return text
        cell = text[0]
        if isinstance(cell, bytes):
            return self._as_text([checked_text(cell, "a text")])
        if not isinstance(cell, str):
            return None if is_missing(cell) else text
        is_token = cell in self or (self._tokenizer == "callable" and " " not in cell)
        return text if is_token else cell

    @cached_property
    def _rows_for_text(self) -> dict[str, int]:
        return rows_for_text(self.key_to_index, self._tokenizer)

    @cached_property
    def _has_capitals(self) -> bool:
        return has_capitals(self.index_to_key)

    def _spelled(self, word: Any) -> Any:
        """Spells an unknown word as training would have, before subwords make up its vector."""
        is_fitted = self._subwords and not self._subwords.file_encoding  # Not from fastText.
        if not (is_fitted and isinstance(word, str)) or word in self.key_to_index:
            return word

        is_plain = word.isalnum() and word == normalize(word)
        may_change = self._tokenizer == "words" and not is_plain
        token = "_".join(self.tokenize(word)) if may_change or callable(self._tokenizer) else word
        if token in self._rows_for_text:
            return self.index_to_key[self._rows_for_text[token]]
        if may_change and not self._has_capitals:
            return underscored(normalize(word))
        return word

    def _rows_of(self, keys: Iterable[Key]) -> NDArray[np.intp]:
        return np.array([self.key_to_index.get(checked_word(key), NO_ROW) for key in keys], np.intp)

    def _direction(self, term: Key | NDArray) -> NDArray[np.float32]:
        if isinstance(term, np.ndarray):
            return self._checked_vectors(term, (self.vector_size,))
        return unit(self[[term]][0])

    def _checked_vectors(self, vectors: NDArray, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if vectors.shape != shape:
            raise InputError(f"a query's vectors must have shape {shape}, got {vectors.shape}")
        return vectors.astype(np.float32)

    def _nearest(
        self, queries: NDArray, asked: Iterable[Key], topn: int, restrict_vocab: int | None
    ) -> list[Ranking]:
        """Leaves out the words that were `asked` for: all for a single query, or else one each."""
        topn = check_integer("topn", topn)
        limit = checked_limit(restrict_vocab, len(self))
        rows = self._rows_of(map(self._spelled, asked))
        owners = np.arange(len(rows)) if len(queries) > 1 else np.zeros_like(rows)
        skipped = np.array([owners, rows])
        best = best_rows(unit(queries), self.vectors, topn, skipped, limit, by_cosine=True)
        return as_rankings(self.index_to_key, *best)


def _lacks_the_rows_order(words: Iterable[str]) -> bool:
    """Whether it is a set, a dict of ids to words, or one of words to other ids than their rows."""
    if not isinstance(words, Mapping):
        return isinstance(words, set | frozenset)
    return any(
        (isinstance(value, Integral) and value != row)
        or (isinstance(key, Integral) and isinstance(value, str))
        for row, (key, value) in enumerate(words.items())
    )


def _checked_counts(counts: NDArray, size: int) -> NDArray[np.int64]:
    are_counts = counts.dtype.kind in "iuf" and np.all(np.isfinite(counts) & (counts >= 0))
    if counts.shape != (size,) or not are_counts:
        raise InputError(f"counts must be {size} numbers from 0 up, in the words' order")
    return counts.astype(np.int64)


def _contents_of(other: Vectors) -> Contents:
    if not isinstance(other, Vectors):
        raise InputError(f"other must be a Vectors, such as model.vectors, got {other!r:.60}")
    return other._contents()
