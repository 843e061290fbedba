"""The one owner of the model's numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._kernel.simd import padded, padded_width
from .._util.arrays import copy_rows, row_slices
from .._util.errors import InputError, check_ids, check_integer
from .._util.limits import BYTES_PER_WORD, check_disk, check_memory, memory_held
from .._util.seeds import derive_seed
from .._util.storage.files import array_on_disk

_START_DEVIATION = 0.03
_MAX_VECTOR_SIZE = 4096  # The kernel is unrolled over a vector, and takes ever longer to compile.
# The variables, the kernel's arrays, one on its way to a file, and what TensorFlow keeps for reuse.
_COPIES = 4


def check_vector_size(value: object) -> int:
    return check_integer("vector_size", value, maximum=_MAX_VECTOR_SIZE)


def check_table_room(
    sizes: tuple[int, int], vector_size: int, folder: str | None, step_bytes: int = 0
) -> None:
    """`sizes` are the rows of the two tables."""
    what = f"the tables of {sizes[0]:,} words by {vector_size:,} dimensions"
    advice = "lower --vector-size (vector_size), or stage with a lower --max-final-vocab"
    rest = memory_held() + BYTES_PER_WORD * sizes[0] + step_bytes
    if folder is None:
        needed = rest + _COPIES * 4 * sum(sizes) * vector_size
        check_memory(
            f"this process and {what}", needed, f"use --tables-on-disk (table_dir), {advice}"
        )
    else:
        fewer = "lower --rows-per-step, or stage with a lower --max-final-vocab"
        check_memory(f"this process and the steps for {sizes[0]:,} words", rest, fewer)
        check_disk(what, 4 * sum(sizes) * padded_width(vector_size), folder, advice)


class Arrays(NamedTuple):
    words: NDArray[np.float32]  # (V, D)
    contexts: NDArray[np.float32]  # (context_size, D)
    noise_ratio: NDArray[np.float32]  # (V,) For symmetric pairs.
    # (context_size,) An id's rate is divided by 1 plus this. For symmetric pairs it is set at the
    # start. For other pairs it counts the positives that a context has had.
    inertia: NDArray[np.float64]


class Variables(NamedTuple):
    words: tf.Variable
    contexts: tf.Variable
    noise_ratio: tf.Variable
    inertia: tf.Variable


class Tables(keras.layers.Layer):
    """The word and the context table, as Keras weights that can be lent out.

    TensorFlow does not promise that a variable's buffer may be written to, and a copy in and out
    at every step costs a good part of the step. So the kernel works on arrays from `lend`,
    and whoever is about to use the variables calls `settle` first.

    With a `folder`, the two tables are mapped files there, and their variables have no rows.
    """

    def __init__(
        self, sizes: tuple[int, int], vector_size: int, seed: int, folder: str | None
    ) -> None:
        super().__init__(name="tables", dtype="float32")
        self.vector_size, self.folder, self._state = vector_size, folder, _State()
        self._state.rng = rng = np.random.default_rng(derive_seed(seed, "tables"))
        if folder is not None:
            shapes = [(size, padded_width(vector_size)) for size in sizes]
            self._state.files = [array_on_disk(folder, shape, np.float32) for shape in shapes]
        self.words, self.contexts = (
            self.add_weight(
                name=name,
                shape=(size if folder is None else 0, vector_size),
                initializer=lambda shape, dtype: _noise(rng, shape),
            )
            for name, size in zip(("words", "contexts"), sizes, strict=True)
        )
        self.noise_ratio = self.add_weight(
            name="noise_ratio", shape=sizes[:1], initializer="ones", trainable=False
        )
        self.inertia = self.add_weight(
            name="inertia",
            shape=sizes[1:],
            initializer="zeros",
            dtype="float64",
            trainable=False,
        )
        self.built = True

    def own_variables(self) -> Variables:
        mine = self.words, self.contexts, self.noise_ratio, self.inertia
        return Variables(*(variable.value for variable in mine))

    def lend(self) -> Arrays:
        """Arrays that stand in for the variables until the next `settle`. The tables are padded."""
        if not isinstance(self._state.loan, Arrays):
            self.settle()
            words, contexts, *rest = map(_view, self.own_variables())
            tables = self._started_files() or (padded(words), padded(contexts))
            self._state.loan = Arrays(*tables, *map(np.array, rest))
        return self._state.loan

    def lend_to(self, mirrors: Variables) -> None:
        self._state.loan = mirrors

    @property
    def is_mirrored(self) -> bool:
        if isinstance(self._state.loan, Arrays):
            self.settle()
        return self._state.loan is not None

    def settle(self) -> None:
        """Brings the variables up to date, and ends the loan."""
        if (loan := self._state.loan) is not None:
            with tf.init_scope():
                for variable, value in zip(self.own_variables(), self._unpadded(loan), strict=True):
                    if variable.shape[0]:
                        variable.assign(value)
            self._state.loan = None

    def read(self) -> Arrays:
        """Not copies: only look at them, and only until the next step."""
        if self.folder is not None or isinstance(self._state.loan, Arrays):
            return Arrays(*self._unpadded(self.lend()))
        self.settle()
        return Arrays(*map(_view, self.own_variables()))

    def copies(self) -> list[NDArray]:
        """Those of tables on disk are on disk too."""
        copies = []
        for array in self.read():
            if self.folder is not None and array.ndim == 2:
                copies.append(array_on_disk(self.folder, array.shape, array.dtype))
                copy_rows(array, copies[-1])
            else:
                copies.append(array.copy())
        return copies

    @contextmanager
    def editing(self) -> Iterator[Arrays]:
        yield Arrays(*self._unpadded(self.lend()))
        self.settle()

    def write(self, weights: Sequence[Any]) -> None:
        """Takes anything whose rows can be sliced, and reads a few of them at a time."""
        shapes = [(len(file), self.vector_size) for file in self._state.files]
        shapes += [tuple(variable.shape) for variable in self.own_variables()[len(shapes) :]]
        if (given := [tuple(np.shape(weight)) for weight in weights]) != shapes:
            raise InputError(f"the weights must have the shapes {shapes}, got {given}")
        self._state.rng = None
        with self.editing() as arrays:
            for array, weight in zip(arrays, weights, strict=True):
                copy_rows(weight, array)

    def look_up(self, targets: tf.Tensor, contexts: tf.Tensor) -> Sequence[tf.Tensor]:
        if self.folder is None:
            return tf.gather(self.words, targets), tf.gather(self.contexts, contexts)

        def from_files(*ids: NDArray) -> list[NDArray]:
            tables = self.read()[:2]
            for name, each, table in zip(("targets", "contexts"), ids, tables, strict=True):
                check_ids(name, each, len(table))
            return [table[each] for table, each in zip(tables, ids, strict=True)]

        rows = tf.numpy_function(from_files, [targets, contexts], [tf.float32] * 2)
        return [tf.ensure_shape(each, (None, self.vector_size)) for each in rows]

    @contextmanager
    def saved_without_rows(self) -> Iterator[None]:
        """For a writer that adds the rows of tables on disk itself."""
        self._state.may_skip_rows = True
        try:
            yield
        finally:
            self._state.may_skip_rows = False

    def save_own_variables(self, store: Any) -> None:
        self.check_keras_sees_all()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        self.check_keras_sees_all()
        super().load_own_variables(store)

    def check_keras_sees_all(self) -> None:
        if self.folder is not None and not self._state.may_skip_rows:
            raise InputError(
                "tables on disk go to and from one local .keras or .weights.h5 file only, "
                "through the model's save, save_weights, load and load_weights, with no options"
            )
        self.settle()

    def _started_files(self) -> list[NDArray]:
        """Filled on first use, since weights may well be loaded before that."""
        if (rng := self._state.rng) is not None:
            for file in self._state.files:
                table = file[:, : self.vector_size]
                for rows in row_slices(table):
                    table[rows] = _noise(rng, table[rows].shape)
            self._state.rng = None
        return self._state.files

    def _unpadded(self, loan: Arrays | Variables) -> list[Any]:
        if isinstance(loan, Variables):
            return list(loan)
        return [*(table[:, : self.vector_size] for table in loan[:2]), *loan[2:]]


class _State:
    """A plain holder: Keras would wrap and track a tuple that is set on the layer itself."""

    def __init__(self) -> None:
        self.loan: Arrays | Variables | None = None
        self.files: list[NDArray] = []
        self.rng: np.random.Generator | None = None
        self.may_skip_rows = False


def _view(variable: tf.Variable) -> NDArray:
    """`numpy()` would copy."""
    return np.asarray(memoryview(variable.read_value()))


def _noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    noise = rng.standard_normal(shape, np.float32)
    noise *= np.float32(_START_DEVIATION)
    return noise
