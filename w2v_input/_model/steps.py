"""What a training step is, and which one suits the machine."""

from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from .._kernel.step import Kernel, SingleWorker
from .._kernel.update import Update
from .._util.errors import InputError, check_choice
from .blocks import Block
from .tables import Tables
from .tensorflow_step import ReplicatedStep, TensorFlowStep


class Step(Protocol):
    """Both methods return the summed loss and the summed weight of the block's pairs."""

    runs_eagerly: bool  # If so, Keras must not trace it.

    def train(self, block: Block, rate: tf.Tensor, workers: SingleWorker) -> tuple[Any, Any]: ...

    def measure(self, block: Block) -> tuple[Any, Any]: ...


class KernelStep:
    runs_eagerly = True

    def __init__(self, tables: Tables, update: Update, threads: int) -> None:
        self._tables, self._kernel = tables, Kernel(update, tables.vector_size, threads)

    def train(self, block: Block, rate: tf.Tensor, workers: SingleWorker) -> tuple[Any, Any]:
        return self._kernel.train(self._tables.as_arrays(), _views(block), float(rate), workers)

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


def _views(block: Block) -> list[np.ndarray]:
    return [np.asarray(memoryview(part)) for part in block]
