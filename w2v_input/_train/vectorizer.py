"""`Word2VecVectorizer`: a scikit-learn transformer from texts to the rows of `embed`."""

import copy
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus.fields import checked_text
from .._corpus.frames import is_frame
from .._corpus.objects import texts_of
from .._corpus.options import ReadingOptions, Tokenizer
from .._io.errors import InputError, importing_extra
from .._io.files import PathLike
from .._vectors.vectors import Vectors
from .train import train

with importing_extra("sklearn", "Word2VecVectorizer"):
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted


@dataclass(repr=False, eq=False)  # Only for `__init__`, where scikit-learn looks for parameters.
class Word2VecVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that trains vectors in `fit`, and gives the rows of `embed`.

        make_pipeline(Word2VecVectorizer(), LinearSVC()).fit(texts, labels)

    It takes what `Vectors.embed` takes. Its defaults suit whole documents, where those of `train`
    suit single words. A window reaches across the lines of a text.

    Args:
        vectors: A `Vectors`, or a path to load one from. Then `fit` trains nothing.
        field: The column of the texts, if they come in a frame.
        vector_size, window, min_count, epochs: As for `train`, and so are the rest. None leaves
            one at its default there.

    Attributes:
        vectors_: The `Vectors`, after `fit`.
    """

    vectors: Vectors | PathLike | None = None
    _: KW_ONLY
    field: str | int | None = None
    vector_size: int = 200
    window: int = 100
    min_count: int = 2
    epochs: int = 3
    seed: int | None = None
    threads: int | None = None
    memory: int | str | None = None
    progress: bool | None = None
    tokenizer: Tokenizer | None = None
    phrases: bool | None = None
    phrase_threshold: float | None = None
    add_phrases: Any = None
    sample: float | None = None
    ns_exponent: float | None = None
    max_final_vocab: int | None = None
    rows: int | None = None
    one_column_per_word: bool | None = None
    learning_rate: float | None = None
    rows_per_step: int | None = None
    step: str | None = None
    average_tables: bool | None = None
    subwords: bool | None = None
    start_from: Any = None
    effort: str | None = None

    def fit(self, X: Any, y: Any = None) -> "Word2VecVectorizer":
        """Trains on the texts, unless vectors were given. The labels are not used."""
        self._fit(self._texts(X))
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Returns a unit vector for each text, or zeros if it has no known word."""
        check_is_fitted(self)
        return self.vectors_.embed(self._texts(X))

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[np.float32]:
        """Reads the texts once, so that a generator will do."""
        texts = list(self._texts(X))
        self._fit(texts)
        return self.vectors_.embed(texts)

    def _texts(self, given: Any) -> Iterable[Any]:
        field = self.field
        if field is None and is_frame(given) and getattr(given, "shape", ())[1:] == (1,):
            field = "1-1"  # As `ColumnTransformer` gives one column.
        texts = texts_of(given, ReadingOptions(field=field))
        return map(_as_one_line, texts) if self.vectors is None else texts

    def _fit(self, texts: Iterable[Any]) -> None:
        options = self.get_params()
        given, _ = options.pop("vectors"), options.pop("field")
        self.vectors_ = _trained(texts, options) if given is None else _opened(given, options)
        self._n_features_out = self.vectors_.vector_size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.transformer_tags.preserves_dtype = []
        return tags


def _as_one_line(text: Any) -> Any:
    if isinstance(text, np.ndarray) and text.shape == (1,):  # A row of the shape (n, 1).
        text = text[0]
    if isinstance(text, str | bytes):
        return checked_text(text, "a text").replace("\n", " ")
    return text


def _trained(texts: Iterable[Any], options: dict[str, Any]) -> Vectors:
    is_default_size = options["vector_size"] == Word2VecVectorizer.vector_size
    if is_default_size and options["start_from"] is not None:
        del options["vector_size"]  # That model has its own.
    texts = list(texts)
    format = "documents" if any(isinstance(text, str) for text in texts) else "auto"
    return train(texts, format=format, **options).vectors


def _opened(given: Any, options: dict[str, Any]) -> Vectors:
    if not isinstance(given, Vectors | str | os.PathLike):
        raise InputError(f"vectors must be a path or such as model.vectors, got {given!r:.60}")
    for name in options.keys() - {"tokenizer", "seed", "threads", "memory", "progress"}:
        if options[name] != getattr(Word2VecVectorizer, name):
            raise InputError(f"{name} has no use beside vectors; to train on, give start_from")
    vectors = copy.copy(given) if isinstance(given, Vectors) else Vectors.load(given)
    if options["tokenizer"] is not None:
        vectors.tokenizer = options["tokenizer"]
    return vectors
