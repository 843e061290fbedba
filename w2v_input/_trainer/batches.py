"""Reads what `fit` is given: any data as epochs of elements, and any element as a block."""

import math
from collections.abc import Callable, Iterator, Sized
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.errors import InputError, check_ids
from .._io.process import map_ahead
from .._kernel.dealing import Panels, SharedBlock
from .._kernel.step import Block

NO_WEIGHTS = "Word2Vec takes no sample or class weights; use its negative_weight"
UNKNOWN_LENGTH = (
    "the learning rate cannot decay over a dataset of unknown length; give fit steps_per_epoch, "
    "or apply tf.data.experimental.assert_cardinality"
)
_KERAS_BATCH_SIZE = 32


class Feed:
    """Hands out each epoch's elements, from a dataset, a `PyDataset` or any iterable.

    With `steps_per_epoch` the data is repeated, and an epoch goes on where the last one ended.
    """

    def __init__(self, data: Any, steps_per_epoch: int | None, rng: Any = None) -> None:
        self._one_pass: Callable[[], Iterator] = partial(iter, data)
        length: Any
        if isinstance(data, tf.data.Dataset):
            length = int(data.cardinality())
        elif isinstance(data, keras.utils.PyDataset):
            length, self._one_pass = data.num_batches, partial(_pass_over, data, rng)
        else:
            length = len(data) if isinstance(data, Sized) else None
        if length == 0:
            raise InputError("fit got no pairs to train on")
        if not steps_per_epoch and (length is None or length < 0):
            raise InputError(UNKNOWN_LENGTH)
        self.steps = steps_per_epoch or length
        self._passes = _repeated(self._one_pass) if steps_per_epoch else None

    def epoch(self, steps: int) -> Iterator:
        """Returns the elements for the steps that are left of an epoch."""
        return self._one_pass() if self._passes is None else islice(self._passes, steps)


def _repeated(one_pass: Callable[[], Iterator]) -> Iterator:
    """Yields pass after pass. It stops at an empty one, such as the second of a generator."""
    has_more = True
    while has_more:
        has_more = False
        for element in one_pass():
            has_more = True
            yield element


def _pass_over(data: keras.utils.PyDataset, rng: np.random.Generator | None) -> Iterator:
    data.on_epoch_begin()
    order: Any = count() if data.num_batches is None else range(data.num_batches)
    if rng and data.num_batches:
        order = rng.permutation(data.num_batches).tolist()
    if data.workers > 1:
        yield from map_ahead(data.__getitem__, order, data.max_queue_size, data.workers)
    else:
        yield from map(data.__getitem__, order)
    data.on_epoch_end()


def in_rows(inputs: Any, labels: Any) -> tuple[tuple[NDArray, ...], NDArray]:
    """Returns arrays that keep their meaning when they are cut into batches of rows."""
    arrays = [np.asarray(each) for each in (*checked_inputs(inputs), labels)]
    shapes = [each.shape for each in arrays]
    if not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise InputError(f"targets, contexts and labels must be of one length, got {shapes}")
    if max(map(len, shapes)) == 2:  # A flat one would go with the columns of a square batch.
        arrays = [each[:, np.newaxis] if each.ndim == 1 else each for each in arrays]
    return tuple(arrays[:-1]), arrays[-1]


def arrays_in_rows(x: Any, y: Any = None, *weights: Any) -> tuple[Any, ...]:
    """Applies `in_rows` to the data for one of Keras's own loops, if that is arrays."""
    are_arrays = y is not None and isinstance(x, tuple | list)
    return *(in_rows(x, y) if are_arrays else (x, y)), *weights


