"""Vectors as Keras layers. Saved models name this module, so it must keep its name."""

import codecs
import json
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import row_slices
from .._io.errors import InputError
from .contents import Contents, checked_finite, rows_for_text, rows_of_words
from .documents import Splitter, built_in_tokenizer, checked_for_strings, word_weights
from .model_file import PACKAGE
from .queries import NO_ROW
from .subwords import WITHOUT_NGRAMS
from .text_ops import GraphSplitter, Index, hashed_ngrams

_ENCODER_VERSION = 1
_PADDING, _UNKNOWN = "", "[UNK]"  # They get the ids 0 and 1, as in `TextVectorization`.
_UNKNOWN_ID = 1


class _TextLayer(keras.layers.Layer):
    """Takes one text a row."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Private to Keras. Its own `StringLookup` sets them too, to take strings on any backend.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False

    def call(self, texts: Any) -> tf.Tensor:
        texts = tf.convert_to_tensor(texts, tf.string)
        if texts.shape.rank is None or texts.shape.as_list()[1:] not in ([], [1]):
            name = type(self).__name__
            raise InputError(f"{name} takes one whole text a row, got the shape {texts.shape}")
        rows = self._rows(tf.reshape(texts, [-1]))
        rows = rows if texts.shape.rank else rows[0]
        return tf.ensure_shape(rows, (*texts.shape[:1], None))

    def _rows(self, texts: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError


@keras.saving.register_keras_serializable(PACKAGE)
class TextEncoder(_TextLayer):
    """Maps raw strings to the rows of `Vectors.embed`, with TensorFlow's own ops alone.

    `Vectors.to_encoder()` makes it. A model that has one can be exported as a SavedModel, which
    runs without this package. To load a `.keras` file with one, import it first. It takes the shape
    (batch,) or (batch, 1), and returns (batch, vector size).
    """

    def __init__(self, vocabulary: str, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self._vocabulary = vocabulary
        saved = json.loads(vocabulary)
        if saved["format_version"] > _ENCODER_VERSION:
            raise InputError("this TextEncoder is from a later release; upgrade w2v_input")
        self._split = GraphSplitter(saved["tokenizer"], list(map(tuple, saved["phrases"])))
        self._row = Index(saved["rows"], NO_ROW)
        self._lengths = saved["ngram_lengths"]
        count, width = saved["shape"]
        self.vectors = self.add_weight((count, width), "zeros", name="vectors")
        self.word_weights = self.add_weight((count,), "zeros", trainable=False, name="word_weights")
        if self._lengths:
            self.ngrams = self.add_weight((saved["buckets"], width), "zeros", name="ngrams")
        self.built = True

    def _rows(self, texts: tf.Tensor) -> tf.Tensor:
        words = self._split(texts)
        distinct, numbers = tf.unique(words.values)
        rows = self._row(distinct)
        known = tf.maximum(rows, 0)
        weights = tf.where(rows == NO_ROW, 0.0, tf.gather(self.word_weights, known))
        table = tf.gather(self.vectors, known) * weights[:, None]
        if self._lengths:
            unknown = tf.where(rows == NO_ROW, distinct, WITHOUT_NGRAMS)
            buckets = hashed_ngrams(unknown, self._lengths, self.ngrams.shape[0])
            used, places = tf.unique(buckets.values)
            table += tf.sparse.segment_mean(
                tf.gather(self.ngrams, used), places, buckets.value_rowids(), buckets.nrows()
            )
        sums = tf.sparse.segment_sum(table, numbers, words.value_rowids(), words.nrows())
        return tf.math.l2_normalize(sums, axis=1, epsilon=1e-24)

    def compute_output_spec(self, texts: Any) -> keras.KerasTensor:
        return keras.KerasTensor((texts.shape[0], self.vectors.shape[1]), "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"vocabulary": self._vocabulary}


def as_encoder(contents: Contents, trainable: bool) -> TextEncoder:
    subwords = contents.subwords
    if not contents.words:
        raise InputError("an encoder needs at least one word")
    if subwords and codecs.lookup(subwords.file_encoding or "utf-8").name != "utf-8":
        raise InputError(f"an encoder has no subwords in {subwords.file_encoding}, only in UTF-8")
    saved = {
        "format_version": _ENCODER_VERSION,
        "tokenizer": built_in_tokenizer(contents.tokenizer, "an encoder"),
        "phrases": contents.phrases,
        "rows": rows_for_text(rows_of_words(contents.words), contents.tokenizer),
        "shape": contents.vectors.shape,
        "ngram_lengths": subwords and list(map(int, subwords.lengths)),
        "buckets": subwords and len(subwords.table),
    }
    encoder = TextEncoder(json.dumps(saved), trainable=trainable)
    encoder.vectors.assign(checked_finite(contents.words, np.asarray(contents.vectors)))
    encoder.word_weights.assign(word_weights(contents.likely_counts()))
    if subwords:
        encoder.ngrams.assign(np.asarray(subwords.table, np.float32))
    return encoder


@keras.saving.register_keras_serializable(PACKAGE)
class TextLookup(_TextLayer):
    """Maps raw strings to padded word ids, with the tokenizer and the phrases of training.

    `Vectors.to_keras(raw_text=True)` makes it. Import it before you load a model that has one.
    It takes the shape (batch,) or (batch, 1), and returns (batch, words of the longest text). A
    single string gives one row.
    """

    def __init__(self, vocabulary: str, tokenizer: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # As JSON: Keras would inspect each item of a list, here and at every save.
        self._vocabulary = vocabulary
        self._tokenizer = tokenizer
        saved = json.loads(vocabulary)
        phrases = list(map(tuple, saved["phrases"]))
        ids = rows_of_words(saved["words"])
        if saved.get("any_case"):  # A layer from an earlier release must keep its ids.
            ids = rows_for_text(ids, tokenizer)
        if callable(tokenizer):
            self._in_python = partial(_padded_ids, splitter=Splitter(tokenizer, phrases), ids=ids)
        else:
            self._split, self._id = GraphSplitter(tokenizer, phrases), Index(ids, _UNKNOWN_ID)
        self.built = True

    def _rows(self, texts: tf.Tensor) -> tf.Tensor:
        if callable(self._tokenizer):
            return tf.numpy_function(self._in_python, [texts], tf.int64, stateful=False)
        ids = tf.ragged.map_flat_values(self._id, self._split(texts))
        return ids.to_tensor(shape=tf.maximum(ids.bounding_shape(), [0, 1]))  # Keras needs a width.

    def compute_output_spec(self, texts: Any) -> keras.KerasTensor:
        return keras.KerasTensor((texts.shape[0], None), "int64")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"vocabulary": self._vocabulary, "tokenizer": self._tokenizer}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TextLookup":
        tokenizer = keras.saving.deserialize_keras_object(config["tokenizer"])
        return cls(**config | {"tokenizer": tokenizer})

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Any:
        """Refuses a SavedModel that would fail when served. TensorFlow has no public hook."""
        if save_type == "savedmodel":
            built_in_tokenizer(self._tokenizer, "a SavedModel")
        return super()._trackable_children(save_type, **kwargs)


def _padded_ids(texts: NDArray, splitter: Splitter, ids: dict[str, int]) -> NDArray[np.int64]:
    found, sizes = [], []
    for batch in splitter.batches(text.decode(errors="replace") for text in texts):
        distinct_ids = np.array([ids.get(word, _UNKNOWN_ID) for word in batch.distinct], int)
        found.append(distinct_ids[batch.numbers])
        sizes += np.diff(batch.edges).tolist()
    padded = np.zeros((len(sizes), max([1, *sizes])), np.int64)  # Keras refuses a width of 0.
    padded[np.arange(padded.shape[1]) < np.c_[sizes]] = np.concatenate(found)
    return padded


def as_layers(
    contents: Contents, trainable: bool, raw_text: bool
) -> tuple[keras.layers.Layer, keras.layers.Embedding]:
    words, vectors = contents.words, contents.vectors
    ids = rows_of_words(dict.fromkeys([_PADDING, _UNKNOWN, *words]))
    table = np.zeros((len(ids), vectors.shape[1]), np.float32)
    for rows in row_slices(vectors):
        table[[ids[word] for word in words[rows]]] = vectors[rows]
    embedding = keras.layers.Embedding(
        *table.shape, embeddings_initializer="zeros", mask_zero=True, trainable=trainable
    )
    embedding.build()
    embedding.set_weights([table])

    if raw_text:
        any_case = contents.tokenizer == "words"
        saved = {"words": list(ids), "phrases": contents.phrases, "any_case": any_case}
        return TextLookup(json.dumps(saved), checked_for_strings(contents.tokenizer)), embedding
    lookup = keras.layers.StringLookup(vocabulary=[*ids], mask_token=_PADDING, oov_token=_UNKNOWN)
    return lookup, embedding
