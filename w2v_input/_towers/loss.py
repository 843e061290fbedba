"""`PairLoss`: reads an element on the host, and gives its loss and the gradients of both tables."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io import defaults
from .._io.errors import InputError, check_backend, check_choice, check_factor
from .._io.files import PathLike
from .._io.paths import folder_name
from .._io.process import keep_freed_buffers, thread_count
from .._kernel.gradients import GradientKernel
from .._staging.manifest import read_manifest
from .._staging.plan import noise_ratio
from .._staging.shards import read_vocabulary
from .._trainer.batches import MatrixReader, Pairs, as_block, check_has_reverse, checked_inputs
from .._trainer.trainer import has_gpu
from .._vectors.model_file import PACKAGE
from .reference import loss_of_pairs, loss_of_panels

Gradients = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # The loss, and its gradient for each table.


class ForOps(NamedTuple):
    """A step's pairs, as `reference.py` takes them. Without panels, the last four are empty."""

    weight: Any  # Of all pairs.
    targets: Any
    cells: Any  # With panels: the positives.
    labels: Any
    members: Any = np.empty((0, 0, 0), np.int32)
    reverse: Any = np.empty((0, 0), np.int32)
    negatives: Any = np.empty((0, 0), np.int32)
    rows_per_negative: Any = np.float32(0)

    @classmethod
    def of(cls, pairs: Pairs, negative_weight: float) -> list[NDArray]:
        given = cls(_total_weight(pairs, negative_weight), *pairs.block[:3])
        if pairs.shared:
            panels, positives, reverse, negatives, rows = pairs.shared
            given = given._replace(cells=positives, members=panels.members, reverse=reverse)
            given = given._replace(negatives=negatives, rows_per_negative=rows)
        return [*map(np.asarray, given, _DTYPES)]


_DTYPES = ForOps("float32", "int32", "int32", "float32", "int32", "int32", "int32", "float32")
_RANKS = ForOps(0, 1, 2, 2, 3, 2, 2, 0)


