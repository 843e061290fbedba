"""What a model's weights give: word vectors, and the logits of pairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._corpus.options import Tokenizer
from .._corpus.vocabulary import Vocabulary
from .._io.arrays import copy_rows, release, row_slices
from .._io.errors import InputError, check_ids
from .._trainer.batches import aligned_targets, checked_inputs, shape_of_pairs
from .._trainer.weights import Weights
from .._vectors.contents import Contents, FittedSubwords, Subwords, centred, shifted
from .._vectors.model_file import SavedWords
from .._vectors.subwords import add_subwords
from .._vectors.vectors import Vectors

_PAIRS_AT_ONCE = 1 << 16
_CELLS_AT_ONCE = 1 << 20  # Of the vectors that are copied out of a table.


class BothTables(NamedTuple):
    words: NDArray[np.float32]
    contexts: NDArray[np.float32]
    folder: str | None = None  # If they are on disk, their copies go there too.

    @classmethod
    def of(cls, weights: Weights) -> "BothTables":
        return cls(*weights.read()[:2], weights.folder)


@dataclass
class Lexicon:
    """What a model knows of its words. With the weights, that makes its `Vectors`."""

    saved: SavedWords
    tokenizer: Tokenizer | None = None  # A function, which no file can hold.
    fitted: FittedSubwords | None = None  # The latest subwords.

    def vectors(
        self, tables: BothTables, average_tables: bool, with_subwords: bool = False
    ) -> Vectors:
        """Returns the word vectors. `fit_subwords` must come first, if they are wanted."""
        contents = self._plain_contents(tables, average_tables)
        if with_subwords and self.fitted:
            copy_rows(self.fitted.vectors, contents.vectors)  # A user may change the copy.
            contents = contents._replace(subwords=Subwords(self.fitted.table))
        return Vectors._of(contents._replace(tokenizer=self.tokenizer or self.saved.tokenizer))

    def fit_subwords(self, weights: Weights, average_tables: bool, threads: int) -> None:
        """Fits the subwords again if the weights have changed since the last time."""
        fitted_to = weights.checksum(tables=2 if average_tables else 1)
        if not self.fitted or self.fitted.fitted_to != fitted_to:
            plain = self._plain_contents(BothTables.of(weights), average_tables)
            fitted = add_subwords(plain, self.saved.placement is not None, threads)
            assert fitted.subwords
            self.fitted = FittedSubwords(fitted_to, fitted.vectors, fitted.subwords.table)

    def context_vectors(self, tables: BothTables, are_words: bool) -> Vectors:
        """Returns the context vectors, named by their ids unless they `are_words`."""
        table = tables.contexts
        if not are_words:
            return Vectors(map(str, range(len(table))), centred(table, None, tables.folder))
        words, order = _by_count(self.saved.vocabulary())
        return Vectors(words, centred(table, None, tables.folder, order))

    def _plain_contents(self, tables: BothTables, average_tables: bool) -> Contents:
        saved, table = self.saved, tables.words
        words, order = _by_count(vocabulary := saved.vocabulary())
        if saved.placement and not average_tables:
            shift, scale = np.array(saved.placement["shift"], np.float32), saved.placement["scale"]
            whole = np.ones(len(table), np.float32)
            rows = shifted(table, shift, whole, tables.folder, order, 1 / scale)
        else:
            # A node's count comes from the walks, and does not say how much is known of it.
            known = vocabulary.counts if vocabulary.counts.any() and saved.kind != "graph" else None
            rows = centred(table, known, tables.folder, order)
        if average_tables:
            contexts = centred(tables.contexts, None, tables.folder, order)
            for some in row_slices(rows):
                rows[some] = (rows[some] + contexts[some]) / 2
                release(contexts)
        counts = vocabulary.counts[order] if saved.has_counts else None
        return Contents(words, rows, counts, tokenizer=saved.tokenizer, phrases=saved.phrases)


def _by_count(vocabulary: Vocabulary) -> tuple[list[str], NDArray[np.intp]]:
    """Puts the most frequent word first. The ids are in that order, except after `start_from`."""
    order = np.argsort(-vocabulary.counts, kind="stable")
    return [vocabulary.words[row] for row in order.tolist()], order


def as_tensors(inputs: Any, labels: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the targets and the contexts, in shapes that should broadcast together."""
    targets, contexts = map(tf.convert_to_tensor, checked_inputs(inputs)[:2])
    for name, ids in (("targets", targets), ("contexts", contexts)):
        if not ids.dtype.is_integer:
            raise InputError(f"{name} must hold integer ids, got {ids.dtype.name}")
    return aligned_targets(targets, contexts, labels), contexts


