"""Chooses the step that suits the machine."""

from typing import NamedTuple

import tensorflow as tf

from .._kernel.step import KernelStep
from .._kernel.update import Update
from .._util.errors import InputError, check_choice
from .replicated_step import ReplicatedStep
from .tables import Tables
from .tensorflow_step import TensorFlowStep


class Chosen(NamedTuple):
    step: KernelStep | TensorFlowStep
    is_eager: bool  # If so, Keras must call it as it is.


def choose_step(
    name: str,
    tables: Tables,
    update: Update,
    *,
    strategy: tf.distribute.Strategy | None,
    threads: int,
    jit_compile: bool | str,
) -> Chosen:
    check_choice("step", name, ("auto", "numba", "tensorflow"))
    on_gpu, on_disk = bool(tf.config.get_visible_devices("GPU")), tables.folder is not None
    if name == "numba" or (name == "auto" and (on_disk or not on_gpu)):
        if jit_compile is True:
            raise InputError('jit_compile=True needs step="tensorflow": XLA cannot run the kernel')
        return Chosen(KernelStep(tables, update, threads), is_eager=True)
    if on_disk:
        raise InputError('tables on disk need step="numba": TensorFlow would load them')
    if strategy is None:
        return Chosen(TensorFlowStep(tables, update), is_eager=False)
    use_xla = on_gpu if jit_compile == "auto" else bool(jit_compile)
    return Chosen(ReplicatedStep(tables, update, strategy, use_xla), is_eager=True)
