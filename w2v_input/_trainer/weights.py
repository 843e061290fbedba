"""The weights, and the Keras layer through which Keras and TensorFlow reach them."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import copy_rows, row_slices
from .._io.errors import InputError
from .._io.files import array_on_disk
from .._kernel.shared_step import Snapshot
from .._kernel.simd import padded, padded_width
from .._kernel.step import Arrays, Workers, check_table_room, fill_with_noise

ON_DISK = (
    "tables on disk are in no variable: get_weights reads them, and they go to and from one local "
    ".keras or .weights.h5 file only, by save, save_weights, load and load_weights with no options"
)

Variables = tuple[tf.Variable, ...]  # The weights for the TensorFlow step, ordered as in `Arrays`.


class Weights:
    """The word and the context table, with the two arrays that scale their updates.

    They exist once, in NumPy arrays. The CPU kernel cannot write to a variable, so the layer's
    variables are empty until someone uses one. The weights then move there, and the kernel moves
    them back. Those variables are on the CPU, so only the TensorFlow step takes a GPU's memory.
    With a `folder`, the tables are mapped files there, and never move.

    Attributes:
        home: Where the weights are now.
        workers: Those of the `fit` that is under way. Their rows are fetched before any use.
    """

    def __init__(
        self, sizes: tuple[int, int], vector_size: int, seed: int, folder: str | None
    ) -> None:
        check_table_room(sizes, vector_size, folder)
        self.sizes, self.vector_size, self.folder = sizes, vector_size, folder
        self.workers = Workers()
        self._snapshot: Snapshot | None = None
        # The starting noise is drawn at the first use, as a model that is loaded needs none.
        self._seed: int | None = seed
        self._are_variables_used, self._loans = False, 0
        self._checksum_before: int | None = None  # If they moved to the variables during a loan.
        self.layer = Tables(self)
        self._variables = tuple(weight.storage for weight in self.layer.weights)
        words, contexts = (
            array_on_disk(folder, (size, padded_width(vector_size)), np.float32)
            if folder
            else padded(np.broadcast_to(np.float32(0), (size, vector_size)))
            for size in sizes
        )
        self.move_to(Arrays(words, contexts, np.ones(sizes[0], np.float32), np.zeros(sizes[1])))

    def move_to(self, home: Arrays | Variables) -> None:
        """Makes a copy of the weights, such as a strategy's variables, their only home."""
        self.home = home
        self._fill_variables([np.empty(0, each.dtype.as_numpy_dtype) for each in self._variables])

    def as_variables(self) -> Variables:
        """Moves the weights into the layer's variables, and returns those."""
        if self.folder is not None:
            raise InputError(ON_DISK)
        if self.home is not self._variables:
            self._fill_variables(self.read())
            self.home, self._are_variables_used = self._variables, True
            if self._loans:
                self._checksum_before = self.checksum(tables=2)
        return self._variables

    def as_arrays(self, may_be_stale: bool = False) -> Arrays:
        """Moves the weights into arrays with padded rows, and returns those."""
        if not may_be_stale:
            self.workers.refresh_stale_rows()
        if not isinstance(self.home, Arrays):
            # Optimizers and TensorFlow's checkpoints write to a variable without a trace.
            if self._checksum_before is None or self._checksum_before != self.checksum(tables=2):
                self.drop_snapshot()
            self._checksum_before = None
            words, contexts, ratio, damping = self.read()
            self.move_to(Arrays(padded(words), padded(contexts), ratio.copy(), damping.copy()))
        assert isinstance(self.home, Arrays)
        if self._seed is not None:
            seed, self._seed = self._seed, None
            fill_with_noise(self.read()[:2], seed)
        return self.home

    @property
    def snapshot(self) -> Snapshot | None:
        """What the kernel for shared negatives reads. Any other change to the weights drops it."""
        if self._snapshot:
            self.as_arrays(may_be_stale=True)  # That notices writes to the variables.
        return self._snapshot

    def ensure_snapshot(self) -> Snapshot:
        self._snapshot = self.snapshot or Snapshot(self.as_arrays()[:2], self.folder)
        return self._snapshot

    def drop_snapshot(self) -> None:
        self._snapshot = None

    @contextmanager
    def trained_by(self, workers: Workers) -> Iterator[None]:
        """Lends the weights to a `fit`. The snapshot lasts no longer than that."""
        with self.on_loan():
            self.workers = workers
            try:
                yield
            finally:
                self.workers = Workers()
                if workers.stale_tables and self._snapshot:  # After an error, no worker answers.
                    self._snapshot.copy_back(self.as_arrays()[:2], workers.words)
                self.drop_snapshot()

    @contextmanager
    def on_loan(self) -> Iterator[None]:
        """Lets the weights stay in arrays. The outermost `with` ends by `return_to_variables`."""
        self._loans += 1
        try:
            yield
        finally:
            self._loans -= 1
            if not self._loans:
                self.return_to_variables()

    def return_to_variables(self) -> None:
        """Moves the weights back if anyone has used the variables, and may still hold them."""
        if self._are_variables_used:
            self.as_variables()

    def read(self) -> Arrays:
        """Returns views of the weights, for reading only, and valid until the next step."""
        if not isinstance(self.home, Arrays):
            with tf.init_scope(), tf.device("CPU:0"):
                return Arrays(*(np.asarray(each.read_value()) for each in self.home))
        words, contexts, ratio, damping = self.as_arrays()
        return Arrays(words[:, : self.vector_size], contexts[:, : self.vector_size], ratio, damping)

    def copies(self) -> list[NDArray]:
        """Returns copies of the weights. Those of tables on disk are on disk too."""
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
        """Yields the weights, to be changed in place."""
        with self.on_loan():
            self.as_arrays()
            self.drop_snapshot()
            yield self.read()

    def write(self, weights: Sequence[Any]) -> None:
        """Replaces all weights or the two tables, in slices, from anything that can be sliced."""
        shapes: list[tuple[int, ...]] = [(size, self.vector_size) for size in self.sizes]
        shapes += [(size,) for size in self.sizes]
        if (given := [tuple(np.shape(weight)) for weight in weights]) not in (shapes, shapes[:2]):
            raise InputError(
                f"the weights must have the shapes {shapes}, or the first two of them, got {given}"
            )
        self._seed = None
        with self.editing() as arrays:
            for array, weight in zip(arrays, weights, strict=False):
                copy_rows(weight, array)

    def checksum(self, tables: int) -> int:
        """Returns a CRC-32 of the word table, or with `tables=2` of both."""
        crc = 0
        for table in self.read()[:tables]:
            for rows in row_slices(table):
                crc = zlib.crc32(table[rows].tobytes(), crc)
        return crc

    def _fill_variables(self, values: Sequence[Any]) -> None:
        with tf.init_scope(), tf.device("CPU:0"):
            for variable, value in zip(self._variables, values, strict=True):
                # This op, unlike `assign`, lets a variable change its size.
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.identity(value))


