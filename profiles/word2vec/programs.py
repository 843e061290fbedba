"""Writes the steps' XLA programs, with inputs and expected outputs, for `run_programs.py`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from w2v_input import from_shards, read_vocabulary
from w2v_input._io.defaults import TEXT_LEARNING_RATE, TEXT_NEGATIVE_WEIGHT
from w2v_input._towers.loss import ForOps, panel_gradients
from w2v_input._trainer.batches import MatrixReader, as_block
from w2v_input._trainer.tensorflow_step import SLICE_SIZE, StackedBlock, descend_stacks, slices_for

_DISTINCT_ROWS, _ROWS_CHECKED = 1009, 500  # They keep a file small enough to carry.


def write_programs(staged: str, folder: Path, vector_sizes: Sequence[int]) -> None:
    """Writes the step of `Word2Vec` and the towers' loss, for a real block of this corpus."""
    size, dataset = len(read_vocabulary(staged)), from_shards(staged, rows_per_step=6)
    pairs = MatrixReader(shares_negatives=True).read(as_block(next(iter(dataset)), (size, size)))
    given = ForOps(*map(tf.constant, ForOps.of(pairs, TEXT_NEGATIVE_WEIGHT)))
    ratio = tf.constant(np.random.default_rng(0).uniform(0.5, 2, size), tf.float32)
    rates, weight = tf.fill([size], TEXT_LEARNING_RATE), TEXT_NEGATIVE_WEIGHT
    folder.mkdir(exist_ok=True)
    for width in vector_sizes:
        tables = [_random_table(size, width, seed) for seed in (0, 1)]
        slices = slices_for(pairs.shared.panels, SLICE_SIZE["GPU"] // width)
        cells = given.cells, given.negatives, weight * given.rows_per_negative, given.reverse
        block = StackedBlock(tf.nest.map_structure(tf.constant, slices), *cells)
        arguments = block, *tables, rates, ratio
        _write(folder / f"Word2Vec-{width}.npz", _step, arguments, cells, len(dataset), tables)
        _write(folder / f"towers-{width}.npz", _loss, (*tables, ratio, given), given, len(dataset))


def _step(block: StackedBlock, words: Any, contexts: Any, rates: Any, ratio: Any) -> tuple:
    """Both halves, as `TensorFlowStep` takes them on its variables."""
    words, totals = descend_stacks(block, words, contexts, rates, tf.ones_like(ratio))
    swapped = block._replace(positives=block.reverse)
    return words, descend_stacks(swapped, contexts, words, rates, ratio)[0], totals


def _loss(words: Any, contexts: Any, ratio: Any, given: ForOps) -> tuple:
    return panel_gradients.python_function(words, contexts, ratio, given, TEXT_NEGATIVE_WEIGHT)


def _random_table(rows: int, vector_size: int, seed: int) -> tf.Tensor:
    """Returns vectors of about a trained one's length."""
    first = np.random.default_rng(seed).normal(
        0, 3 / vector_size**0.5, (_DISTINCT_ROWS, vector_size)
    )
    return tf.constant(np.resize(first, (rows, vector_size)), tf.float32)


def _write(
    path: Path,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    fresh: Sequence[tf.Tensor],
    calls: int,
    moved: Sequence[tf.Tensor] = (),
) -> None:
    """Writes a function of tensors, with what TensorFlow's own ops give for it on the CPU.

    An epoch is `calls` calls, for each of which the `fresh` inputs come from the host. The first
    outputs are the tables in `moved`, and are judged by how they differ from those.
    """
    inputs = tf.nest.flatten(arguments)
    with tf.device("CPU"):
        outputs = tf.nest.flatten(tf.function(function, autograph=False)(*arguments))
    compiled = tf.function(function, autograph=False, jit_compile=True)
    stored = {"program": compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo")}
    for i, each in enumerate(inputs):
        is_table = each.dtype.is_floating and each.ndim == 2
        stored[f"input {i}"] = each[:_DISTINCT_ROWS] if is_table else each
    outputs = [np.atleast_1d(each) for each in outputs]
    strides = [-(-len(each) // _ROWS_CHECKED) for each in outputs]
    for i, (each, stride) in enumerate(zip(outputs, strides, strict=True)):
        stored[f"output {i}"] = each[::stride]
        stored[f"before {i}"] = moved[i][::stride] if i < len(moved) else 0
    about = {
        "shapes": [each.shape.as_list() for each in inputs],
        "fresh": [i for i, each in enumerate(inputs) if any(each is other for other in fresh)],
        "calls": calls,
        "strides": strides,
    }
    np.savez_compressed(path, about=json.dumps(about), **stored)
