"""The one owner of the model's numbers."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._errors import check_integer
from .._limits import BYTES_PER_WORD, check_memory
from .._seeds import derive_seed
from .simd import padded

_START_DEVIATION = 0.03
_MAX_VECTOR_SIZE = 4096  # The kernel is unrolled over a vector, and takes ever longer to compile.
_COPIES = 3  # The variables, the kernel's arrays, and one on its way between them or to a file.


def check_vector_size(value: object) -> int:
    return check_integer("vector_size", value, maximum=_MAX_VECTOR_SIZE)


def check_table_memory(vocab_size: int, context_size: int, vector_size: int) -> None:
    check_memory(
        f"the tables of {vocab_size:,} words by {vector_size:,} dimensions",
        _COPIES * 4 * (vocab_size + context_size) * vector_size + BYTES_PER_WORD * vocab_size,
        "lower --vector-size (vector_size), or stage with a lower --max-final-vocab",
    )


class Arrays(NamedTuple):
    words: NDArray[np.float32]  # (V, D), padded.
    contexts: NDArray[np.float32]  # (context_size, D), padded.
    noise_ratio: NDArray[np.float32]  # (V,) For symmetric pairs.
    context_counts: NDArray[np.float64]  # (context_size,) The positives seen, for other pairs.


class Tables(keras.layers.Layer):
    """The word and the context table, as Keras weights that can be lent out as arrays.

    TensorFlow does not promise that a variable's buffer may be written to, and a copy in and out
    at every step costs a good part of the step. So the kernel works on arrays from `lend`,
    and whoever is about to use the variables calls `settle` first.
    """

    def __init__(self, vocab_size: int, context_size: int, vector_size: int, seed: int) -> None:
        super().__init__(name="tables", dtype="float32")
        rng = np.random.default_rng(derive_seed(seed, "tables"))

        def noise(shape: tuple[int, int], dtype: str) -> NDArray[np.float32]:
            return rng.standard_normal(shape, np.float32) * np.float32(_START_DEVIATION)

        self.words, self.contexts = (
            self.add_weight(name=name, shape=(size, vector_size), initializer=noise)
            for name, size in (("words", vocab_size), ("contexts", context_size))
        )
        self.noise_ratio = self.add_weight(
            name="noise_ratio", shape=(vocab_size,), initializer="ones", trainable=False
        )
        self.context_counts = self.add_weight(
            name="context_counts",
            shape=(context_size,),
            initializer="zeros",
            dtype="float64",
            trainable=False,
        )
        self._loan = _Loan()
        self.built = True

    def lend(self) -> Arrays:
        """Arrays that stand in for the variables until the next `settle`."""
        if self._loan.arrays is None:
            self._loan.arrays = Arrays(
                padded(self.words.numpy()),
                padded(self.contexts.numpy()),
                self.noise_ratio.numpy(),
                self.context_counts.numpy().copy(),
            )
        return self._loan.arrays

    def settle(self) -> None:
        """Brings the variables up to date, and ends the loan."""
        if (arrays := self._loan.arrays) is not None:
            width = self.words.shape[1]
            with tf.init_scope():
                self.words.assign(arrays.words[:, :width])
                self.contexts.assign(arrays.contexts[:, :width])
                self.context_counts.assign(arrays.context_counts)
            self._loan.arrays = None

    def save_own_variables(self, store: Any) -> None:
        self.settle()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        self.settle()
        super().load_own_variables(store)


class _Loan:
    """A plain holder: Keras would wrap and track a tuple that is set on the layer itself."""

    arrays: Arrays | None = None
