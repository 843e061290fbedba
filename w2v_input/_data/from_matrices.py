"""`from_matrices` and `build_pos_neg_dataset`: a user's matrices as a `tf.data.Dataset`."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import mapped_file, narrowest_dtype
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, check_integer
from .._staging.own_matrices import MatrixLike, as_matrix, check_cells, checked_matrices
from .dataset import (
    Dataset,
    DatasetOptions,
    Ids,
    Origin,
    Rows,
    RowSupply,
    permutations,
    rows_at_once,
)

_ALIGNMENT = 64  # TensorFlow aborts on a tensor that starts anywhere else.

Gather = Callable[[tf.Tensor], tf.Tensor]


def from_matrices(
    positive: MatrixLike,
    negative: MatrixLike,
    *,
    batch_size: int | None = None,
    num_ns: int = 1,
    rows_per_step: int | None = None,
    mix: str = "exact",
    as_pairs: bool = False,
    context_size: int | None = None,
    seed: int = DEFAULT_SEED,
) -> tf.data.Dataset:
    """Serves your own matrices, with the elements and the options of `from_shards`.

        model.fit(from_matrices(positive, negative, num_ns=7, rows_per_step=64))

    Args:
        positive: S x V ids: an array, a tensor or the path of a `.npy` file. Column v holds
            contexts seen beside word v. A file or an `np.memmap` is read in place.
        negative: Noise, in V columns and any number of rows.
        context_size: The number of context ids, if it is not V, as with users and items.
    """
    serving = DatasetOptions(num_ns, rows_per_step, mix, as_pairs, seed, batch_size)
    return _serve(*checked_matrices(positive, negative, context_size), serving)


def build_pos_neg_dataset(
    positive_matrix: MatrixLike,
    negative_matrix: MatrixLike,
    conf: object,
    *,
    seed: int = DEFAULT_SEED,
) -> tf.data.Dataset:
    """Stands in for two Python generators that each yield one column of a V x S matrix.

        conf = {"vocab_size": 4096, "num_pos_columns": 16384, "num_neg_columns": 4096, "num_ns": 7}
        model.fit(build_pos_neg_dataset(positive_matrix, negative_matrix, conf))

    An element is `((words, contexts), labels)`, each int32 of shape (V, 1). An epoch holds each
    positive column once and each negative one `num_ns` times, shuffled and evenly mixed.

    Args:
        positive_matrix: V x `num_pos_columns` ids.
        negative_matrix: V x `num_neg_columns` ids.
        conf: `vocab_size`, `num_pos_columns`, `num_neg_columns` and `num_ns`, as keys or as
            attributes.
        seed: The same seed gives the same sequence of epochs.
    """
    serving = DatasetOptions(_setting(conf, "num_ns"), None, "exact", as_pairs=True, seed=seed)
    size = _setting(conf, "vocab_size")

    def transposed(name: str, value: MatrixLike, key: str) -> NDArray:
        matrix, shape = as_matrix(name, value), (size, _setting(conf, key))
        if matrix.shape != shape:
            hint = f"; it looks transposed, so pass {name}.T" if matrix.T.shape == shape else ""
            raise InputError(
                f"{name} must have the shape (vocab_size, {key}) = {shape}, "
                f"got {matrix.shape}{hint}"
            )
        check_cells(name, matrix, size)
        return matrix.T

    positive = transposed("positive_matrix", positive_matrix, "num_pos_columns")
    negative = transposed("negative_matrix", negative_matrix, "num_neg_columns")
    return _serve(positive, negative, size, serving)


def _serve(
    positive: NDArray, negative: NDArray, context_size: int, serving: DatasetOptions
) -> Dataset:
    supply = both_in_memory(positive, negative, narrowest_dtype(context_size))
    targets = np.arange(positive.shape[1], dtype=np.int32)
    ids = Ids(len(targets), context_size)
    describe = cache(partial(_describe, targets, supply, ids))
    return Origin(targets, supply, serving, ids, describe).dataset()


def _describe(targets: NDArray[np.int32], supply: RowSupply, ids: Ids) -> str:
    """Returns the matrices' shapes and a checksum of all their rows."""
    serving = DatasetOptions(1, rows_at_once(len(targets)), "exact", as_pairs=False, seed=0)
    digest = hashlib.sha256()
    blocks = Origin(targets, supply, serving, ids, describe_data=str).dataset()
    for (_, contexts), _ in blocks.as_numpy_iterator():
        digest.update(contexts)
    rows = f"{supply.positive.size:,} + {supply.negative.size:,}"
    return f"{rows} rows of {len(targets):,}, sha256 {digest.hexdigest()[:16]}"


