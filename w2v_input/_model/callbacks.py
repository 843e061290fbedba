"""Keras callbacks that watch a `fit`: `Evaluator` scores it, and `StepProfiler` traces it."""

import os
import socket
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.core.framework.summary_pb2 import Summary
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from .._corpus.options import ReadingOptions
from .._io.errors import InputError, check_integer
from .._io.files import PathLike
from .._io.paths import entries, exists, folder_name, join, make_folders, opened
from .._vectors.scoring import USUAL_RESTRICTION, Scorer, read_questions
from .word2vec import Word2Vec, parts_of

_SESSIONS = "plugins/profile"


class Evaluator(keras.callbacks.Callback):
    """A callback that scores the vectors on word-pair and analogy files after each epoch.

        model.fit(dataset, epochs=3, callbacks=[Evaluator(["pairs.tsv"], "logs/run1")])

    The scores also join the epoch's logs, under names such as "pairs_spearman" and
    "questions_accuracy". So the history has them, and so do the callbacks after this one.

    Args:
        files: One path or several. They are read at once, so a mistake costs no training.
        log_dir: Where to write the scores for TensorBoard. Without it, nothing is written.
        restrict_vocab, case_insensitive, encoding, errors, separator, header, columns: As for
            `Vectors.evaluate`.
    """

    def __init__(
        self,
        files: PathLike | Iterable[PathLike],
        log_dir: PathLike | None = None,
        *,
        restrict_vocab: int | None = USUAL_RESTRICTION,
        case_insensitive: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        separator: str | None = None,
        header: bool | None = None,
        columns: Sequence[str | int] | None = None,
    ) -> None:
        super().__init__()
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        if not paths:
            raise InputError("Evaluator needs at least one file")
        layout = ReadingOptions(
            encoding=encoding, errors=errors, separator=separator, header=header, columns=columns
        )
        questions = [read_questions(path, layout) for path in paths]
        names = [Path(os.fspath(path).removesuffix(".gz")).stem for path in paths]
        if (most := Counter(names).most_common(1)[0])[1] > 1:
            raise InputError(f"scores go by their files' names, and several are {most[0]!r}")
        if restrict_vocab is not None:
            check_integer("restrict_vocab", restrict_vocab)
        self._questions = dict(zip(names, questions, strict=True))
        self._rules = restrict_vocab, case_insensitive
        self._log_dir = None if log_dir is None else folder_name(log_dir)

    def on_train_begin(self, logs: dict | None = None) -> None:
        if not hasattr(type(self.model), "vectors"):
            raise InputError(
                f"Evaluator needs a Word2Vec or TwoTowers, got a {type(self.model).__name__}"
            )
        if self._log_dir is not None:
            try:
                self._writer = tf.summary.create_file_writer(self._log_dir)
            except tf.errors.OpError as error:
                raise InputError(f"cannot write to {self._log_dir!r}: {error.message}") from error

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        vectors, summary = self.model.vectors, Summary()
        scorer = Scorer(vectors.index_to_key, vectors.vectors, *self._rules)
        for name, questions in self._questions.items():
            score = scorer.score(questions)
            if logs is not None:
                logs[f"{name}_{score.metric}"] = score.value
            summary.value.add(tag=f"{score.metric}/{name}", simple_value=score.value)
            summary.value.add(tag=f"coverage/{name}", simple_value=score.coverage)
        if self._log_dir is not None:
            # `tf.summary.scalar` would need TensorBoard on the training machine.
            with self._writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step=epoch)
            self._writer.flush()

    def on_train_end(self, logs: dict | None = None) -> None:
        if self._log_dir is not None:
            self._writer.close()