class ArrayBatches:
    """Cuts arrays of targets, contexts and labels into batches. With `rng`, each pass shuffles."""

    def __init__(self, inputs: Any, labels: Any, batch_size: int | None, rng: Any = None) -> None:
        inputs, labels = in_rows(inputs, labels)
        self._arrays = [*inputs, labels]
        self._batch_size, self._rng = batch_size or _KERAS_BATCH_SIZE, rng

    def split_off(self, share: float) -> tuple[tuple[NDArray, ...], NDArray]:
        """Removes this share of the rows from the end, and returns it."""
        kept = int(len(self._arrays[0]) * (1 - share))
        if not 0 < kept < len(self._arrays[0]):
            raise InputError(f"validation_split={share} leaves no pairs to train or to validate on")
        *inputs, labels = (each[kept:] for each in self._arrays)
        self._arrays = [each[:kept] for each in self._arrays]
        return tuple(inputs), labels

    def __len__(self) -> int:
        return math.ceil(len(self._arrays[0]) / self._batch_size)

    def __iter__(self) -> Iterator[tuple]:
        size = len(self._arrays[0])
        order = self._rng.permutation(size) if self._rng else np.arange(size)
        for start in range(0, size, self._batch_size):
            *inputs, labels = (each[order[start:][: self._batch_size]] for each in self._arrays)
            yield tuple(inputs), labels


class Pairs(NamedTuple):
    """An element, checked and ready for a step."""

    block: Block
    is_matrix: bool = False  # Whether it is whole rows of the matrix that is being served.
    shared: SharedBlock | None = None  # The same rows, if their negatives are shared.


class MatrixReader:
    """Finds the rows of one matrix in a run's elements: the first that it meets."""

    def __init__(self, shares_negatives: bool, own: slice = slice(None)) -> None:
        self._shares_negatives, self._own = shares_negatives, own
        self._targets: NDArray | None = None
        self._panels: Panels | None = None

    def read(self, block: Block) -> Pairs:
        """Deals a block of the matrix out to panels. A single row is not: it has one label."""
        if (rows := as_whole_rows(block)) is None:
            return Pairs(block)
        if self._targets is None and _are_matrix_targets(rows.targets):
            self._panels = Panels(rows.targets, self._own) if self._shares_negatives else None
            self._targets = rows.targets.copy()
        if self._targets is None or not np.array_equal(rows.targets, self._targets):
            return Pairs(block)
        return self.dealt(rows) if len(rows.contexts) > 1 else Pairs(rows, True)

    def dealt(self, rows: Block) -> Pairs:
        """Takes whole rows of the matrix, and finds their shared negatives if they have any."""
        return Pairs(rows, True, self._panels.deal(rows) if self._panels else None)


def checked_inputs(inputs: Any) -> Any:
    """Returns `(targets, contexts)`, which for a block of histories have a third part."""
    if not isinstance(inputs, tuple | list) or len(inputs) not in (2, 3):
        raise InputError("the model's input must be a pair, (targets, contexts)")
    return inputs


def aligned_targets(targets: Any, contexts: Any, labels: Any = None) -> Any:
    """Gives B targets the shape (B, 1) if each has a row of contexts, as in TensorFlow's tutorial.

    If the contexts are square, the targets might instead be a block's, one for each column. The
    labels decide: within a block's row they are all the same.
    """
    if (targets.ndim, contexts.ndim) != (1, 2):
        return targets
    rows, columns = contexts.shape
    if targets.shape[0] != rows or columns == 1:
        return targets
    known: Any = None if labels is None else tf.get_static_value(labels)
    if known is None and rows is not None and rows == columns:
        raise InputError(
            f"{rows} targets may go with the rows or the columns of square contexts; give them the "
            f"shape ({rows}, 1) or (1, {rows})"
        )
    known = np.atleast_1d(known)
    is_by_row = rows != columns or np.any(known != known[..., :1])
    return targets[:, np.newaxis] if is_by_row else targets


def shape_of_pairs(targets: NDArray, contexts: NDArray) -> tuple[int, ...]:
    """Returns the shape that they broadcast to."""
    try:
        return np.broadcast(targets, contexts).shape
    except ValueError:
        raise InputError(
            f"targets of shape {targets.shape} do not fit contexts of shape {contexts.shape}; "
            "give a target for each context, or for each row or column of them"
        ) from None


