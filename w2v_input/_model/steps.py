"""What a training step is, and which one suits the machine."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import tensorflow as tf

from .._io.defaults import STEPS
from .._io.errors import InputError, check_choice
from .._kernel.layout import SharedBlock
from .._kernel.pairs import Kernel, Threads
from .._kernel.shared_step import SharedKernel
from .._kernel.step import SingleWorker, Totals, Update
from .blocks import AnyBlock, Block, as_arrays
from .tables import Tables


class Step(Protocol):
    """Both methods check the block, and return the summed loss and the summed weight of its pairs.

    Keras calls them eagerly, since XLA would drop a check that was made in the graph.
    """

    steps_between_reads: int  # Of the loss, in a `fit`.

    def train(self, block: AnyBlock, rate: float, workers: SingleWorker) -> Any: ...

    def measure(self, block: Block) -> Any: ...


class KernelStep:
    steps_between_reads = 1

    def __init__(self, tables: Tables, update: Update, threads: int) -> None:
        self._tables, size, pool = tables, tables.vector_size, Threads(threads)
        self._kernel = Kernel(update, size, pool)
        self._shared = SharedKernel(update, size, pool)
        self._threads = threads

    def __str__(self) -> str:
        return f"the CPU kernel on {self._threads} thread{'s' * (self._threads > 1)}"

    def train(self, block: AnyBlock, rate: float, workers: SingleWorker) -> Totals:
        weights, arrays = self._tables.working_arrays(), as_arrays(block)
        if isinstance(block, SharedBlock):
            snapshot = self._tables.snapshot
            return self._shared.train(weights, snapshot, SharedBlock(*arrays), rate, workers)
        return self._kernel.train(weights, arrays, rate, workers)

    def measure(self, block: Block) -> Totals:
        return self._kernel.measure(self._tables.as_arrays(), as_arrays(block))


def uses_kernel(
    name: str, tables: Tables, jit_compile: bool | str, strategy: tf.distribute.Strategy | None
) -> bool:
    """Whether `compile(step=name)` means the kernel. Refuses what cannot go with that step.

    The TensorFlow step has not been timed on a GPU, so "auto" takes it only where the user has
    asked for several GPUs, or for XLA on one.
    """
    check_choice("step", name, STEPS)
    on_disk = tables.folder is not None
    asks_for_gpu = _spans_gpus(strategy) or (jit_compile is True and has_gpu())
    if name == "numba" or (name == "auto" and (on_disk or not asks_for_gpu)):
        if jit_compile is True:
            raise InputError('jit_compile=True needs step="tensorflow": XLA cannot run the kernel')
        return True
    if on_disk:
        raise InputError('tables on disk need step="numba": TensorFlow would load them')
    return False


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _spans_gpus(strategy: tf.distribute.Strategy | None) -> bool:
    if strategy is None or strategy.num_replicas_in_sync < 2:
        return False
    return tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type == "GPU"


@contextmanager
def advising_on_device_memory() -> Iterator[None]:
    """Replaces TensorFlow's pages on a failed allocation by one line."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        if not re.search(r"\bOOM\b|out of memory|failed to allocate", error.message, re.IGNORECASE):
            raise  # A full disk has the same class.
        raise MemoryError(
            "the device is full; lower --vector-size (vector_size), or train on the CPU, with "
            "--step numba (step) and CUDA_VISIBLE_DEVICES=-1"
        ) from error
