"""The Keras model. Saved `.keras` files name this module, so it must stay here."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._cluster.cluster import Cluster
from .._cluster.strategies import current_strategy, outside_strategies, place_in
from .._kernel.step import SingleWorker
from .._kernel.tables import check_table_room
from .._kernel.update import Update, inertia_of
from .._matrices.panels import SharedBlock
from .._matrices.plan import noise_ratio
from .._pipeline.dataset import Ids, PairDataset, check_same_ids, digest
from .._pipeline.disk_rows import naming_shards
from .._shards.contents import read_vocabulary
from .._shards.manifest import read_manifest
from .._util.defaults import DEFAULT_VECTOR_SIZE, MAX_VECTOR_SIZE
from .._util.errors import (
    MAX_IDS,
    InputError,
    check_bool,
    check_ids,
    check_integer,
    check_positive,
    check_version,
)
from .._util.seeds import DEFAULT_SEED
from .._util.storage.files import PathLike
from .._util.storage.keras_archive import (
    PACKAGE,
    VOCABULARY_MEMBER,
    check_saved_model,
    model_file,
    read_member,
)
from .._util.storage.names import VOCABULARY
from .._util.storage.paths import folder_name, is_local, local_folder
from .._util.threads import thread_count
from .._vectors.vectors import Vectors
from .._vocabulary.vocabulary import Vocabulary, checked_words
from . import archive, fitting
from .blocks import as_block, split_pairs
from .continuing import WordMatch, carry_over, check_same_size, merge
from .steps import KernelStep, choose_step
from .tables import Tables
from .tensorflow_step import score_pairs
from .word_vectors import context_vectors, word_vectors

_TEXT_NEGATIVE_WEIGHT = 5
_FORMAT_VERSION = 1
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
        seed: int = DEFAULT_SEED,
        table_dir: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        if "sentences" in kwargs or not isinstance(vocab_size, int | float | np.number):
            raise InputError(f"Word2Vec takes a vocab_size; {_USE_TRAIN}")
        if (backend := keras.backend.backend()) != "tensorflow":
            raise InputError(f"Word2Vec needs KERAS_BACKEND=tensorflow, got {backend!r}")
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
        self.negative_weight = check_positive("negative_weight", negative_weight)
        self._seed = check_integer("seed", seed, minimum=0)
        self._symmetric = False
        self.word_match: WordMatch | None = None
        self._contexts_are_words = context_size is None
        self.average_tables = average_tables
        self._set_vocabulary(checked_words(words, self.vocab_size), counts=None)
        with outside_strategies():
            self._tables = Tables(sizes, self.vector_size, self._seed, folder)
        self.built = True

    @classmethod
    def for_shards(
        cls,
        path: PathLike,
        vector_size: int | None = None,
        *,
        start_from: "PathLike | Word2Vec | None" = None,
        **options: Any,
    ) -> "Word2Vec":
        """Makes a model for a staged folder's vocabulary. `options` are the constructor's.

        For a folder from `stage`, the model uses the update for symmetric pairs and a
        `negative_weight` of 5. For baskets it averages the tables.

        `start_from`, a model or its file, continues training: its words keep their vectors, also
        those that the folder lacks. The new model's `word_match` counts them.
        """
        folder = folder_name(path)
        manifest = read_manifest(folder)
        vocabulary, layout = read_vocabulary(folder, manifest)
        size = DEFAULT_VECTOR_SIZE if vector_size is None else vector_size
        if not manifest.is_text:
            if start_from is not None:
                raise InputError(f"start_from needs a folder from stage, and {folder!r} is not one")
            options = {"words": vocabulary.words, "context_size": manifest.context_size, **options}
            return cls(len(vocabulary), size, **options)

        if options.get("context_size") is not None:
            raise InputError(f"the contexts in {folder!r} are its words, so it has no context_size")
        settings, old = manifest.settings, None
        defaults: dict[str, Any] = {"negative_weight": _TEXT_NEGATIVE_WEIGHT}
        defaults["average_tables"] = settings.get("format") == "baskets"
        ratio = noise_ratio(vocabulary.counts, settings["sample"], settings["ns_exponent"])
        if start_from is not None:
            old = cls._to_start_from(start_from, vector_size, options.get("table_dir"))
            merged = merge(old._counted_words(), vocabulary)
            vocabulary, size = merged.vocabulary, old.vector_size
            defaults["average_tables"] = old.average_tables  # Or even kept words would change.
            if old._symmetric:
                defaults["negative_weight"] = old.negative_weight
        options = {**defaults, "words": vocabulary.words, **options}
        model = cls(len(vocabulary), size, **options)
        model._symmetric = True
        model._set_vocabulary(model._words(), vocabulary.counts.tolist())
        kept = 0, len(vocabulary) - len(ratio)
        model._tables.noise_ratio.assign(np.pad(ratio, kept, constant_values=1).astype("float32"))
        model._tables.inertia.assign(np.pad(inertia_of(layout.columns), kept))
        if old is not None:
            carry_over(old._tables, model._tables, merged)
            model.word_match = merged.match
        return model

    @classmethod
    def _to_start_from(
        cls, given: "PathLike | Word2Vec", vector_size: int | None, table_dir: PathLike | None
    ) -> "Word2Vec":
        if not isinstance(given, Word2Vec | str | os.PathLike):
            raise InputError(f"start_from must be a Word2Vec or its file, got {given!r:.60}")
        old = given if isinstance(given, Word2Vec) else cls.load(given, table_dir=table_dir)
        check_same_size(old.vector_size, vector_size)
        if not old._contexts_are_words:
            raise InputError("start_from has contexts with ids of their own, which have no names")
        return old

    @classmethod
    def load(cls, path: PathLike, *, table_dir: PathLike | None = None) -> "Word2Vec":
        """Opens a `.keras` file, or the one in a folder that `train` wrote."""
        file = model_file(path)
        if is_local(file):
            check_saved_model(file)
        if table_dir is None:
            return keras.models.load_model(file)
        saved = read_member(local_folder(file, "table_dir"), "config.json")
        model = cls.from_config(saved["config"] | {"table_dir": table_dir})
        model.load_weights(file)
        model._set_vocabulary(**read_member(file, VOCABULARY_MEMBER))
        if options := saved.get("compile_config"):
            model.compile(learning_rate=options["learning_rate"])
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
                takes the kernel unless there is a GPU.
            threads: The kernel's threads, one for each core by default. They do not change
                the result.
            run_eagerly, jit_compile, steps_per_execution: As in Keras. The kernel is always
                called eagerly, and XLA cannot compile it.
        """
        for name, value in {"optimizer": optimizer, "loss": loss, **unused}.items():
            if value is not None:
                raise InputError(
                    f"Word2Vec would ignore {name}={value!r:.60}: its step is plain SGD on the "
                    "logistic loss; call compile() or compile(learning_rate=...)"
                )
        rate = None if learning_rate is None else check_positive("learning_rate", learning_rate)
        update, threads = Update(self.negative_weight, self._symmetric), thread_count(threads)
        self._step = choose_step(step, self._tables, update, self._strategy, threads, jit_compile)
        is_eager = self._step.runs_eagerly
        with outside_strategies():
            super().compile(
                optimizer=None,
                run_eagerly=run_eagerly or is_eager,
                jit_compile=False if is_eager else jit_compile,
                steps_per_execution=steps_per_execution,
            )
            self._schedule = fitting.Schedule(rate, self._symmetric, self.vocab_size)
        # A graph call in place of a dozen eager ops, which would rival a small step's work.
        self._rate = tf.function(self._schedule.rate, autograph=False)
        self._record = tf.function(self._record_loss, autograph=False)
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
        given, checkpoint = fitting.split_callbacks(callbacks)
        guard = fitting.DivergenceGuard(self._tables, self._schedule.start_rate)
        callbacks = [self._schedule, guard, *given]
        if isinstance(x, tf.data.Dataset):
            kwargs.setdefault("shuffle", False)  # Or Keras warns that it cannot shuffle a dataset.

        with outside_strategies(), naming_shards(), ExitStack() as stack:
            stack.callback(self._schedule.rewind)
            stack.callback(self._tables.sync)
            stack.callback(setattr, self, "_workers", SingleWorker())
            cluster, settings = self._cluster, self._run_settings(epochs)
            if checkpoint is not None:
                fitting.check_resumable(x, self.steps_per_execution, kwargs)
                settings |= x.settings()
            if not cluster.is_alone:
                how = {"step": type(self._step).__name__, "Checkpoint": checkpoint is not None}
                how |= {name: kwargs.get(name) for name in ("steps_per_epoch", "initial_epoch")}
                x, self._workers = fitting.own_share(x, cluster, settings | how)
                callbacks.append(fitting.StopTogether(cluster))

            is_ours, snapshot = isinstance(x, PairDataset), None
            # A user's own `train_step` expects the dataset's elements as they are.
            has_own_step = getattr(self.train_step, "__func__", None) is not Word2Vec.train_step
            if is_ours and self._symmetric and not has_own_step and x.unexpanded is not None:
                x, self._schedule.shared_rows = x.unexpanded, x.positive_rows / len(x)
                if isinstance(self._step, KernelStep):
                    snapshot = stack.enter_context(self._tables.with_snapshot())
            copies = snapshot.tables if snapshot else []
            if checkpoint is not None:
                done = stack.enter_context(
                    checkpoint._attached(self, cluster, settings, self._schedule.state, copies)
                )
                if snapshot:
                    snapshot.steps_done = done
                self._schedule.is_resumed = done > 0
                callbacks.append(checkpoint)  # Last, to see whether another has stopped the run.
                kwargs |= {"steps_per_epoch": len(x), "initial_epoch": done // len(x)}
                x = x.from_step(done)
            elif is_ours and self.steps_per_execution == 1 and not kwargs.get("steps_per_epoch"):
                # The same epochs as above. Keras would make and drop an iterator after each one.
                kwargs["steps_per_epoch"], x = len(x), x.repeat()
            if not cluster.is_alone:
                with self._tables.editing() as weights:
                    cluster.copy_from_chief(*weights, *(each.view(np.int32) for each in copies))
            return super().fit(x, y, batch_size, epochs, verbose, callbacks, **kwargs)

    def _run_settings(self, epochs: int) -> dict[str, Any]:
        """Returns the settings that a checkpoint, and all workers, must agree on."""
        config = self.get_config()
        del config["name"], config["format_version"], config["average_tables"]
        return config | {"learning_rate": self._saved_options["learning_rate"], "epochs": epochs}

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Returns the weighted mean loss of the pairs, as Keras's `evaluate` does."""
        self._check_ids(x=x)
        with outside_strategies():
            return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns each pair's logit. Arrays of targets and contexts broadcast together."""
        self._check_ids(x=x)
        if isinstance(x, tuple | list) and len(x) == 2:
            # Now, because Keras cuts each array into batches along its own first axis.
            x = tuple(map(np.array, np.broadcast_arrays(*x)))
            check_ids("targets", x[0], self.vocab_size)
            check_ids("contexts", x[1], self.context_size)
        with outside_strategies():
            return super().predict(x, *args, **kwargs)

    def _check_ids(self, **datasets: object) -> None:
        words = self._words()
        ids = Ids(self.vocab_size, self.context_size, digest(words))
        for name, dataset in datasets.items():
            check_same_ids(name, dataset, ids, words if self._symmetric else None)

    def call(self, inputs: Any) -> tf.Tensor:
        """Returns the logit of each pair in `(targets, contexts)`."""
        return score_pairs(self._tables, *split_pairs(inputs))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        block = data if isinstance(data, SharedBlock) else as_block(data)
        contexts, columns = block[1], self._workers.total_columns
        rate = self._rate(tf.constant(len(contexts) * columns) if columns else tf.size(contexts))
        return self._record(tf.stack(self._step.train(block, rate, self._workers)))

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self._record(tf.stack(self._step.measure(as_block(data))))

    def _record_loss(self, sums: tf.Tensor) -> dict[str, tf.Tensor]:
        loss, weight = tf.unstack(sums)
        [tracker] = self.metrics
        tracker.update_state(tf.math.divide_no_nan(loss, weight), sample_weight=weight)
        return {"loss": tracker.result()}

    @property
    def vectors(self) -> Vectors:
        """A centred copy of the word table, or with `average_tables` of both tables' mean."""
        return word_vectors(self._tables, self._counted_words(), self.average_tables)

    @property
    def context_vectors(self) -> Vectors:
        """A centred copy of the context table. With a `context_size`, its keys are the ids."""
        vocabulary = self._counted_words() if self._contexts_are_words else None
        return context_vectors(self._tables, vocabulary)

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

    def _counted_words(self) -> Vocabulary:
        """Returns the vocabulary, with counts of 0 where they are not known."""
        saved = json.loads(self._vocabulary)
        return Vocabulary(saved["words"], np.array(saved["counts"] or [0] * len(saved["words"])))

    def _set_vocabulary(self, words: list[str], counts: list[int] | None) -> None:
        # As JSON: Keras would inspect each item of a list, here and at every save.
        self._vocabulary = json.dumps({"words": words, "counts": counts})

    def get_weights(self) -> list[NDArray]:
        """Returns copies of the word table, the context table, the noise ratio and the inertia."""
        return self._tables.copies()

    def set_weights(self, weights: Any) -> None:
        self._tables.write(weights)

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Saves as Keras does, but replaces a local file only once the new one is complete."""
        if archive.can_stream(self._tables, filepath, kwargs, ".keras"):
            as_folder = partial(keras.saving.save_model, self, zipped=False)
            return archive.stream_out(self._tables, filepath, overwrite, as_folder)
        with archive.safe_path(filepath, overwrite or not os.path.exists(filepath)) as path:
            return super().save(path, overwrite, **kwargs)

    def save_weights(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        if archive.can_stream(self._tables, filepath, kwargs, ".weights.h5"):
            return archive.stream_out(self._tables, filepath, overwrite, super().save_weights)
        with archive.safe_path(filepath, overwrite and not kwargs.get("max_shard_size")) as path:
            return super().save_weights(path, overwrite, **kwargs)

    def load_weights(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        if archive.can_stream(self._tables, filepath, kwargs, ".keras", ".weights.h5"):
            return archive.stream_in(self._tables, filepath)
        self._tables.check_in_memory()  # With skip_mismatch, Keras would swallow the error.
        return super().load_weights(filepath, *args, **kwargs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        self._tables.check_in_memory()
        return super().export(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        self._tables.check_in_memory()  # For `tf.train.Checkpoint` and `tf.saved_model.save`.
        return super()._trackable_children(*args, **kwargs)

    def save_assets(self, dir_path: str) -> None:
        Path(dir_path, VOCABULARY).write_text(self._vocabulary, "ascii")

    def load_assets(self, dir_path: str) -> None:
        self._vocabulary = Path(dir_path, VOCABULARY).read_text("ascii")

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": _FORMAT_VERSION,
            "name": self.name,
            "vocab_size": self.vocab_size,
            "vector_size": self.vector_size,
            "context_size": None if self._contexts_are_words else self.context_size,
            "symmetric": self._symmetric,
            "average_tables": self.average_tables,
            "negative_weight": self.negative_weight,
            "seed": self._seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Word2Vec":
        options = dict(config)
        check_version("the model", options.pop("format_version"), _FORMAT_VERSION)
        symmetric = options.pop("symmetric")
        model = cls(**options)
        model._symmetric = symmetric
        return model

    def get_compile_config(self) -> dict[str, Any]:
        return dict(self._saved_options) if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**config)