def as_block(element: Any, sizes: tuple[int, int]) -> Block:
    """Checks an element for tables of these sizes, and returns its pairs as a block of arrays."""
    inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(element)
    if labels is None:
        raise InputError("an element must be ((targets, contexts), labels), but it has no labels")
    if sample_weight is not None:
        raise InputError(NO_WEIGHTS)
    targets, *contexts = map(np.asarray, checked_inputs(inputs))
    check_ids("targets", targets, sizes[0])
    for each in contexts:
        check_ids("contexts", each, sizes[1])
    if contexts[-1].shape != contexts[0].shape:
        raise InputError(f"a third input must have the contexts' shape, got {contexts[-1].shape}")
    labels = _checked_labels(np.asarray(labels))
    targets = aligned_targets(targets, contexts[0], labels)

    shape = contexts[0].shape
    is_block = len(shape) == 2 and shape[0] > 0 and targets.shape in (shape[1:], (1, shape[1]))
    parts = [targets, contexts[0], labels, *contexts[1:]]
    if not is_block and all(math.prod(part.shape[1:]) == 1 for part in parts):
        parts = [part.ravel() for part in parts]  # (N,) and (N, 1) must not make N x N pairs.
    shape = shape_of_pairs(*parts[:2])
    sides = zip(reversed(parts[2].shape), reversed(shape), strict=False)
    if parts[2].ndim > len(shape) or any(given not in (1, wanted) for given, wanted in sides):
        raise InputError(f"labels of shape {parts[2].shape} do not fit pairs of shape {shape}")
    if is_block:
        return Block(targets.ravel(), contexts[0], np.atleast_2d(labels), *contexts[1:])
    # Any other arrangement is a list of pairs: one row.
    targets, *rows = (part.reshape(1, -1) for part in np.broadcast_arrays(*parts))
    return Block(targets[0], *rows)


def check_has_reverse(block: Block) -> None:
    if block.reverse is None:
        raise InputError(
            "a model of histories learns from both of their directions, so give it the blocks "
            "of from_shards(path, rows_per_step=6), with all three of their inputs"
        )


def _checked_labels(labels: NDArray) -> NDArray:
    if not np.can_cast(labels.dtype, np.float64, "same_kind"):
        kind = "string" if labels.dtype.kind in "OSU" else labels.dtype
        raise InputError(f"labels must be numbers from 0 to 1, got {kind}")
    for extreme in (labels.min(initial=0), labels.max(initial=0)):
        if not 0 <= extreme <= 1:
            raise InputError(f"labels must be from 0 to 1, got {extreme!s}")
    return labels


def as_whole_rows(block: Block) -> Block | None:
    """Returns the block with a label of 0 or 1 for each row, or None if it has no such rows.

    A list of pairs is cut into rows where its targets begin again.
    """
    targets, contexts, labels, reverse = block
    if len(contexts) == 1 and (restarts := np.flatnonzero(targets[1:] < targets[:-1])).size:
        width = restarts[0] + 1
        if len(targets) % width or (targets[width:] != targets[:-width]).any():
            return None
        labels = np.broadcast_to(labels, contexts.shape).reshape(-1, width)
        targets, contexts = targets[:width], contexts.reshape(-1, width)
        reverse = None if reverse is None else reverse.reshape(-1, width)
    first = labels[:, :1]
    if not (contexts.size and (labels == first).all() and {*first.flat} <= {0, 1}):
        return None
    return Block(targets, contexts, first.repeat(len(contexts) // len(first), axis=0), reverse)


def _are_matrix_targets(targets: NDArray) -> bool:
    """Whether these are the targets of a whole matrix: every word from 0 on, in order."""
    return bool(targets[0] == 0 < targets[-1] and np.isin(np.diff(targets), (0, 1)).all())
