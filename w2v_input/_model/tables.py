"""The Keras layer that owns the model's weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import copy_rows, row_slices
from .._io.defaults import derive_seed
from .._io.errors import InputError, check_ids
from .._io.files import array_on_disk
from .._kernel.shared_step import Snapshot
from .._kernel.simd import padded, padded_width
from .._kernel.step import Arrays, SingleWorker

_START_DEVIATION = 0.03


class Variables(NamedTuple):
    words: tf.Variable
    contexts: tf.Variable
    noise_ratio: tf.Variable
    inertia: tf.Variable


class _Weight(keras.Variable):
    """A variable that calls `sync` before it is read or written, whoever does that."""

    def __init__(
        self, sync: Callable[[], None], assigned: Callable[[], None], *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._sync, self._assigned = sync, assigned

    @property
    def value(self) -> tf.Variable:
        self._sync()
        return super().value

    def assign(self, value: Any) -> Any:
        self._sync()
        result = super().assign(value)
        self._assigned()
        return result


class Tables(keras.layers.Layer):
    """The word and the context table, with the two arrays that scale their updates.

    TensorFlow does not promise that a variable's buffer may be written to, and copying at every
    step is slow. So the weights live in one place at a time: in the variables, or in the working
    copy of a step. Any use of a variable moves them back.

    With a `folder`, the two tables are mapped files there, and their variables have no rows.
    Keras stores the weights under this class's name, and TensorFlow under the attributes' names.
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
        words, contexts = ((0 if folder else size, vector_size) for size in sizes)
        with keras.name_scope(self.name):
            weight = partial(_Weight, self.sync, dtype="float32", autocast=False)
            self.words = weight(self._renew_snapshot, _noise(rng, words), name="words")
            self.contexts = weight(self._renew_snapshot, _noise(rng, contexts), name="contexts")
            weight = partial(weight, lambda: None, trainable=False)  # The snapshot lacks these.
            self.noise_ratio = weight("ones", sizes[:1], name="noise_ratio")
            self.inertia = weight("zeros", sizes[1:], dtype="float64", name="inertia")
        self._state.variables = self.as_variables()
        self.built = True

    @property
    def sizes(self) -> tuple[int, int]:
        """The rows of the word table and of the context table."""
        return self.noise_ratio.shape[0], self.inertia.shape[0]

    def as_variables(self) -> Variables:
        """Returns the weights for the TensorFlow step."""
        return Variables(*(weight.value for weight in self.weights))

    def as_arrays(self) -> Arrays:
        """Returns the weights, to be changed in place. The tables are padded."""
        self._state.workers.refresh_stale_rows()
        return self.working_arrays()

    def working_arrays(self) -> Arrays:
        """As `as_arrays`, but other workers' rows may be out of date."""
        if not isinstance(self._state.working_copy, Arrays):
            words, contexts, *rest = map(_view, self.as_variables())
            tables = self._initialized_files() or (padded(words), padded(contexts))
            self._state.working_copy = Arrays(*tables, *map(np.array, rest))
        return self._state.working_copy

    @contextmanager
    def with_snapshot(self, workers: SingleWorker) -> Iterator[Snapshot]:
        """Keeps a `snapshot` for the length of a `fit`."""
        snapshot = Snapshot(self.as_arrays()[:2], self.folder)
        self._state.snapshot, self._state.workers = snapshot, workers
        try:
            yield snapshot
        finally:
            self._state.snapshot, self._state.workers = None, SingleWorker()
            if workers.stale_tables:  # After an error, the others cannot be asked for their rows.
                snapshot.copy_back(self.as_arrays()[:2], workers.words)

    @property
    def snapshot(self) -> Snapshot:
        assert self._state.snapshot is not None
        return self._state.snapshot

    @property
    def is_mirrored(self) -> bool:
        return isinstance(self._state.working_copy, Variables)

    def move_to(self, mirrors: Variables) -> None:
        """Makes a strategy's variables, which must hold the same values, the working copy."""
        self._state.working_copy = mirrors

    def sync(self) -> None:
        """Moves the weights back into the variables, where a traced graph expects them."""
        self._state.workers.refresh_stale_rows()
        if (copy := self._state.working_copy) is not None:
            with tf.init_scope():
                for variable, value in zip(self._state.variables, self._trim(copy), strict=True):
                    if variable.shape[0]:
                        variable.assign(value)
            self._state.working_copy = None

    def read(self) -> Arrays:
        """Returns views of the weights, for reading only, and valid until the next step."""
        if self.folder is not None or isinstance(self._state.working_copy, Arrays):
            return Arrays(*self._trim(self.as_arrays()))
        return Arrays(*map(_view, self.as_variables()))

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
        yield Arrays(*self._trim(self.as_arrays()))
        self.sync()

    def write(self, weights: Sequence[Any]) -> None:
        """Replaces all weights or the two tables, in slices, from anything that can be sliced."""
        shapes = [(size, self.vector_size) for size in self.sizes]
        shapes += [tuple(variable.shape) for variable in self.weights[2:]]
        if (given := [tuple(np.shape(weight)) for weight in weights]) not in (shapes, shapes[:2]):
            raise InputError(
                f"the weights must have the shapes {shapes}, or the first two of them, got {given}"
            )
        self._state.rng = None
        with self.editing() as arrays:
            for array, weight in zip(arrays, weights, strict=False):
                copy_rows(weight, array)
            self._renew_snapshot()

    def _renew_snapshot(self) -> None:
        if self._state.snapshot:
            self._state.snapshot.publish_all(self.as_arrays()[:2])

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
        """Lets Keras save the empty variables of tables on disk. The caller adds their rows."""
        self._state.may_skip_rows = True
        try:
            yield
        finally:
            self._state.may_skip_rows = False

    def save_own_variables(self, store: Any) -> None:
        self.check_in_memory()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        self.check_in_memory()
        super().load_own_variables(store)

    def check_in_memory(self) -> None:
        if self.folder is not None and not self._state.may_skip_rows:
            raise InputError(
                "tables on disk go to and from one local .keras or .weights.h5 file only, "
                "through the model's save, save_weights, load and load_weights, with no options"
            )

    def _initialized_files(self) -> list[NDArray]:
        """Fills the files with noise on first use, unless weights were loaded before that."""
        if (rng := self._state.rng) is not None:
            for file in self._state.files:
                table = file[:, : self.vector_size]
                for rows in row_slices(table):
                    table[rows] = _noise(rng, table[rows].shape)
            self._state.rng = None
        return self._state.files

    def _trim(self, copy: Arrays | Variables) -> list[Any]:
        if isinstance(copy, Variables):
            return list(copy)
        return [*(table[:, : self.vector_size] for table in copy[:2]), *copy[2:]]


class _State:
    """A plain holder: Keras would wrap and track a tuple that is set on the layer itself."""

    def __init__(self) -> None:
        self.variables: Sequence[tf.Variable] = ()
        self.working_copy: Arrays | Variables | None = None
        self.snapshot: Snapshot | None = None
        self.workers = SingleWorker()
        self.files: list[NDArray] = []
        self.rng: np.random.Generator | None = None
        self.may_skip_rows = False


def _view(variable: tf.Variable) -> NDArray:
    """Returns the variable's values without the copy that `numpy()` makes."""
    return np.asarray(memoryview(variable.read_value()))


def _noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    noise = rng.standard_normal(shape, np.float32)
    noise *= np.float32(_START_DEVIATION)
    return noise
