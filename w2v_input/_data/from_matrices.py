"""`from_matrices` and `build_pos_neg_dataset`: a user's matrices as a `tf.data.Dataset`."""

import hashlib
from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import narrowest_dtype
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, check_integer
from .._staging.own_matrices import MatrixLike, as_matrix, check_cells, checked_matrices
from .dataset import PairDataset
from .memory_rows import both_in_memory, narrowing
from .mixing import Dataset, DatasetOptions, mix_rows
from .rows import RowSupply, rows_at_once
from .vocabulary_tag import Ids


def from_matrices(
    positive: MatrixLike,
    negative: MatrixLike,
    *,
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
    serving = DatasetOptions(num_ns, rows_per_step, mix, as_pairs, seed)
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
        conf: The four settings above, as keys or as attributes.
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
    stored = positive, negative, narrowest_dtype(context_size)
    supply = both_in_memory(*stored)
    targets = np.arange(positive.shape[1], dtype=np.int32)
    ids = Ids(len(targets), context_size)
    describe = cache(partial(_describe, targets, supply))
    return PairDataset(targets, supply, serving, ids, describe, narrowing(supply, *stored))


def _describe(targets: NDArray[np.int32], supply: RowSupply) -> str:
    """Returns the matrices' shapes and a checksum of all their rows."""
    serving = DatasetOptions(1, rows_at_once(len(targets)), "exact", as_pairs=False, seed=0)
    digest = hashlib.sha256()
    for (_, contexts), _ in mix_rows(targets, supply, serving).as_numpy_iterator():
        digest.update(contexts)
    rows = f"{supply.positive.count:,} + {supply.negative.count:,}"
    return f"{rows} rows of {len(targets):,}, sha256 {digest.hexdigest()[:16]}"


def _setting(conf: object, key: str) -> int:
    try:
        value = conf[key] if isinstance(conf, Mapping) else getattr(conf, key)
    except (KeyError, AttributeError):
        raise InputError(f"conf must hold {key}, got {conf!r:.200}") from None
    return check_integer(f"conf's {key}", value)