class Tables(keras.layers.Layer):
    """The layer with the Keras variables. Saved files use its name and its attributes' names."""

    def __init__(self, owner: Weights) -> None:
        super().__init__(name="tables", dtype="float32")
        self._owner, self.saves_without_rows = owner, False
        words, contexts = ((0 if owner.folder else size, owner.vector_size) for size in owner.sizes)
        with keras.name_scope(self.name), tf.device("CPU:0"):
            self.words = _Variable(owner, "words", words, "float32")
            self.contexts = _Variable(owner, "contexts", contexts, "float32")
            self.noise_ratio = _Variable(owner, "noise_ratio", owner.sizes[:1], "float32")
            self.inertia = _Variable(owner, "inertia", owner.sizes[1:], "float64")
        # XLA's program for a GPU cannot read the CPU's variables.
        self.supports_jit = not tf.config.get_visible_devices("GPU")
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        """Keras would load tables on disk, so their saver adds the rows to the file afterwards."""
        if self._owner.folder is not None and not self.saves_without_rows:
            raise InputError(ON_DISK)
        arrays: Sequence[Any] = self._owner.read()
        for index, array in enumerate(arrays):
            store[str(index)] = array[:0] if self.saves_without_rows and index < 2 else array


class _Variable(keras.Variable):
    """A variable that has the weights moved into it before it is read or written, by anyone."""

    def __init__(self, owner: Weights, name: str, shape: tuple[int, ...], dtype: str) -> None:
        is_table = len(shape) == 2
        super().__init__("zeros", shape, dtype, trainable=is_table, autocast=False, name=name)
        self._owner, self.storage = owner, super().value

    @property
    def value(self) -> tf.Variable:
        self._owner.as_variables()
        return self.storage

    def assign(self, value: Any) -> Any:
        self._owner.as_variables()
        return super().assign(value)
