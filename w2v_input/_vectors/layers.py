"""Converts vectors into Keras `StringLookup` and `Embedding` layers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from .._util.arrays import row_slices

_RESERVED = ("", "[UNK]")  # Padding and unknown words, with the ids of `TextVectorization`.


def as_layers(
    words: Sequence[str], vectors: Any, trainable: bool
) -> tuple[keras.layers.StringLookup, keras.layers.Embedding]:
    ids = {word: i for i, word in enumerate(dict.fromkeys([*_RESERVED, *words]))}
    table = np.zeros((len(ids), vectors.shape[1]), np.float32)
    for rows in row_slices(vectors):
        table[[ids[word] for word in words[rows]]] = vectors[rows]
    padding, unknown = _RESERVED
    lookup = keras.layers.StringLookup(vocabulary=list(ids), mask_token=padding, oov_token=unknown)
    embedding = keras.layers.Embedding(
        *table.shape, embeddings_initializer="zeros", mask_zero=True, trainable=trainable
    )
    embedding.build()
    embedding.set_weights([table])
    return lookup, embedding