def _setting(conf: object, key: str) -> int:
    try:
        value = conf[key] if isinstance(conf, Mapping) else getattr(conf, key)
    except (KeyError, AttributeError):
        raise InputError(f"conf must hold {key}, got {conf!r:.200}") from None
    return check_integer(f"conf's {key}", value)


def both_in_memory(positive: NDArray, negative: NDArray, dtype: np.dtype) -> RowSupply:
    """Mapped files are read in place. Anything else is copied once, as `dtype`."""
    if _stays_in_place(positive) or _stays_in_place(negative):
        return RowSupply(rows_in_memory(positive, dtype), rows_in_memory(negative, dtype))
    both = np.empty((len(positive) + len(negative), positive.shape[1]), dtype)
    np.concatenate([positive, negative], out=both, casting="unsafe")
    return RowSupply(
        _row_numbers(0, len(positive)),
        _row_numbers(len(positive), len(both)),
        look_up=_gather_from_copy(both, dtype),
    )


def rows_in_memory(matrix: NDArray, dtype: np.dtype) -> Rows:
    """Serves the rows of one matrix that is in memory, or mapped into it."""
    gather = (
        _gather_in_place(matrix) if _stays_in_place(matrix) else _gather_from_copy(matrix, dtype)
    )

    def passes(count: int, seed: int) -> Dataset:
        numbers = _row_numbers(0, len(matrix)).passes(count, seed)
        bundles = numbers.rebatch(rows_at_once(matrix.shape[1]))
        return bundles.map(lambda rows: tf.cast(gather(rows), dtype))

    return Rows(len(matrix), passes)


def _row_numbers(start: int, stop: int) -> Rows:
    return Rows(stop - start, partial(permutations, np.arange(start, stop, dtype=np.int64)))


def _gather_from_copy(matrix: NDArray, dtype: np.dtype) -> Gather:
    with tf.device("CPU"):
        tensor = tf.constant(np.ascontiguousarray(matrix, dtype))
    return lambda rows: tf.gather(tensor, rows)


def _gather_in_place(matrix: NDArray) -> Gather:
    """Returns a function that reads rows straight from a mapped file."""
    if matrix.flags.c_contiguous and matrix.ctypes.data % _ALIGNMENT == 0:
        tensor = _lend(matrix, matrix.ctypes.data, matrix.shape)
        return lambda rows: tf.gather(tensor, rows)

    # A slice or a transpose is gathered cell by cell, from the stretch of memory that it spans.
    # Rounding the start down stays within its page.
    reach = np.multiply(matrix.strides, np.subtract(matrix.shape, 1), dtype=np.int64)
    first, last = (matrix.ctypes.data + int(reach[side].sum()) for side in (reach < 0, reach > 0))
    first -= first % _ALIGNMENT
    cells = _lend(matrix, first, ((last - first) // matrix.itemsize + 1,))
    down, across = (stride // matrix.itemsize for stride in matrix.strides)
    corner = (matrix.ctypes.data - first) // matrix.itemsize
    top_row = tf.constant(corner + across * np.arange(matrix.shape[1], dtype=np.int64))
    return lambda rows: tf.gather(cells, top_row + down * rows[:, tf.newaxis])


def _stays_in_place(matrix: NDArray) -> bool:
    is_readable = matrix.flags.aligned and matrix.dtype.isnative and matrix.itemsize <= 8
    return is_readable and mapped_file(matrix) is not None


def _lend(owner: NDArray, address: int, shape: tuple[int, ...]) -> tf.Tensor:
    """Returns a tensor over an array's own memory."""
    return tf.experimental.dlpack.from_dlpack(np.asarray(_View(owner, address, shape)).__dlpack__())


class _View:
    """Keeps `owner` alive, and calls its memory writable, as DLPack demands. Nothing writes."""

    def __init__(self, owner: NDArray, address: int, shape: tuple[int, ...]) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": owner.dtype.str,
        }
