"""Converts vectors into a Keras look-up layer and an `Embedding`."""

import json

import keras
import numpy as np

from .._util.arrays import row_slices
from .contents import Contents
from .splitting import checked_for_strings
from .text_lookup import RESERVED, TextLookup


def as_layers(
    contents: Contents, trainable: bool, raw_text: bool
) -> tuple[keras.layers.Layer, keras.layers.Embedding]:
    words, vectors = contents.words, contents.vectors
    ids = {word: i for i, word in enumerate(dict.fromkeys([*RESERVED, *words]))}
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
        vocabulary = json.dumps(
            {"words": list(ids), "phrases": contents.phrases, "any_case": any_case}
        )
        return TextLookup(vocabulary, checked_for_strings(contents.tokenizer)), embedding
    padding, unknown = RESERVED
    lookup = keras.layers.StringLookup(vocabulary=list(ids), mask_token=padding, oov_token=unknown)
    return lookup, embedding