@keras.saving.register_keras_serializable(PACKAGE)
class PairLoss(keras.layers.Layer):
    """The loss of `TwoTowers` alone, for a model of your own that has other losses beside it.

        pair_loss = PairLoss.for_shards("staged")
        loss = pair_loss(word_vectors, context_vectors, inputs, labels)

    It takes a vector for every target id and for every context id, and an element's two parts. It
    returns the weighted mean cross-entropy of the pairs, whose logits are their dot products.
    Unless `training=False`, it refuses elements from which the vectors would not learn.

    Args:
        negative_weight: What a negative pair counts for, against 1 for a positive one.
        step: "numba" is the CPU kernel, and "tensorflow" runs on any device. "auto" takes the
            kernel unless there is a GPU.
        threads: The kernel's threads, one for each core by default.
    """

    def __init__(
        self,
        negative_weight: float = 1.0,
        *,
        step: str = "auto",
        threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_backend(keras.backend.backend())
        super().__init__(**{"dtype": "float32", "autocast": False, **kwargs})
        self.negative_weight = check_factor("negative_weight", negative_weight)
        self.choose_step(step, threads)
        self._corpus: dict[str, Any] | None = None
        self._ratio: Any = None
        self._reader, self._was_block = MatrixReader(shares_negatives=False), False
        self.supports_jit = False  # XLA cannot read the element on the host.
        self.built = True
        keep_freed_buffers()

    @classmethod
    def for_shards(cls, path: PathLike, **options: Any) -> "PairLoss":
        """Makes the loss for a staged folder. `options` are the constructor's.

        For a folder from `stage`, it shares negatives as `Word2Vec` does, and weighs them by 5.
        """
        manifest = read_manifest(folder := folder_name(path))
        if not manifest.is_from_corpus:
            return cls(**options)
        manifest.check_is_for_training(folder)
        counts, settings = read_vocabulary(folder).counts, manifest.settings
        layer = cls(**{"negative_weight": defaults.TEXT_NEGATIVE_WEIGHT, **options})
        layer._share_negatives(len(counts), defaults.RECIPES[defaults.kind_in(settings)].is_ordered)
        layer._ratio.assign(noise_ratio(counts, settings["sample"], settings["ns_exponent"]))
        return layer

    @property
    def is_for_corpus(self) -> bool:
        return self._corpus is not None

    def choose_step(self, step: str, threads: int | None) -> None:
        self.step = check_choice("step", step, defaults.STEPS)
        self._kernel = GradientKernel(self.negative_weight, thread_count(threads))

    def _share_negatives(self, vocab_size: int, is_ordered: bool) -> None:
        self._corpus = {"vocab_size": vocab_size, "is_ordered": is_ordered}
        self._reader = MatrixReader(shares_negatives=True)
        self._ratio = self.add_weight(
            shape=(vocab_size,), initializer="ones", trainable=False, name="noise_ratio"
        )

    def call(
        self,
        word_vectors: Any,
        context_vectors: Any,
        inputs: Any,
        labels: Any,
        training: bool = True,
    ) -> tf.Tensor:
        tables = [keras.ops.cast(each, "float32") for each in (word_vectors, context_vectors)]
        element = [tf.convert_to_tensor(each) for each in (*checked_inputs(inputs), labels)]
        ratio = tf.ones(0) if self._ratio is None else tf.convert_to_tensor(self._ratio)
        is_kernel = self.step == "numba" or (self.step == "auto" and not has_gpu())
        gradients = self._by_kernel if is_kernel else self._by_ops

        @tf.custom_gradient
        def loss(words: tf.Tensor, contexts: tf.Tensor) -> tuple[tf.Tensor, Callable]:
            value, *slopes = gradients(words, contexts, ratio, element, training)
            slopes = [*map(tf.ensure_shape, slopes, (words.shape, contexts.shape))]
            return tf.ensure_shape(value, ()), lambda factor: [_times(factor, x) for x in slopes]

        return loss(*tables)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((), "float32")

    def _by_kernel(
        self, words: tf.Tensor, contexts: tf.Tensor, ratio: tf.Tensor, element: list, training: bool
    ) -> Gradients:
        def on_host(words: NDArray, contexts: NDArray, ratio: NDArray, *element: NDArray) -> Any:
            pairs = self._read(words.shape, contexts.shape, element, training)
            given = (words, contexts), ratio, pairs.shared or pairs.block
            return self._kernel.gradients(*given, 1 / _total_weight(pairs, self.negative_weight))

        return tf.numpy_function(on_host, [words, contexts, ratio, *element], [tf.float32] * 3)

    def _by_ops(
        self, words: tf.Tensor, contexts: tf.Tensor, ratio: tf.Tensor, element: list, training: bool
    ) -> Gradients:
        def on_host(shape: NDArray, other_shape: NDArray, *element: NDArray) -> list[NDArray]:
            pairs = self._read(shape.tolist(), other_shape.tolist(), element, training)
            return ForOps.of(pairs, self.negative_weight)

        parts = tf.numpy_function(on_host, [tf.shape(words), tf.shape(contexts), *element], _DTYPES)
        shaped = (tf.ensure_shape(x, [None] * rank) for x, rank in zip(parts, _RANKS, strict=True))
        given = ForOps(*shaped)
        of_pairs = partial(pair_gradients, words, contexts, given, self.negative_weight)
        of_panels = partial(panel_gradients, words, contexts, ratio, given, self.negative_weight)
        if not self._corpus:
            return of_pairs()
        return tf.cond(tf.size(given.members) > 0, of_panels, of_pairs)

    def _read(self, shape: Any, other_shape: Any, element: tuple, training: bool) -> Pairs:
        """Checks an element for tables of these shapes, and deals out any shared negatives."""
        shapes = tuple(shape), tuple(other_shape)
        if {*map(len, shapes)} != {2} or shape[1] != other_shape[1]:
            raise InputError(f"the vectors must be two matrices of one width, got {shapes}")
        if self._corpus and {shape[0], other_shape[0]} != {size := self._corpus["vocab_size"]}:
            raise InputError(f"the folder has {size:,} words, but the vectors' shapes are {shapes}")
        block = as_block((element[:-1], element[-1]), (shape[0], other_shape[0]))
        if not (pairs := self._reader.read(block)).is_matrix:  # A validation set has other columns.
            reader = MatrixReader(shares_negatives=self.is_for_corpus)
            if (pairs := reader.read(block)).is_matrix:
                self._reader = reader
        if training and pairs.is_matrix:
            if self._corpus and self._corpus["is_ordered"]:
                check_has_reverse(block)
            is_block = len(pairs.block.contexts) > 1
            follows_a_block, self._was_block = self._was_block, is_block
            if not (is_block or follows_a_block):  # An epoch may end on a single row.
                raise InputError(
                    "a step of towers needs both labels, and this element is a single row; give "
                    "the dataset rows_per_step: 6 for a staged corpus, or 64 for your own matrices"
                )
        return pairs

    def get_config(self) -> dict[str, Any]:
        own = {"negative_weight": self.negative_weight, "step": self.step, "corpus": self._corpus}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PairLoss":
        layer = cls(**{key: value for key, value in config.items() if key != "corpus"})
        if config["corpus"]:
            layer._share_negatives(**config["corpus"])
        return layer


def _total_weight(pairs: Pairs, negative_weight: float) -> float:
    if not (count := pairs.block.contexts.size):
        return 1.0
    share = pairs.block.labels.mean()
    return count * (share + (1 - share) * negative_weight)


def _times(factor: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    """Multiplies, but spares that pass over the table for 1, the factor of an unweighted loss."""
    return tf.cond(factor == 1, lambda: gradient, lambda: factor * gradient)


@tf.function(autograph=False, jit_compile=True, reduce_retracing=True)
def pair_gradients(
    words: tf.Tensor, contexts: tf.Tensor, given: ForOps, weight: float
) -> Gradients:
    rest = given.targets, given.cells, given.labels, weight
    return _by_autodiff(loss_of_pairs, words, contexts, rest, given.weight)


@tf.function(autograph=False, jit_compile=True, reduce_retracing=True)
def panel_gradients(
    words: tf.Tensor, contexts: tf.Tensor, ratio: tf.Tensor, given: ForOps, weight: float
) -> Gradients:
    cells = given.cells, given.reverse, given.negatives
    rest = ratio, given.targets, given.members, *cells, weight * given.rows_per_negative
    return _by_autodiff(loss_of_panels, words, contexts, rest, given.weight)


def _by_autodiff(
    summed_loss: Callable, words: tf.Tensor, contexts: tf.Tensor, rest: tuple, weight: tf.Tensor
) -> Gradients:
    tables = [tf.identity(words), tf.identity(contexts)]  # Two tensors, even if they are tied.
    with tf.GradientTape() as tape:
        tape.watch(tables)
        loss = summed_loss(*tables, *rest) / weight
    return loss, *map(tf.convert_to_tensor, tape.gradient(loss, tables))
