"""Vectors as Keras layers. Saved models name this module, so it must keep its name."""

import json
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import row_slices
from .._io.errors import InputError
from .contents import Contents
from .documents import Splitter, checked_for_strings
from .model_file import PACKAGE
from .queries import with_lower_case

_RESERVED = ("", "[UNK]")  # Padding and unknown words, with the ids of `TextVectorization`.


@keras.saving.register_keras_serializable(PACKAGE)
class TextLookup(keras.layers.Layer):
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
        splitter = Splitter(tokenizer, list(map(tuple, saved["phrases"])))
        ids = {word: number for number, word in enumerate(saved["words"])}
        ids = with_lower_case(ids) if saved.get("any_case") else ids
        self._look_up = lambda texts: _padded_ids(texts, splitter, ids)

        # Private to Keras. Its own `StringLookup` sets them too, to take strings on any backend.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self.built = True

    def call(self, texts: Any) -> tf.Tensor:
        texts = tf.convert_to_tensor(texts, tf.string)
        if texts.shape.rank is None or texts.shape.as_list()[1:] not in ([], [1]):
            raise InputError(f"TextLookup takes one whole text a row, got the shape {texts.shape}")
        ids = tf.numpy_function(self._look_up, [tf.reshape(texts, [-1])], tf.int64, stateful=False)
        ids = ids if texts.shape.rank else ids[0]
        return tf.ensure_shape(ids, (*texts.shape[:1], None))

    def compute_output_spec(self, texts: Any) -> keras.KerasTensor:
        return keras.KerasTensor((texts.shape[0], None), "int64")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"vocabulary": self._vocabulary, "tokenizer": self._tokenizer}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TextLookup":
        tokenizer = keras.saving.deserialize_keras_object(config["tokenizer"])
        return cls(**config | {"tokenizer": tokenizer})

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Any:
        """Refuses a SavedModel, which would fail when served. TensorFlow has no public hook."""
        if save_type == "savedmodel":
            raise InputError("TextLookup runs Python, so a SavedModel cannot hold it; save .keras")
        return super()._trackable_children(save_type, **kwargs)


def _padded_ids(texts: NDArray, splitter: Splitter, ids: dict[str, int]) -> NDArray[np.int64]:
    found, sizes = [], []
    for batch in splitter.batches(text.decode(errors="replace") for text in texts):
        found.append(np.array([ids.get(word, 1) for word in batch.distinct], int)[batch.numbers])
        sizes += np.diff(batch.edges).tolist()
    padded = np.zeros((len(sizes), max([1, *sizes])), np.int64)  # Keras refuses a width of 0.
    padded[np.arange(padded.shape[1]) < np.c_[sizes]] = np.concatenate(found)
    return padded


def as_layers(
    contents: Contents, trainable: bool, raw_text: bool
) -> tuple[keras.layers.Layer, keras.layers.Embedding]:
    words, vectors = contents.words, contents.vectors
    ids = {word: i for i, word in enumerate(dict.fromkeys([*_RESERVED, *words]))}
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
    padding, unknown = _RESERVED
    lookup = keras.layers.StringLookup(vocabulary=list(ids), mask_token=padding, oov_token=unknown)
    return lookup, embedding
