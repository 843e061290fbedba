"""The usual generator pipeline and Keras model for word2vec, as a baseline to measure against."""

from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray


def generator_dataset(
    positive: NDArray, negative: NDArray, num_ns: int, targets: NDArray | None = None
) -> tf.data.Dataset:
    """Returns a dataset from two Python generators over V x S matrices, mixed at 1 : `num_ns`."""
    size = len(positive)
    words = tf.expand_dims(tf.cast(np.arange(size) if targets is None else targets, tf.int32), 1)
    spec = tf.TensorSpec((size, 1), tf.int32)

    def slices_of(matrix: NDArray, label: int) -> tf.data.Dataset:
        # `embedding_lookup` takes rows. Transposing once, here, is the baseline at its best.
        rows = tf.constant(np.ascontiguousarray(matrix.T, np.int32))
        labels = tf.fill((size, 1), label)

        def generate() -> Iterator[tuple]:
            for index in range(len(rows)):
                yield (words, tf.expand_dims(tf.nn.embedding_lookup(rows, index), 1)), labels

        return tf.data.Dataset.from_generator(generate, output_signature=((spec, spec), spec))

    return tf.data.Dataset.sample_from_datasets(
        [slices_of(positive, 1), slices_of(negative, 0).repeat(num_ns)],
        weights=[1 / (1 + num_ns), num_ns / (1 + num_ns)],
    ).prefetch(tf.data.AUTOTUNE)


def stock_model(vocab_size: int, vector_size: int, context_size: int | None = None) -> keras.Model:
    """Returns the usual skip-gram model: two `Embedding`s and a `Dot`, compiled with Adam."""
    words, contexts = (keras.Input((1,), dtype="int32") for _ in range(2))
    embedded = [
        keras.layers.Embedding(vocab_size, vector_size, name="words")(words),
        keras.layers.Embedding(context_size or vocab_size, vector_size, name="contexts")(contexts),
    ]
    logits = keras.layers.Flatten()(keras.layers.Dot(axes=2)(embedded))
    model = keras.Model((words, contexts), logits)
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model
