"""The Keras model. Saved `.keras` files name this module, so it must stay here."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._cluster.joining import current_strategy, outside_strategies
from .._corpus.vocabulary import checked_words
from .._data.from_shards import naming_shards
from .._io import errors
from .._io.arrays import copy_rows
from .._io.defaults import DEFAULT_SEED, DEFAULT_VECTOR_SIZE, MAX_VECTOR_SIZE, RECIPES, derive_seed
from .._io.errors import InputError, check_bool, check_factor, check_integer
from .._io.files import PathLike
from .._io.paths import local_folder
from .._io.process import thread_count
from .._trainer.batches import arrays_in_rows
from .._trainer.loop import FitArguments, Loop, overrides
from .._trainer.trainer import Trainer, advising_on_device_memory, choose_step, resolve_jit_compile
from .._trainer.weights import Weights
from .._vectors import model_file
from .._vectors.contents import FittedSubwords, Subwords
from .._vectors.model_file import SavedWords
from .._vectors.subwords import add_subwords
from .._vectors.vectors import Vectors
from . import archive
from .base import Lexicon, PairModel
from .for_shards import WordMatch, model_for_shards, open_start
from .logits import as_tensors, checked_arrays, score_arrays, score_tensors

_OWN_MODEL = (
    "its step is built in, and trains two plain tables. To train layers of your own, give them to "
    "w2v_input.TwoTowers"
)


@keras.saving.register_keras_serializable(model_file.PACKAGE)
class Word2Vec(PairModel):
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
            lives. They are trained by the kernel, with the same result as in memory.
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
            raise InputError("Word2Vec takes a vocab_size; for a corpus, use w2v_input.train()")
        errors.check_backend(keras.backend.backend())
        strategy = current_strategy()
        with outside_strategies():
            super().__init__(vocab_size, context_size, average_tables, **kwargs)
        self.vector_size = check_integer("vector_size", vector_size, maximum=MAX_VECTOR_SIZE)
        self.negative_weight = check_factor("negative_weight", negative_weight)
        self.subwords = check_bool("subwords", subwords)
        self.word_match: WordMatch | None = None
        self._seed = check_integer("seed", seed, minimum=0)
        self._shuffler = np.random.default_rng(derive_seed(self._seed, "batches"))
        self._threads: int | None = None
        if table_dir is not None:
            self._table_dir = os.path.abspath(local_folder(table_dir, "table_dir"))
            os.makedirs(self._table_dir, exist_ok=True)
        sizes = self.vocab_size, self.context_size
        with outside_strategies():
            weights = Weights(sizes, self.vector_size, self._seed, self._table_dir)
            self._trainer = Trainer(weights, strategy)
        self._tables = weights.layer  # Keras finds the weights there.
        self._lexicon = Lexicon(SavedWords(checked_words(words, self.vocab_size)))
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
        return model_for_shards(cls, path, open_start(start_from, vector_size), options)

    @classmethod
    def load(cls, path: PathLike, *, table_dir: PathLike | None = None) -> "Word2Vec":
        """Opens a `.keras` file, or the one in a folder that `train` wrote.

        The file is only data, and is checked before anything is made from it.
        """
        if table_dir is not None:
            local_folder(path, "table_dir")
        # Keras's own loader would make whatever layers the file names.
        with archive.local_copy(path, ".keras") as file:
            saved = model_file.read_model(file)
            model = cls._from_checked_config(saved.config, table_dir=table_dir)
            with saved.weights() as arrays:
                model.set_weights(arrays)
            weights = model._trainer.weights
            fitted = saved.fitted_subwords() or archive.subwords_beside(saved, weights)
            model._set_words(saved.words, fitted)
        if options := saved.compile_config:
            if table_dir is not None:  # Only the kernel can train those.
                options |= {"step": "auto", "jit_compile": "auto"}
            model.compile(**options)
        return model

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
                takes a GPU for a long `fit` of a staged corpus on up to 8 cores, or if a strategy
                has several, or with `jit_compile=True`. Otherwise it takes the kernel.
            threads: The kernel's threads, one for each core by default. They do not change
                the result.
            run_eagerly, jit_compile, steps_per_execution: As in Keras. The first two apply to
                the TensorFlow step alone, and a strategy never runs it eagerly.
        """
        for name, value in {"optimizer": optimizer, "loss": loss, **unused}.items():
            if value is not None:
                raise InputError(
                    f"Word2Vec would ignore {name}={value!r:.60}: its step is plain SGD on the "
                    "logistic loss; call compile() or compile(learning_rate=...), or use TwoTowers"
                )
        rate = None if learning_rate is None else check_factor("learning_rate", learning_rate)
        trainer, self._threads = self._trainer, thread_count(threads)
        chosen = choose_step(step, bool(trainer.weights.folder), jit_compile, trainer.strategy)
        with outside_strategies():
            super().compile(
                optimizer=None,
                run_eagerly=run_eagerly,
                jit_compile=False,
                steps_per_execution=check_integer("steps_per_execution", steps_per_execution),
            )
            uses_xla = not run_eagerly and resolve_jit_compile(jit_compile)
        self.run_eagerly = True  # A step checks its block first, and then runs its own graph.
        trainer.compile(self.negative_weight, rate, chosen, self._threads, uses_xla, run_eagerly)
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
        """Trains on the elements that it is given, with the arguments of Keras's `fit`.

        The learning rate decays over all of its steps. A second call starts from the current
        vectors, at the full rate again. To resume a run that was stopped, give it a `Checkpoint`.
        """
        arguments = FitArguments(x, y, batch_size, epochs, verbose, callbacks, **kwargs)
        if not self.compiled:
            raise InputError("call compile() before fit()")
        if current_strategy() not in (None, self._trainer.strategy):
            raise InputError("to train under a strategy, make or load the model in its scope")
        self._check_ids(x=x, validation_data=arguments.validation_data)
        self._check_not_overridden("make_train_function")
        own_step = self.train_step if overrides(self, Word2Vec, "train_step") else None
        if own_step is None:
            self._check_step_applies()
            if any(each.trainable for each in self._added_weights()):
                raise InputError(f"Word2Vec would not train the weights you added: {_OWN_MODEL}")
        settings = self.get_config()
        del settings["name"], settings["format_version"]
        del settings["average_tables"], settings["subwords"]  # They apply after training.
        settings |= {"learning_rate": self._trainer.given_rate, "epochs": epochs}
        with outside_strategies(), naming_shards(), advising_on_device_memory():
            return Loop(self, self._trainer, arguments, own_step).run(settings, self._shuffler)

    def _check_not_overridden(self, *names: str) -> None:
        for name in overrides(self, Word2Vec, *names):
            raise InputError(f"Word2Vec would ignore your {name} in training: {_OWN_MODEL}")

    def _check_step_applies(self) -> None:
        """Refuses what Keras's own step would follow, and the built-in one cannot."""
        self._check_not_overridden("call", "compute_loss", "compute_metrics")
        if self.negative_weight != self._trainer.update.negative_weight:
            raise InputError("negative_weight has changed, so call compile() again")
        tables = self._tables.words, self._tables.contexts
        if not (self.trainable and all(table.trainable for table in tables)):
            raise InputError("training would change a model or a table that has trainable=False")
        if any(table.constraint or table.regularizer for table in tables):
            raise InputError(f"Word2Vec would ignore a constraint or a regularizer: {_OWN_MODEL}")

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Returns the weighted mean loss of the pairs, as Keras's `evaluate` does."""
        self._check_ids(x=x)
        with outside_strategies(), self._trainer.weights.on_loan():
            return super().evaluate(*arrays_in_rows(x, y), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns each pair's logit. Arrays of targets and contexts broadcast together.

        A column of targets with a row of contexts is a single matrix product.
        """
        self._check_ids(x=x)
        if isinstance(x, tuple | list) and len(x) == 2:
            x = checked_arrays(self._trainer.weights, x)
            has_options = args[2:] or kwargs.keys() - {"batch_size", "verbose"}
            needs_keras = has_options or overrides(self, Word2Vec, "call", "predict_step")
            if not needs_keras or 0 in map(np.size, x):
                return score_arrays(self._trainer.weights, *x)
            # Now, because Keras cuts each array into batches along its own first axis.
            x = tuple(map(np.array, np.broadcast_arrays(*x)))
        elif isinstance(x, tf.data.Dataset) and x.cardinality() == 0:
            raise InputError("predict got an empty dataset")
        with outside_strategies():
            return super().predict(x, *args, **kwargs)

    def call(self, inputs: Any) -> tf.Tensor:
        """Returns the logit of each pair in `(targets, contexts)`."""
        return score_tensors(self._trainer.weights, *as_tensors(inputs))

    def predict_step(self, data: Any) -> tf.Tensor:
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        return super().predict_step((as_tensors(inputs, labels),))

    def train_step(self, data: Any) -> dict[str, Any]:
        self._check_step_applies()
        trainer = self._trainer
        return self._logs_after(lambda element: trainer.train(trainer.read(element)), data)

    def test_step(self, data: Any) -> dict[str, Any]:
        self._check_not_overridden("call", "compute_loss", "compute_metrics")
        return self._logs_after(self._trainer.measure, data)

    def _logs_after(self, step: Callable[[Any], None], data: Any) -> dict[str, Any]:
        """Runs the step eagerly, also from within a user's own `tf.function`."""
        if tf.executing_eagerly():
            with self._trainer.weights.on_loan():
                step(data)
            return {"loss": tf.constant(self._trainer.loss.result())}

        def run(*tensors: tf.Tensor) -> tf.Tensor:
            logs = self._logs_after(step, tf.nest.pack_sequence_as(data, tensors))
            self._trainer.weights.return_to_variables()  # The rest of that graph may read them.
            return logs["loss"]

        return {"loss": tf.py_function(run, tf.nest.flatten(data), tf.float32)}

    @property
    def metrics(self) -> list[Any]:
        return [self._trainer.loss, *(each for each in super().metrics if each.name != "loss")]

    @property
    def vectors(self) -> Vectors:
        """A centred copy of the word table, or with `average_tables` of both tables' mean.

        Each use makes the copy, so keep it in a variable. With `subwords`, the first use after
        training fits them, which takes seconds.
        """
        if not self.subwords:
            return Vectors._of(self._word_vectors())
        fitted, contents = self._fitted_subwords(), self._word_vectors()
        copy_rows(fitted.vectors, contents.vectors)  # A user may change the copy.
        return Vectors._of(contents._replace(subwords=Subwords(fitted.table)))

    def _fitted_subwords(self) -> FittedSubwords:
        """Fits them again if the weights have changed since the last time."""
        lexicon = self._lexicon
        checksum = self._trainer.weights.checksum(tables=2 if self.average_tables else 1)
        if not lexicon.fitted or lexicon.fitted.fitted_to != checksum:
            keeps_known = lexicon.saved.placement is not None
            fitted = add_subwords(self._word_vectors(), keeps_known, thread_count(self._threads))
            assert fitted.subwords
            lexicon.fitted = FittedSubwords(checksum, fitted.vectors, fitted.subwords.table)
        return lexicon.fitted

    def _read_tables(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._trainer.weights.read()[:2]

    def recommend(self, histories: Any, topn: int = 10, **options: Any) -> Any:
        """Returns each user's best items, as `Recommender.recommend` does, with its options."""
        return self.recommender.recommend(histories, topn, **options)

    def get_weights(self) -> list[NDArray]:
        """Returns copies of the two tables, then the noise ratio and the rate damping."""
        return [*self._trainer.weights.copies(), *(each.numpy() for each in self._added_weights())]

    def _added_weights(self) -> list[keras.Variable]:
        """Returns those of a subclass."""
        own = set(map(id, self._tables.weights))
        return [each for each in self.weights if id(each) not in own]

    def set_weights(self, weights: Any) -> None:
        """Takes what `get_weights` returns, or just the word table and the context table."""
        added, own = self._added_weights(), len(self._tables.weights)
        if added and len(weights) == own + len(added):
            for variable, value in zip(added, weights[own:], strict=True):
                variable.assign(value)
            weights = weights[:own]
        self._trainer.weights.write(weights)

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Saves as Keras does, but replaces a local file only once the new one is complete."""
        if (weights := self._trainer.weights).folder:
            as_folder = partial(keras.saving.save_model, self, zipped=False)
            return archive.stream_out(weights, filepath, ".keras", overwrite, kwargs, as_folder)
        return super().save(filepath, overwrite, **kwargs)

    def save_weights(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        if (weights := self._trainer.weights).folder:
            write = super().save_weights
            return archive.stream_out(weights, filepath, ".weights.h5", overwrite, kwargs, write)
        if is_sharded := bool(kwargs.get("max_shard_size")):
            local_folder(filepath, "max_shard_size")
        with archive.safe_path(filepath, ".weights.h5", overwrite and not is_sharded) as path:
            return super().save_weights(path, overwrite, **kwargs)

    def load_weights(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        if self._trainer.weights.folder:
            return archive.stream_in(self._trainer.weights, filepath, kwargs)
        with archive.checked_weights(filepath) as path:
            return super().load_weights(path, *args, **kwargs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        self._trainer.weights.as_variables()  # Tables on disk are refused before any tracing.
        return super().export(*args, **kwargs)

    def save_assets(self, dir_path: str) -> None:
        fitted = None
        with suppress(InputError):  # If no subwords can be fitted, the rest must still be saved.
            fitted = self._fitted_subwords() if self.subwords else None
        archive.write_assets(dir_path, self._lexicon.saved, fitted)

    def load_assets(self, dir_path: str) -> None:
        self._set_words(*archive.read_assets(dir_path, self.vocab_size, self.vector_size))

    def _set_words(self, saved: SavedWords, fitted: FittedSubwords | None = None) -> None:
        self._lexicon.saved, self._lexicon.fitted = saved, fitted
        self._trainer.needs_reverse = RECIPES[saved.kind].is_ordered

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": model_file.MODEL_VERSION if self._lexicon.saved.scoring else 2,
            "name": self.name,
            "vocab_size": self.vocab_size,
            "vector_size": self.vector_size,
            "context_size": self._own_contexts,
            "symmetric": self._trainer.symmetric,
            "average_tables": self.average_tables,
            "subwords": self.subwords,
            "negative_weight": self.negative_weight,
            "seed": self._seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Word2Vec":
        if cls.get_config is Word2Vec.get_config:  # A subclass may have keys of its own.
            model_file.check_config("the model", config)
        errors.check_version("the model", config.get("format_version"), model_file.MODEL_VERSION)
        return cls._from_checked_config(config)

    @classmethod
    def _from_checked_config(cls, config: dict[str, Any], **more: Any) -> "Word2Vec":
        options = {key: config[key] for key in config.keys() - {"format_version", "symmetric"}}
        model = cls(**options, **more)
        model._trainer.symmetric = config["symmetric"]
        return model

    def get_compile_config(self) -> dict[str, Any]:
        return dict(self._saved_options) if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        model_file.check_compile_config("the model", config)
        self.compile(**config)


def parts_of(model: Word2Vec) -> tuple[Trainer, Lexicon]:
    """Returns what a model is made of. The rest of the package reaches it in no other way."""
    return model._trainer, model._lexicon
