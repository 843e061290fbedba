"""Checks the TensorFlow step on this machine's GPU, and times it against the CPU kernel.

It needs no data. Without a GPU it goes through the same motions on the CPU, and says so. For a GPU
that TensorFlow cannot reach, `--write` leaves XLA's programs for `run_programs`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import tensorflow as tf

from w2v_input import Word2Vec, from_shards, stage
from w2v_input._trainer.tensorflow_step import TensorFlowStep

from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..common.training import fit
from ..common.zipf_corpus import write_corpus
from .programs import write_programs

SPEEDUP, CHECKED_STEPS = 10, 3
TOLERANCE = 0.01  # Some GPUs multiply matrices with 10 bits of precision.


def first_moves(staged: str, device: str) -> np.ndarray:
    """Returns how the first steps change both tables."""
    with tf.device(device):
        model = Word2Vec.for_shards(staged)
        model.compile(step="tensorflow", jit_compile=True)
    before, data = np.array(model.get_weights()[:2]), from_shards(staged, rows_per_step=6)
    with tf.device(device):
        model.fit(data, steps_per_epoch=CHECKED_STEPS, verbose=0)
    return model.get_weights()[:2] - before


def run(
    corpus: Annotated[str, "a text file to use in place of the made-up one"] = "",
    tokens: Annotated[int, "of the made-up corpus"] = 16_000_000,
    words: Annotated[int, "of the made-up corpus"] = 70_000,
    write: Annotated[str, "only write the programs, into this folder"] = "",
    vector_sizes: Annotated[Sequence[int], "of those programs"] = (100, 300),
) -> Report:
    gpus = tf.config.get_visible_devices("GPU")
    device = "GPU:0" if gpus else "CPU:0"
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    with scratch_folder() as folder:
        text = corpus or write_corpus(folder / "corpus.txt", tokens, words)
        staged = stage(text, folder / "staged", min_count=5 if corpus else 1)
        if write:
            write_programs(staged, Path(write), vector_sizes)
            files = Table("Program", "MB")
            for file in sorted(Path(write).glob("*.npz")):
                files.add(str(file), f"{file.stat().st_size / 1e6:.1f}")
            return Report({"files": files})
        expected, found, again = (first_moves(staged, each) for each in ("CPU:0", device, device))
        fit(staged, step="numba", steps_per_epoch=1)  # Or the kernel's time includes compiling it.
        kernel, kernel_seconds = fit(staged, step="numba")
        model, seconds = fit(staged, step="tensorflow", jit_compile=True)
        with patch.object(TensorFlowStep, "_train_on", lambda *_: tf.constant([0.5, 1])):
            _, host_seconds = fit(staged, step="tensorflow")

    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    repeats = np.array_equal(found, again)
    loss, kernel_loss = (each.history.history["loss"][-1] for each in (model, kernel))
    peak = f"{tf.config.experimental.get_memory_info(device)['peak'] / 1e6:,.0f}" if gpus else "-"
    table = Table("What", "Measured")
    table.add("The device", details.get("device_name", device))
    table.add(f"Relative difference from the CPU after {CHECKED_STEPS} steps", f"{error:.1e}")
    table.add("Those steps repeat byte for byte", "yes" if repeats else "no")
    table.add("The epoch's loss, and the kernel's", f"{loss:.4f} and {kernel_loss:.4f}")
    table.add("Seconds in `fit`, and the kernel's", f"{seconds:.1f} and {kernel_seconds:.1f}")
    table.add("Seconds in `fit` with an empty step", f"{host_seconds:.1f}")
    table.add("Peak memory on the GPU, MB", peak)
    targets = {
        "TensorFlow sees a GPU": bool(gpus),
        f"its first steps are the CPU's, within {TOLERANCE:.0%}": bool(error <= TOLERANCE),
        f"its loss is the kernel's, within {TOLERANCE:.0%}": abs(loss / kernel_loss - 1)
        <= TOLERANCE,
        f"{SPEEDUP} times as fast as the kernel": kernel_seconds >= SPEEDUP * seconds,
    }
    return Report({"checks": table}, targets)
