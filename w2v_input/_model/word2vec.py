"""The Keras model. Saved `.keras` files name this module, so it must stay here."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._corpus.options import Tokenizer
from .._corpus.vocabulary import checked_words
from .._data.disk_rows import naming_shards
from .._data.vocabulary_tag import Ids, check_same_ids, digest
from .._io.defaults import DEFAULT_SEED, DEFAULT_VECTOR_SIZE, MAX_VECTOR_SIZE
from .._io.errors import (
    MAX_IDS,
    InputError,
    check_backend,
    check_bool,
    check_factor,
    check_integer,
    check_version,
)
from .._io.files import PathLike
from .._io.paths import local_folder
from .._io.process import thread_count
from .._kernel.layout import SharedBlock
from .._kernel.step import SingleWorker, Update, check_table_room
from .._trainer.cluster import Cluster
from .._trainer.strategies import current_strategy, outside_strategies, place_in
from .._vectors.contents import FittedSubwords
from .._vectors.model_file import (
    MODEL_VERSION,
    PACKAGE,
    SavedWords,
    check_compile_config,
    check_config,
)
from .._vectors.recommender import Histories, Ranking, Recommender, check_recommends
from .._vectors.vectors import Vectors
from . import archive, fit_checks
from .blocks import AnyBlock, as_block, split_pairs
from .continuing import WordMatch
from .fit_setup import FitSetup
from .for_shards import model_for_shards
from .logits import checked_arrays, score_arrays, score_tensors
from .loss import MeanLoss, as_log
from .replicated_step import ReplicatedStep
from .schedule import Schedule
from .steps import KernelStep, Step, advising_on_device_memory, uses_kernel
from .tables import Tables
from .tensorflow_step import TensorFlowStep
from .word_vectors import context_vectors, fitted_subwords, with_subwords, word_vectors

_COMPUTED = "vectors", "context_vectors", "recommender"
_USE_TRAIN = "for a corpus, use w2v_input.train()"


@keras.saving.register_keras_serializable(PACKAGE)
class Word2Vec(keras.Model):
    """A Keras model of skip-gram with negative sampling, for `((targets, contexts), labels)`.

    `train` makes and fits one from a corpus. To run `fit` yourself:

        model = Word2Vec.for_shards("staged", vector_size=100)
        model.compile()
        model.fit(from_shards("staged", rows_per_step=6))
        model.vectors.most_similar("king")

    A pair's logit is `words[target] @ contexts[context]`, from two tables of `vector_size` columns.
    A step updates the word table while the context table is frozen, and then the other way round.
    A model made in a mirrored strategy's scope divides each step among its devices and workers.

    Args:
        vocab_size: The number of target ids.
        vector_size: The dimensions of a vector.
        context_size: The number of context ids, if they are not the same words.
        words: A name for each target id. By default "0", "1" and so on.
        negative_weight: What a negative pair counts for, against 1 for a positive one.
        average_tables: Let `vectors` be the mean of both tables. That helps similarity after a
            long run, and costs analogies. Training is the same, so the attribute may be set later.
        subwords: Let `vectors` have character n-grams, as `Vectors.with_subwords` fits them. This
            attribute too may be set later.
        seed: Decides the starting vectors.
        table_dir: Keep the two tables in mapped files in this folder, for as long as the model
            lives. The result is the same.
    """

    def __init__(
        self,
        vocab_size: int | None = None,
        vector_size: int = DEFAULT_VECTOR_SIZE,
        *,
        context_size: int | None = None,
        words: Iterable[str] | None = None,
        negative_weight: float = 1.0,
        average_tables: bool = False,
        subwords: bool = False,
        seed: int = DEFAULT_SEED,
        table_dir: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        if "sentences" in kwargs or not isinstance(vocab_size, int | float | np.number):
            raise InputError(f"Word2Vec takes a vocab_size; {_USE_TRAIN}")
        check_backend(keras.backend.backend())
        strategy = current_strategy()
        with outside_strategies():
            super().__init__(**kwargs)
        self._strategy, self._cluster = strategy, Cluster(place_in(strategy))
        self._workers = SingleWorker()
        self.vocab_size = check_integer("vocab_size", vocab_size, maximum=MAX_IDS)
        self.vector_size = check_integer("vector_size", vector_size, maximum=MAX_VECTOR_SIZE)
        self.context_size = check_integer(
            "context_size", vocab_size if context_size is None else context_size, maximum=MAX_IDS
        )
        folder = None if table_dir is None else local_folder(table_dir, "table_dir")
        if folder is not None:
            os.makedirs(folder := os.path.abspath(folder), exist_ok=True)
        sizes = self.vocab_size, self.context_size
        check_table_room(sizes, self.vector_size, folder)
        self.negative_weight = check_factor("negative_weight", negative_weight)
        self._seed = check_integer("seed", seed, minimum=0)
        self._symmetric = False
        self.word_match: WordMatch | None = None
        self._contexts_are_words = context_size is None
        self.average_tables, self.subwords = average_tables, check_bool("subwords", subwords)
        self._word_rates: NDArray[np.float32] | float = 1.0
        self._tokenizer: Tokenizer | None = None  # A function, which no file can hold.
        self._threads: int | None = None
        self._fitted: FittedSubwords | None = None
        self._save_words(SavedWords(checked_words(words, self.vocab_size)))
        with outside_strategies(), advising_on_device_memory():
            self._tables = Tables(sizes, self.vector_size, self._seed, folder)
        self.built = True

    @classmethod
    def for_shards(
        cls,
        path: PathLike,
        vector_size: int | None = None,
        *,
        start_from: "PathLike | Word2Vec | Vectors | None" = None,
        **options: Any,
    ) -> "Word2Vec":
        """Makes a model for a staged folder's vocabulary. `options` are the constructor's.

        For a folder from `stage`, the model uses the update for symmetric pairs and a
        `negative_weight` of 5. For baskets and events it averages the tables.

        `start_from`, a model or its file, continues training: its words keep their vectors, also
        those that the folder lacks. The new model's `word_match` counts them. From a `Vectors` or
        a vector file, the old words are frozen, and their contexts and the new words are learnt.
        """
        return model_for_shards(cls, path, vector_size, start_from, options)

    @classmethod
    def load(cls, path: PathLike, *, table_dir: PathLike | None = None) -> "Word2Vec":
        """Opens a `.keras` file, or the one in a folder that `train` wrote.

        The file is only data, and is checked before anything is made from it.
        """
        return archive.load(cls, path, table_dir)

    def compile(
        self,
        optimizer: None = None,
        loss: None = None,
        *,
        learning_rate: float | None = None,
        step: str = "auto",
        threads: int | None = None,
        run_eagerly: bool = False,
        jit_compile: bool | str = "auto",
        steps_per_execution: int = 1,
        **unused: Any,
    ) -> None:
        """Chooses how to train. The update is built in, so an optimizer or a loss is refused.

        Args:
            learning_rate: Where each `fit` starts. It falls linearly to 1% of that. By default
                it follows from the length of the run, and is 0.12 for one epoch of staged text.
            step: "numba" is the fused CPU kernel, and "tensorflow" runs on any device. "auto"
                takes the kernel, unless a strategy has several GPUs, or `jit_compile=True` has one.
            threads: The kernel's threads, one for each core by default. They do not change
                the result.
            run_eagerly, jit_compile, steps_per_execution: As in Keras. The first two apply to
                the TensorFlow step alone, and a strategy never runs it eagerly.
        """
        for name, value in {"optimizer": optimizer, "loss": loss, **unused}.items():
            if value is not None:
                raise InputError(
                    f"Word2Vec would ignore {name}={value!r:.60}: its step is plain SGD on the "
                    "logistic loss; call compile() or compile(learning_rate=...)"
                )
        rate = None if learning_rate is None else check_factor("learning_rate", learning_rate)
        update = Update(self.negative_weight, self._symmetric, self._word_rates)
        threads = self._threads = thread_count(threads)
        is_kernel = uses_kernel(step, self._tables, jit_compile, self._strategy)
        with outside_strategies(), fit_checks.float32_metrics():
            super().compile(
                optimizer=None,
                run_eagerly=run_eagerly,
                jit_compile=False if is_kernel else jit_compile,
                steps_per_execution=check_integer("steps_per_execution", steps_per_execution),
            )
        self._mean_loss = MeanLoss(self.metrics[0])
        self._schedule = Schedule(rate, self._symmetric, self.vocab_size)
        self.run_eagerly = True  # A step checks its block first, and then runs its own graph.
        if is_kernel:
            self._step: Step = KernelStep(self._tables, update, threads)
        elif self._strategy is None:
            self._step = TensorFlowStep(self._tables, update, self.jit_compile, run_eagerly)
        else:
            self._step = ReplicatedStep(self._tables, update, self._strategy, self.jit_compile)
        # `threads` belongs to the machine, so it is not saved.
        self._saved_options: dict[str, Any] = {
            "learning_rate": rate,
            "step": step,
            "run_eagerly": run_eagerly,
            "jit_compile": jit_compile,
            "steps_per_execution": steps_per_execution,
        }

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
        """Keras's `fit`, with the learning rate decaying over all of its steps.

        A second call starts from the current vectors, at the full rate again. To resume a run
        that was stopped, give it a `Checkpoint`.
        """
        if y is None and isinstance(x, str | list):
            raise InputError(f"fit takes pairs of ids with labels; {_USE_TRAIN}")
        if not self.compiled:
            raise InputError("call compile() before fit()")
        if not self.trainable:
            raise InputError("fit() would change a model that has trainable=False")
        if current_strategy() not in (None, self._strategy):
            raise InputError("to train under a strategy, make or load the model in its scope")
        self._check_ids(x=x, validation_data=kwargs.get("validation_data"))
        fit_checks.check_steps(y, batch_size, epochs, kwargs)
        with outside_strategies(), naming_shards(), ExitStack() as stack:
            stack.enter_context(advising_on_device_memory())
            ours = FitSetup(self, x, epochs, callbacks, kwargs, stack)
            given = ours.data, y, batch_size, epochs, verbose, ours.callbacks
            return super().fit(*given, **ours.options)

    def _run_settings(self, epochs: int) -> dict[str, Any]:
        """Returns the settings that a checkpoint, and all workers, must agree on."""
        config = self.get_config()
        del config["name"], config["format_version"], config["average_tables"], config["subwords"]
        return config | {"learning_rate": self._saved_options["learning_rate"], "epochs": epochs}

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Returns the weighted mean loss of the pairs, as Keras's `evaluate` does."""
        self._check_ids(x=x)
        with outside_strategies():
            return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns each pair's logit. Arrays of targets and contexts broadcast together.

        A column of targets with a row of contexts is a single matrix product.
        """
        self._check_ids(x=x)
        if isinstance(x, tuple | list) and len(x) == 2:
            x = checked_arrays(self._tables, x)
            has_options = args[2:] or kwargs.keys() - {"batch_size", "verbose"}
            needs_keras = has_options or self._overrides("call", "predict_step")
            if not needs_keras or 0 in map(np.size, x):
                return score_arrays(self._tables, *x)
            # Now, because Keras cuts each array into batches along its own first axis.
            x = tuple(map(np.array, np.broadcast_arrays(*x)))
        elif isinstance(x, tf.data.Dataset) and x.cardinality() == 0:
            raise InputError("predict got an empty dataset")
        with outside_strategies():
            return super().predict(x, *args, **kwargs)

    def _overrides(self, *names: str) -> bool:
        own = (getattr(getattr(self, name), "__func__", None) for name in names)
        return [*own] != [getattr(Word2Vec, name) for name in names]

    def _check_ids(self, **datasets: object) -> None:
        words = self._words()
        ids = Ids(self.vocab_size, self.context_size, digest(words))
        for name, dataset in datasets.items():
            check_same_ids(name, dataset, ids, words if self._symmetric else None)

    def call(self, inputs: Any) -> tf.Tensor:
        """Returns the logit of each pair in `(targets, contexts)`."""
        return score_tensors(self._tables, *split_pairs(inputs))

    def predict_step(self, data: Any) -> tf.Tensor:
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        return super().predict_step((split_pairs(inputs, labels),))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        block = data if isinstance(data, SharedBlock) else as_block(data)
        return {"loss": as_log(self._train_on(block))}

    def _train_on(self, block: AnyBlock) -> Any:
        rows, columns = (size or 1 for size in block[1].shape)
        rate = self._schedule.rate(rows * (self._workers.total_columns or columns))
        return self._mean_loss.add(self._step.train(block, rate, self._workers))

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return {"loss": as_log(self._mean_loss.add(self._step.measure(as_block(data))))}

    @property
    def metrics(self) -> list[Any]:
        if hasattr(self, "_mean_loss"):
            self._mean_loss.flush()
        return super().metrics

    @property
    def vectors(self) -> Vectors:
        """A centred copy of the word table, or with `average_tables` of both tables' mean.

        Each use makes the copy, so keep it in a variable. With `subwords`, the first use after
        training fits them, which takes seconds.
        """
        saved = self._saved_words()
        contents = word_vectors(self._tables, saved, self.average_tables)
        if fitted := self._fit_subwords():
            contents = with_subwords(contents, fitted)
        return Vectors._of(contents._replace(tokenizer=self._tokenizer or saved.tokenizer))

    def _fit_subwords(self) -> FittedSubwords | None:
        if not self.subwords:
            return None
        given = self._tables, self._saved_words(), self.average_tables
        self._fitted = fitted_subwords(*given, self._fitted, thread_count(self._threads))
        return self._fitted

    def __dir__(self) -> Iterable[str]:
        """To save or load, Keras reads each attribute listed here, and these copy a table."""
        return [name for name in super().__dir__() if name not in _COMPUTED]

    @property
    def context_vectors(self) -> Vectors:
        """A centred copy of the context table. With a `context_size`, its keys are the ids."""
        vocabulary = self._saved_words().vocabulary() if self._contexts_are_words else None
        return context_vectors(self._tables, vocabulary)

    @property
    def recommender(self) -> Recommender:
        """A copy of both tables that ranks items. To call it often, keep it in a variable."""
        check_recommends(None if self._contexts_are_words else self.context_size)
        return Recommender(self._saved_words(), *self._tables.read()[:2])

    def recommend(self, histories: Histories, topn: int = 10, **options: Any) -> list[Ranking]:
        """Returns each history's best items, as `Recommender.recommend` does, with its options."""
        return self.recommender.recommend(histories, topn, **options)

    @property
    def average_tables(self) -> bool:
        """Whether `vectors` is the mean of both tables. It may be set at any time."""
        return self._averaged

    @average_tables.setter
    def average_tables(self, value: bool) -> None:
        if check_bool("average_tables", value) and not self._contexts_are_words:
            raise InputError("average_tables needs contexts that are words, so no context_size")
        self._averaged = bool(value)

    def _words(self) -> list[str]:
        return json.loads(self._vocabulary)["words"]

    def _saved_words(self) -> SavedWords:
        return SavedWords.parse(json.loads(self._vocabulary))

    def _save_words(self, saved: SavedWords) -> None:
        # As JSON: Keras would inspect each item of a list, here and at every save.
        self._vocabulary = saved.as_json()

    def get_weights(self) -> list[NDArray]:
        """Returns copies of the word table, the context table, the noise ratio and the inertia."""
        return self._tables.copies()

    def set_weights(self, weights: Any) -> None:
        """Takes what `get_weights` returns, or just the word table and the context table."""
        self._tables.write(weights)

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Saves as Keras does, but replaces a local file only once the new one is complete."""
        if archive.can_stream(self._tables, filepath, kwargs, ".keras"):
            as_folder = partial(keras.saving.save_model, self, zipped=False)
            return archive.stream_out(self._tables, filepath, overwrite, as_folder)
        may_replace = overwrite or not os.path.exists(filepath)
        with archive.safe_path(self._tables, filepath, ".keras", may_replace) as path:
            return super().save(path, overwrite, **kwargs)

    def save_weights(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        if archive.can_stream(self._tables, filepath, kwargs, ".weights.h5"):
            return archive.stream_out(self._tables, filepath, overwrite, super().save_weights)
        if is_sharded := bool(kwargs.get("max_shard_size")):
            local_folder(filepath, "max_shard_size")
        may_replace = overwrite and not is_sharded
        with archive.safe_path(self._tables, filepath, ".weights.h5", may_replace) as path:
            return super().save_weights(path, overwrite, **kwargs)

    def load_weights(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        if archive.can_stream(self._tables, filepath, kwargs, ".keras", ".weights.h5"):
            return archive.stream_in(self._tables, filepath)
        self._tables.check_in_memory()  # With skip_mismatch, Keras would swallow the error.
        with archive.checked_weights(filepath) as path:
            return super().load_weights(path, *args, **kwargs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        self._tables.check_in_memory()
        return super().export(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        self._tables.check_in_memory()  # For `tf.train.Checkpoint` and `tf.saved_model.save`.
        return super()._trackable_children(*args, **kwargs)

    def save_assets(self, dir_path: str) -> None:
        fitted = None
        with suppress(InputError):  # It serves none then, and its weights must still be saved.
            fitted = self._fit_subwords()
        archive.write_assets(dir_path, self._vocabulary, fitted)

    def load_assets(self, dir_path: str) -> None:
        saved, self._fitted = archive.read_assets(dir_path, self.vocab_size, self.vector_size)
        self._save_words(saved)

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": MODEL_VERSION,
            "name": self.name,
            "vocab_size": self.vocab_size,
            "vector_size": self.vector_size,
            "context_size": None if self._contexts_are_words else self.context_size,
            "symmetric": self._symmetric,
            "average_tables": self.average_tables,
            "subwords": self.subwords,
            "negative_weight": self.negative_weight,
            "seed": self._seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Word2Vec":
        if cls.get_config is Word2Vec.get_config:  # A subclass may have keys of its own.
            check_config("the model", config)
        check_version("the model", config.get("format_version"), MODEL_VERSION)
        return cls._from_checked_config(config)

    @classmethod
    def _from_checked_config(cls, config: dict[str, Any], **more: Any) -> "Word2Vec":
        options = {key: config[key] for key in config.keys() - {"format_version", "symmetric"}}
        model = cls(**options, **more)
        model._symmetric = config["symmetric"]
        return model

    def get_compile_config(self) -> dict[str, Any]:
        return dict(self._saved_options) if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        check_compile_config("the model", config)
        self.compile(**config)