def score_tensors(weights: Weights, targets: tf.Tensor, contexts: tf.Tensor) -> tf.Tensor:
    if tf.executing_eagerly():
        checked_arrays(weights, (targets, contexts))

    def look_up(*ids: tf.Tensor) -> Any:
        if weights.folder is None:
            with tf.device("CPU:0"):  # Or both tables would be copied to the GPU.
                return [*map(tf.gather, (weights.layer.words, weights.layer.contexts), ids)]
        return tf.numpy_function(partial(_vectors, weights), ids, [tf.float32] * 2)

    return score_in_slices(look_up, targets, contexts)


def score_in_slices(look_up: Callable, targets: tf.Tensor, contexts: tf.Tensor) -> tf.Tensor:
    """Returns each pair's dot product, in the shape that targets and contexts broadcast to.

    `look_up` takes as many targets as contexts, and gives the vectors of both.
    """
    shape = tf.broadcast_dynamic_shape(tf.shape(targets), tf.shape(contexts))
    count = tf.reduce_prod(shape)
    width = tf.clip_by_value(count, 1, _PAIRS_AT_ONCE)

    def in_slices(ids: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(tf.broadcast_to(tf.cast(ids, tf.int64), shape), [-1])
        return tf.reshape(tf.pad(flat, [[0, -count % width]]), [-1, width])

    def score(ids: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.ensure_shape(tf.reduce_sum(tf.multiply(*look_up(*ids)), axis=1), [None])

    slices = (in_slices(targets), in_slices(contexts))
    scores = tf.map_fn(score, slices, fn_output_signature=tf.float32, parallel_iterations=1)
    return tf.reshape(tf.reshape(scores, [-1])[:count], shape)


def checked_arrays(weights: Weights, pair: Any) -> tuple[NDArray, NDArray]:
    """Returns `(targets, contexts)` as arrays of valid ids, which broadcast together."""
    try:
        targets, contexts = (x if x.size else x.astype(np.int64) for x in map(np.asarray, pair))
    except ValueError as error:
        raise InputError(f"targets and contexts must be arrays of ids: {error}") from error
    check_ids("targets", targets, weights.sizes[0])
    check_ids("contexts", contexts, weights.sizes[1])
    shape_of_pairs(targets := aligned_targets(targets, contexts), contexts)
    return targets, contexts


def score_arrays(weights: Weights, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    """As `score_tensors`, but all of some targets with all of some contexts are one product."""
    shape = np.broadcast_shapes(targets.shape, contexts.shape)
    if math.prod(shape) != targets.size * contexts.size:
        return _pair_by_pair(weights, *np.broadcast_arrays(targets, contexts))
    rank = len(shape)
    axes = [size for ids in (targets, contexts) for size in (1,) * (rank - ids.ndim) + ids.shape]
    scores = _all_with_all(weights, targets.ravel(), contexts.ravel()).reshape(axes)
    # Each axis of the result is one of the targets' or one of the contexts'; the other has size 1.
    return scores.transpose(np.arange(2 * rank).reshape(2, rank).T.ravel()).reshape(shape)


def _all_with_all(weights: Weights, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    scores = np.empty((len(targets), len(contexts)), np.float32)
    for rows, columns in product(_slices(weights, len(targets)), _slices(weights, len(contexts))):
        left, right = _vectors(weights, targets[rows], contexts[columns])
        np.matmul(left, right.T, out=scores[rows, columns])
    return scores


def _pair_by_pair(weights: Weights, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    scores = np.empty(targets.size, np.float32)
    for some in _slices(weights, len(scores)):
        vectors = _vectors(weights, targets.flat[some], contexts.flat[some])
        scores[some] = np.einsum("ij,ij->i", *vectors)
    return scores.reshape(targets.shape)


def _slices(weights: Weights, count: int) -> list[slice]:
    step = _CELLS_AT_ONCE // weights.vector_size
    return [slice(start, start + step) for start in range(0, count, step)]


def _vectors(weights: Weights, *ids: NDArray) -> list[NDArray]:
    vectors = []
    for table, each in zip(weights.read()[:2], ids, strict=True):
        check_ids("the pairs", each, len(table))  # In a graph, nothing else has.
        vectors.append(table[each])
        release(table)
    return vectors
