"""`TwoTowers`: a Keras model around a user's own layers. Saved files name this module."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._corpus.vocabulary import checked_words
from .._data.dataset import origin_of
from .._data.from_shards import naming_shards
from .._io.defaults import RECIPES, kind_in
from .._io.errors import DivergedError, InputError, check_factor, check_ids, check_version, warn
from .._io.files import PathLike
from .._io.paths import folder_name
from .._model import archive
from .._model.base import Lexicon, PairModel
from .._model.logits import as_tensors, score_in_slices
from .._staging.manifest import read_manifest
from .._staging.shards import read_vocabulary
from .._trainer.batches import arrays_in_rows
from .._trainer.loop import overrides
from .._vectors.model_file import PACKAGE, SavedWords, tokenizer_in
from .._vectors.vectors import Vectors
from .loss import PairLoss
from .optimizer import Decay, TowerOptimizer, apply_gradients, default_within

_FORMAT_VERSION = 1
_LAYERS = "word_tower", "context_tower", "pair_loss"
_OWN_MODEL = "for other losses, labels or scores, use a PairLoss in a model of your own"
_START_BIAS = -2.0  # About the log of the usual odds of a positive.
_MEMORIES = [[0.8], [1.0]]  # What a step counts for one step later: lately, and in the whole run.
_LEAST_SPREAD = 0.25  # Trained towers have had 0.5 to 1.5, and those that gave noise under 0.16.
_ROWS_JUDGED = 20_000


@keras.saving.register_keras_serializable(PACKAGE)
class TwoTowers(PairModel):
    """A Keras model that trains your own layers on `((targets, contexts), labels)`.

        size = len(read_vocabulary("staged"))
        model = TwoTowers.for_shards("staged", Embedding(size, 100), Embedding(size, 100))
        model.compile()
        model.fit(from_shards("staged", rows_per_step=6))

    A pair's logit is `word_tower(target) @ context_tower(context)`. A step calls each tower once,
    on all ids, so a tower costs the same for any number of pairs, and dropout sees a word once.

    Args:
        vocab_size: The number of target ids.
        word_tower: Any Keras layer or model from a vector of n ids to n vectors.
        context_tower: The same for the contexts. Give the word tower again to tie them; the
            logits then also have a learnt `bias`.
        context_size: The number of context ids, if they are not the same words.
        words: A name for each target id. By default "0", "1" and so on.
        new_words: Names for the ids from `vocab_size` on, which the data lacks. The towers give
            them vectors from their features, and they can be recommended.
        negative_weight: What a negative pair counts for, against 1 for a positive one.
        average_tables: Let `vectors` be the mean of both towers' vectors.
    """

    def __init__(
        self,
        vocab_size: int,
        word_tower: keras.Layer,
        context_tower: keras.Layer,
        *,
        context_size: int | None = None,
        words: Iterable[str] | None = None,
        new_words: Iterable[str] = (),
        negative_weight: float = 1.0,
        average_tables: bool = False,
        **kwargs: Any,
    ) -> None:
        pair_loss = kwargs.pop("pair_loss", None) or PairLoss(negative_weight)
        super().__init__(vocab_size, context_size, average_tables, **kwargs)
        self._lexicon = Lexicon(SavedWords(_names(words, self.vocab_size, new_words)))
        self.word_tower, self.context_tower, self.pair_loss = word_tower, context_tower, pair_loss
        self.vector_size = self._build_towers()
        self._outcome, self.bias = Outcome(), None
        own, others = ({*map(id, each.weights)} for each in (word_tower, context_tower))
        if own == others:  # One set of vectors cannot score most pairs below 0.
            start = keras.initializers.Constant(_START_BIAS)
            self.bias = self.add_weight(shape=(), initializer=start, autocast=False, name="bias")
        self.built = True

    @classmethod
    def for_shards(
        cls, path: PathLike, word_tower: keras.Layer, context_tower: keras.Layer, **options: Any
    ) -> "TwoTowers":
        """Makes a model for a staged folder's vocabulary. `options` are the constructor's.

        The defaults of `negative_weight` and `average_tables` are those of `Word2Vec.for_shards`.
        """
        manifest, vocabulary = read_manifest(folder_name(path)), read_vocabulary(path)
        settings, kind = manifest.settings, kind_in(manifest.settings)
        weight = {key: options.pop(key) for key in options.keys() & {"negative_weight"}}
        defaults: dict[str, Any] = {
            "words": vocabulary.words,
            "context_size": manifest.context_size,
            "average_tables": RECIPES[kind].average_tables,
            "pair_loss": PairLoss.for_shards(path, **weight),
        }
        model = cls(len(vocabulary), word_tower, context_tower, **defaults | options)
        if manifest.is_from_corpus:
            names = model._lexicon.saved.words
            counts = np.pad(vocabulary.counts, (0, len(names) - len(vocabulary))).tolist()
            known = counts, tokenizer_in(settings), vocabulary.phrases
            model._lexicon.saved = SavedWords(names, *known, kind=kind)
        return model

    def _build_towers(self) -> int:
        """Tries each tower on its first and last id. Returns the dimensions of their vectors."""
        count, widths = len(self._lexicon.saved.words), []
        for name, size in (("word_tower", count), ("context_tower", self._own_contexts or count)):
            if not isinstance(tower := getattr(self, name), keras.Layer):
                raise InputError(f"{name} must be a Keras layer or model, got {tower!r:.60}")
            try:
                with tf.device("CPU"):  # A GPU gives zeros for an id that is out of range.
                    vectors = tower(tf.constant([0, 0, size - 1]))
            except tf.errors.InvalidArgumentError as error:
                raise InputError(f"{name} must take all ids from 0 to {size - 1:,}") from error
            shape: Any = getattr(vectors, "shape", type(vectors).__name__)
            if tuple(shape)[:-1] not in ((3,), (3, 1)):
                raise InputError(f"{name} must give one vector for each id, and gave 3 ids {shape}")
            widths.append(shape[-1])
        if widths[0] != widths[1]:
            raise InputError(f"the towers' vectors must have one size, got {widths}")
        return widths[0]

    def compile(
        self,
        optimizer: Any = None,
        *,
        learning_rate: float | None = None,
        step: str = "auto",
        threads: int | None = None,
        jit_compile: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        """Chooses how to train. The loss is built in. Other arguments are those of Keras.

        Args:
            optimizer: Any Keras optimizer. With none, "adam" or "adamw", it is one that trains in
                a few large steps, at a rate that falls linearly over each `fit`.
            learning_rate: That one's starting rate for a table, in a run of up to 136 steps. By
                default 0.1.
            step, threads: As for `PairLoss`.
            jit_compile: XLA compiles the optimizer's update unless this is False.
        """
        for name in ("loss", "loss_weights", "metrics", "weighted_metrics"):
            if kwargs.get(name) is not None:
                raise InputError(f"TwoTowers would ignore {name}; {_OWN_MODEL}")
        if optimizer is None or str(optimizer).lower() in ("adam", "adamw"):
            optimizer = TowerOptimizer()
            if learning_rate is not None:
                optimizer.learning_rate = check_factor("learning_rate", learning_rate)
        elif learning_rate is not None:
            raise InputError("give learning_rate to your optimizer, and not to compile")
        self.pair_loss.choose_step(step, threads)
        self._own_options = {"step": step, "jit_compile": jit_compile}
        super().compile(optimizer, jit_compile=False, **kwargs)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Keras's `fit`. It warns if the towers end hardly trained."""
        if isinstance(x, str | os.PathLike):
            raise InputError("fit takes a dataset; give from_shards(path, rows_per_step=6)")
        if not self.compiled:
            raise InputError("call compile() before fit()")
        if not (self.word_tower.trainable_variables or self.context_tower.trainable_variables):
            raise InputError("the towers have no weights to train")
        if overrides(self, TwoTowers, "call"):
            raise InputError(f"TwoTowers would ignore your call in training; {_OWN_MODEL}")
        callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
        if own := default_within(self.optimizer):
            callbacks.insert(0, Decay(own))
        origin = origin_of(x)
        has_rows = (
            origin and not origin.serving.batch_size and len(origin.targets) > self.vocab_size
        )
        if has_rows and not self.pair_loss.is_for_corpus:
            raise InputError("for the rows of a staged corpus, use TwoTowers.for_shards")
        kwargs.setdefault("shuffle", not isinstance(x, tf.data.Dataset))  # Or Keras warns.
        x, y = arrays_in_rows(x, y)
        if isinstance(validation := kwargs.get("validation_data"), tuple | list) and validation:
            kwargs["validation_data"] = arrays_in_rows(*validation)
        self._outcome.reset()
        with self._reading(x=x, validation_data=validation):
            history = super().fit(x, y, batch_size, epochs, verbose, callbacks, **kwargs)
        self._outcome.check(*self._read_tables(), steps=int(self.optimizer.iterations))
        return history

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns each pair's logit. Arrays of targets and contexts broadcast together."""
        if isinstance(x, tuple | list) and len(x) == 2:
            count, (targets, contexts) = len(self._lexicon.saved.words), map(np.asarray, x)
            check_ids("targets", targets, count)
            check_ids("contexts", contexts, self._own_contexts or count)
            if targets.shape != contexts.shape:
                return np.asarray(self((targets, contexts)))
        return super().predict(x, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Returns the weighted mean loss of the pairs, plus the towers' own losses."""
        with self._reading(x=x):
            return super().evaluate(*arrays_in_rows(x, y), *args, **kwargs)

    @contextmanager
    def _reading(self, **datasets: object) -> Iterator[None]:
        """Refuses data for other ids, and turns the graph's refusal of an element into one line."""
        strategies = self.distribute_strategy, tf.distribute.get_strategy()
        if any(each.num_replicas_in_sync > 1 for each in strategies):
            raise InputError("TwoTowers trains on one device, so use it outside any strategy")
        self._check_ids(**datasets)
        try:
            with naming_shards():
                yield
        except tf.errors.OpError as error:
            if found := re.search(r"InputError: (.+)", error.message):
                raise InputError(found[1]) from error
            raise

    def call(self, inputs: Any, training: bool = False, as_vectors: bool = False) -> Any:
        """Returns the logit of each pair in `(targets, contexts)`, or the two towers' vectors."""

        def vectors_of(tower: keras.Layer, ids: tf.Tensor) -> tf.Tensor:
            vectors = tower(tf.cast(ids, tf.int32), training=training)
            return tf.cast(tf.reshape(vectors, (-1, self.vector_size)), tf.float32)

        def look_up(targets: tf.Tensor, contexts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            words = vectors_of(self.word_tower, targets)
            is_same = self.context_tower is self.word_tower and contexts is targets
            others = words if is_same else vectors_of(self.context_tower, contexts)
            if self.bias is None:
                return words, others
            ones, other_ones = (tf.ones_like(each[:, :1]) for each in (words, others))
            return tf.concat([words, ones], 1), tf.concat([others, other_ones * self.bias], 1)

        return look_up(*inputs) if as_vectors else score_in_slices(look_up, *as_tensors(inputs))

    def _all_vectors(self, words: int, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        ids = tf.range(words)
        contexts = tf.range(self._own_contexts) if self._own_contexts else ids
        with _statistics_of_one_step(self):
            return self((ids, contexts), training=training, as_vectors=True)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: None = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        """Returns the pairs' loss plus the towers' own. There is no `y_pred`."""
        if y is None or sample_weight is not None:
            raise InputError("an element must be ((targets, contexts), labels), with no weights")
        vectors = self._all_vectors(self.vocab_size, training)
        loss = self.pair_loss(*vectors, x, y, training=training)
        if training:
            self._outcome.add(loss, *self._weights_of(x, y))
        return loss + sum(tf.reduce_sum(tf.cast(each, tf.float32)) for each in self.losses)

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            loss = self.compute_loss(x, y, None, sample_weight, training=True)
            scaled = self.optimizer.scale_loss(loss)
        variables = self.trainable_variables
        with_xla = bool(self._own_options["jit_compile"]) and not self.run_eagerly
        apply_gradients(self.optimizer, tape.gradient(scaled, variables), variables, with_xla)
        return self._logs(loss, x, y)

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        return self._logs(self.compute_loss(x, y, None, sample_weight, training=False), x, y)

    def _weights_of(self, inputs: Any, labels: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the summed weight of an element's positives, and that of all its pairs."""
        pairs = tf.cast(tf.size(inputs[1]), tf.float32)
        positives = pairs * tf.reduce_mean(tf.cast(labels, tf.float32))
        return positives, positives + (pairs - positives) * self.pair_loss.negative_weight

    def _logs(self, loss: tf.Tensor, inputs: Any, labels: Any) -> dict[str, Any]:
        mean = next(each for each in self.metrics if each.name == "loss")
        mean.update_state(loss, sample_weight=self._weights_of(inputs, labels)[1])
        return self.get_metrics_result()

    def _read_tables(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        both = self._all_vectors(len(self._lexicon.saved.words))
        words, contexts = (np.asarray(each)[:, : self.vector_size] for each in both)
        return words, contexts

    @property
    def vectors(self) -> Vectors:
        """The word tower's vectors, centred as those of a `Word2Vec`. Each use runs the towers."""
        return Vectors._of(self._word_vectors())

    def save_assets(self, dir_path: str) -> None:
        archive.write_assets(dir_path, self._lexicon.saved, None)

    def load_assets(self, dir_path: str) -> None:
        size = len(self._lexicon.saved.words)
        self._lexicon.saved, _ = archive.read_assets(dir_path, size, self.vector_size)

    def get_config(self) -> dict[str, Any]:
        layers = {name: getattr(self, name) for name in _LAYERS}
        if self.context_tower is self.word_tower:
            del layers["context_tower"]
        # Keras marks a shared layer from its second use on, and in nested models loses the first.
        keras.saving.serialize_keras_object(layers)
        return keras.saving.serialize_keras_object(layers) | {
            "format_version": _FORMAT_VERSION,
            "name": self.name,
            "vocab_size": self.vocab_size,
            "context_size": self._own_contexts,
            "all_words": len(self._lexicon.saved.words),
            "average_tables": self.average_tables,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TwoTowers":
        options = keras.saving.deserialize_keras_object(config)
        check_version("the model", options.pop("format_version"), _FORMAT_VERSION)
        options.setdefault("context_tower", options["word_tower"])
        new_ids = range(options["vocab_size"], options.pop("all_words"))
        return cls(**options, new_words=map(str, new_ids))  # The names are among the assets.

    def get_compile_config(self) -> dict[str, Any]:
        return super().get_compile_config() | self._own_options if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)


@contextmanager
def _statistics_of_one_step(model: keras.Model) -> Iterator[None]:
    """Takes the momentum out of batch normalization, whose averages would lag in so few steps.

    A step has all ids, so its own statistics are exact.
    """
    norms = [x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization)]
    with ExitStack() as undo:
        for norm in norms:
            undo.callback(setattr, norm, "momentum", norm.momentum)
            norm.momentum = 0.0
        yield


def _names(words: Iterable[str] | None, size: int, new_words: Iterable[str]) -> list[str]:
    if isinstance(new_words, str | Set):
        raise InputError(f"new_words must be a list in the order of the ids, got {new_words!r:.60}")
    names, new = checked_words(words, size), [*map(str, new_words)]
    if known := {*names}.intersection(new):
        raise InputError(f"new_words has {min(known)!r:.60}, which has an id already")
    return checked_words(names + new, size + len(new))


class Outcome:
    """Tells whether a `fit` has learnt anything, by its latest loss and by its vectors."""

    def __init__(self) -> None:
        self._sums = tf.Variable(tf.zeros((2, 3)), trainable=False)

    def reset(self) -> None:
        self._sums.assign(tf.zeros((2, 3)))

    def add(self, mean_loss: tf.Tensor, weight_of_positives: tf.Tensor, weight: tf.Tensor) -> None:
        latest = tf.stack([mean_loss * weight, weight_of_positives, weight])
        self._sums.assign(self._sums * _MEMORIES + latest)

    def check(self, words: NDArray, contexts: NDArray, steps: int) -> None:
        (loss, positives, weight), (_, all_positives, all_weight) = self._sums.numpy().tolist()
        if not (np.isfinite(words).all() and np.isfinite(contexts).all()):
            raise DivergedError(
                "the towers give vectors that are not finite; look for NaN among their features, "
                "or start again with a lower learning rate"
            )
        if not 0 < all_positives < all_weight:
            return
        chance = all_positives / all_weight
        constant = -positives * math.log(chance) - (weight - positives) * math.log(1 - chance)
        if loss > constant:
            symptom = f"one logit for all pairs would beat their loss of {loss / weight:.3g}"
        elif words.shape[1] > 1 and _spread(words, contexts) < _LEAST_SPREAD:
            symptom = "they rank the contexts nearly alike for all words"
        else:
            return
        warn(
            f"the towers are hardly trained after {steps:,} steps: {symptom}. The default "
            "optimizer needs about 100 steps of whole rows, as from rows_per_step=6, and those of "
            "Keras need thousands; or a regularizer, a norm or small features keep vectors short"
        )


def _spread(words: NDArray, contexts: NDArray) -> float:
    """Returns the logits' deviation, less what popularity explains: means, and one direction."""
    covariances = (np.cov(each[:_ROWS_JUDGED].T, bias=True) for each in (words, contexts))
    variances = np.sort(np.abs(np.linalg.eigvals(np.matmul(*covariances))))
    return math.sqrt(variances[:-1].sum())