class StepProfiler(keras.callbacks.Callback):
    """Traces some steps of `fit` for TensorBoard's profiler, with step times on its overview page.

        model.fit(dataset, callbacks=[StepProfiler("logs/run1")])

    Keras's own `TensorBoard(profile_batch=...)` does not mark its steps as the profiler expects,
    and yields "No step time measured".

    The profiler drops the wait for input from a trace that holds a GPU. So the run in `log_dir` has
    the host alone, and the whole trace goes to `log_dir/device`, unless the CPU kernel trained.

    Args:
        log_dir: The run's folder. Start TensorBoard on its parent to compare runs.
        steps: How many steps to trace.
        skip: How many steps to skip first, since they include compilation. `steps` and `skip`
            are counted across epochs.
    """

    # Shared, as the profiler is. A failed `fit` calls no `on_train_end`, so the next closes them.
    _session, _trace = ExitStack(), ExitStack()

    def __init__(self, log_dir: PathLike, *, steps: int = 50, skip: int = 10) -> None:
        super().__init__()
        self._log_dir = folder_name(log_dir)
        self._first = check_integer("skip", skip, minimum=0)
        self._stop = self._first + check_integer("steps", steps)
        self._step = 0

    def on_train_begin(self, logs: dict | None = None) -> None:
        """Checks that there are steps to trace, and stops a trace that a failed `fit` left open."""
        if getattr(self.model, "steps_per_execution", 1) != 1:
            raise InputError("the profiler sees no steps unless steps_per_execution is 1")
        params = self.params or {}
        if params.get("steps") and (total := params["steps"] * params["epochs"]) <= self._first:
            raise InputError(
                f"skip={self._first} leaves nothing to trace in a fit of {total} steps"
            )
        self.on_train_end()
        self._step = 0

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        """Starts the profiler at the first traced step, and marks the start of each."""
        if self._step == self._first:
            self._start()
        if self._first <= self._step < self._stop:
            # `_r=1` marks the event as the root of a step.
            trace = tf.profiler.experimental.Trace("train", step_num=self._step, _r=1)
            self._trace.enter_context(trace)

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        """Marks the end of a step, and stops the profiler after the last traced one."""
        self._trace.close()
        self._step += 1
        if self._step == self._stop:
            self._session.close()

    def on_train_end(self, logs: dict | None = None) -> None:
        """Stops the profiler, if training has ended before the last traced step."""
        self._trace.close()
        self._session.close()

    def _start(self) -> None:
        make_folders(self._log_dir)  # A folder that cannot be used fails now, not after tracing.
        _mark_as_training(tf.ones((2, 2)))
        self._session.callback(self._strip_gpu_planes, entries(join(self._log_dir, _SESSIONS)))
        try:
            self._session.enter_context(tf.profiler.experimental.Profile(self._log_dir))
        except tf.errors.AlreadyExistsError:
            self._session.close()
            raise InputError(
                "another profiler is running; call tf.profiler.experimental.stop()"
            ) from None

    def _strip_gpu_planes(self, earlier: list[str]) -> None:
        """Edits the new trace, because TensorFlow 2.20 ignores `device_tracer_level=0`."""
        name = f"{socket.gethostname()}.xplane.pb"
        for session in set(entries(join(self._log_dir, _SESSIONS))) - set(earlier):
            if not exists(path := join(self._log_dir, f"{_SESSIONS}/{session}/{name}")):
                continue  # Another machine's.
            with opened(path, "rb") as file:
                trace = XSpace.FromString(whole := file.read())
            gpus = [each for each in trace.planes if each.name.startswith("/device:GPU")]
            if not gpus:
                continue
            if not isinstance(self.model, Word2Vec) or parts_of(self.model)[0].tensorflow_step:
                make_folders(folder := join(self._log_dir, f"device/{_SESSIONS}/{session}"))
                with opened(join(folder, name), "wb") as file:
                    file.write(whole)
            for each in gpus:
                trace.planes.remove(each)
            with opened(path, "wb") as file:
                file.write(trace.SerializeToString())


@tf.function(jit_compile=True, autograph=False)
def _mark_as_training(matrix: tf.Tensor) -> tf.Tensor:
    """Compiles an XLA gradient, or the overview page assumes inference and hides the step time."""
    with tf.GradientTape() as tape:
        tape.watch(matrix)
        loss = tf.reduce_sum(tf.sin(matrix @ matrix))
    return tape.gradient(loss, matrix)
