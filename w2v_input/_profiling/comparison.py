"""Traces every input under every consumer, on the same rows."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._model.word2vec import Word2Vec
from .._pipeline.shards import from_shards
from .._shards.manifest import read_manifest
from .baseline import generator_dataset, stock_model
from .callback import StepProfiler
from .traces import StepTimes, read_step_times

INPUTS = ("generators", "memory", "shards")
CONSUMERS = ("alone", "stock", "word2vec")
_WARM_UP_STEPS = 5
_MAX_GENERATOR_CELLS = 1 << 26  # Of each matrix. The generators hold theirs in full, as int32.


@dataclass(frozen=True)
class Workload:
    shards: str
    num_ns: int
    vector_size: int
    rows_per_step: int
    steps: int


@dataclass(frozen=True)
class Result:
    input: str
    consumer: str
    rows_per_step: int
    step: StepTimes
    pairs_per_second: float


def run_name(source: str, consumer: str) -> str:
    return f"{source}-{consumer}"


def compare(workload: Workload, log_dir: str) -> Iterator[Result]:
    """The stock model takes a row a step, as its users train it. The others take blocks."""
    columns = read_manifest(workload.shards).positive.shape[1]
    for consumer, source in itertools.product(CONSUMERS, INPUTS):
        rows = None if consumer == "stock" else workload.rows_per_step
        run = os.path.join(log_dir, run_name(source, consumer))
        _trace(workload, _endless(workload, source, rows), consumer, run)
        step = read_step_times(run)
        yield Result(source, consumer, rows or 1, step, (rows or 1) * columns / step.mean_ms * 1e3)


def _endless(workload: Workload, source: str, rows: int | None) -> tf.data.Dataset:
    """Full steps only, so that each holds the same number of pairs."""
    if source == "generators":
        dataset = _generators(workload).repeat()
        return dataset if rows is None else dataset.batch(rows).map(_as_block)
    dataset = from_shards(
        workload.shards,
        num_ns=workload.num_ns,
        rows_per_step=rows,
        as_pairs=rows is None,
        cache=source == "memory",
    )
    if rows is not None and dataset.element_spec[1].shape[0] is None:
        dataset = dataset.take(len(dataset) - 1)
    return dataset.repeat()


def _generators(workload: Workload) -> tf.data.Dataset:
    by_label: list[list[NDArray]] = [[], []]
    dataset = from_shards(workload.shards)
    for (_, row), labels in dataset.as_numpy_iterator():
        rows = by_label[labels[0]]
        if len(rows) * len(row) < _MAX_GENERATOR_CELLS:
            rows.append(row)
    (targets, _), _ = next(dataset.as_numpy_iterator())
    negative, positive = (np.stack(rows).T for rows in by_label)
    return generator_dataset(positive, negative, workload.num_ns, targets)


def _as_block(pair: tuple[tf.Tensor, tf.Tensor], labels: tf.Tensor) -> tuple:
    words, contexts = pair
    return (words[:1, :, 0], contexts[:, :, 0]), labels[:, 0]


def _trace(workload: Workload, dataset: tf.data.Dataset, consumer: str, run: str) -> None:
    # The profiler leaves out the first and the last step that it sees.
    traced = workload.steps + 2
    profiler = StepProfiler(run, steps=traced, skip=_WARM_UP_STEPS)
    if consumer == "alone":
        elements = iter(dataset)
        for step in range(_WARM_UP_STEPS + traced):
            profiler.on_train_batch_begin(step)
            next(elements)
            profiler.on_train_batch_end(step)
        return
    if consumer == "stock":
        manifest = read_manifest(workload.shards)
        model = stock_model(manifest.vocab_size, workload.vector_size, manifest.context_size)
    else:
        model = Word2Vec.for_shards(workload.shards, workload.vector_size)
        model.compile()
    steps = _WARM_UP_STEPS + traced
    model.fit(dataset, steps_per_epoch=steps, callbacks=[profiler], shuffle=False, verbose=0)
