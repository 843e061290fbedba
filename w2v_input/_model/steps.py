"""What a training step is, and which one suits the machine."""

from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from .._kernel.shared_step import SharedKernel
from .._kernel.step import Kernel, SingleWorker, Threads
from .._kernel.update import Update
from .._matrices.panels import SharedBlock
from .._util.errors import InputError, check_choice
from .blocks import AnyBlock, Block
from .tables import Tables
from .tensorflow_step import ReplicatedStep, TensorFlowStep


class Step(Protocol):
    """Both methods return the summed loss and the summed weight of the block's pairs."""

    runs_eagerly: bool  # If so, Keras must not trace it.

    def train(self, block: AnyBlock, rate: tf.Tensor, workers: SingleWorker) -> tuple[Any, Any]: ...

    def measure(self, block: Block) -> tuple[Any, Any]: ...


class KernelStep:
    runs_eagerly = True

    def __init__(self, tables: Tables, update: Update, threads: int) -> None:
        self._tables, size, pool = tables, tables.vector_size, Threads(threads)
        self._kernel = Kernel(update, size, pool)
        self._shared = SharedKernel(update.negative_weight, size, pool)

    def train(self, block: AnyBlock, rate: tf.Tensor, workers: SingleWorker) -> tuple[Any, Any]:
        weights, arrays = self._tables.as_arrays(), _views(block)
        if isinstance(block, SharedBlock):
            snapshot = self._tables.snapshot
            return self._shared.train(weights, snapshot, SharedBlock(*arrays), float(rate), workers)
        return self._kernel.train(weights, arrays, float(rate), workers)

    def measure(self, block: Block) -> tuple[Any, Any]:
        return self._kernel.measure(self._tables.as_arrays(), _views(block))


def choose_step(
    name: str,
    tables: Tables,
    update: Update,
    strategy: tf.distribute.Strategy | None,
    threads: int,
    jit_compile: bool | str,
) -> Step:
    check_choice("step", name, ("auto", "numba", "tensorflow"))
    on_gpu, on_disk = bool(tf.config.get_visible_devices("GPU")), tables.folder is not None
    if name == "numba" or (name == "auto" and (on_disk or not on_gpu)):
        if jit_compile is True:
            raise InputError('jit_compile=True needs step="tensorflow": XLA cannot run the kernel')
        return KernelStep(tables, update, threads)
    if on_disk:
        raise InputError('tables on disk need step="numba": TensorFlow would load them')
    if strategy is None:
        return TensorFlowStep(tables, update)
    use_xla = on_gpu if jit_compile == "auto" else bool(jit_compile)
    return ReplicatedStep(tables, update, strategy, use_xla)


def _views(block: AnyBlock) -> list[np.ndarray]:
    return [np.asarray(memoryview(part)) for part in block]
