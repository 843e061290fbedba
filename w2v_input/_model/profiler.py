"""A profiler callback whose steps TensorBoard can see."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from .._io.errors import InputError, check_integer
from .._io.files import PathLike
from .._io.paths import entries, exists, folder_name, join, make_folders, opened
from .steps import KernelStep
from .word2vec import Word2Vec

_SESSIONS = "plugins/profile"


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
        if isinstance(self.model, Word2Vec):  # Its `fit` drops this function when it ends.
            self.model.train_function = partial(_as_compute, self.model.train_function)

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
        self._session.callback(self._set_gpus_apart, entries(join(self._log_dir, _SESSIONS)))
        try:
            self._session.enter_context(tf.profiler.experimental.Profile(self._log_dir))
        except tf.errors.AlreadyExistsError:
            self._session.close()
            raise InputError(
                "another profiler is running; call tf.profiler.experimental.stop()"
            ) from None

    def _set_gpus_apart(self, earlier: list[str]) -> None:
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
            if not isinstance(getattr(self.model, "_step", None), KernelStep):
                make_folders(folder := join(self._log_dir, f"device/{_SESSIONS}/{session}"))
                with opened(join(folder, name), "wb") as file:
                    file.write(whole)
            for each in gpus:
                trace.planes.remove(each)
            with opened(path, "wb") as file:
                file.write(trace.SerializeToString())


def _as_compute(train: Callable[[Iterator], Any], elements: Iterator) -> Any:
    """Runs a step inside an event, or the profiler would suspect its kernel of waiting for input.

    Any event counts as host compute, except where the wait for input overlaps it, and unless its
    name begins with "train" or "test". The kernel alone would leave too much Python uncounted.
    """
    with tf.profiler.experimental.Trace("Word2Vec step"):
        return train(elements)


@tf.function(jit_compile=True, autograph=False)
def _mark_as_training(matrix: tf.Tensor) -> tf.Tensor:
    """Compiles an XLA gradient, or the overview page assumes inference and hides the step time."""
    with tf.GradientTape() as tape:
        tape.watch(matrix)
        loss = tf.reduce_sum(tf.sin(matrix @ matrix))
    return tape.gradient(loss, matrix)
