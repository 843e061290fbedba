"""`w2v-input profile`: traces each input pipeline under each consumer, and compares them.

The baselines are the usual generator pipeline and the usual Keras model for word2vec.
"""

import itertools
import json
import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._data.from_shards import from_shards
from .._io.arrays import narrowest_dtype
from .._io.defaults import DEFAULT_SEED, TEXT_ROWS_PER_STEP, derive_seed
from .._io.errors import InputError, importing_extra
from .._io.folders import CHART, PROFILE, TRACE, writing_into
from .._io.options import flags
from .._io.paths import folder_name, local_folder, never_synced
from .._io.progress import logger
from .._model.callbacks import StepProfiler
from .._model.word2vec import Word2Vec
from .._staging.manifest import read_manifest
from .._staging.own_matrices import write_shards
from .arguments import ProfileOptions
from .output import report

with importing_extra("profile", "profile"):
    from matplotlib.figure import Figure
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

_INPUTS = ("generators", "memory", "shards")
_CONSUMERS = {"alone": "The input alone", "stock": "Stock Keras model", "word2vec": "Word2Vec"}
_SIZES = ("vocab_size", "positive_rows", "negative_rows")  # Of the random matrices.
_WARM_UP_STEPS = 5
_MAX_GENERATOR_CELLS = 1 << 26  # Of each matrix. The generators hold theirs in full, as int32.
_ROW = "{:<11} {:<9} {:>9} {:>9} {:>9} {:>9} {:>11} {:>13}"
_HEAD = ("input", "consumer", "rows/step", "mean ms", "min ms", "max ms", "input-bound", "pairs/s")
_WAITING, _WORKING = "#d95f02", "#1f78b4"


@dataclass(frozen=True)
class StepTimes:
    mean_ms: float
    min_ms: float
    max_ms: float
    input_share: float  # The fraction of the step time that is spent waiting for input.


@dataclass(frozen=True)
class Result:
    input: str
    consumer: str
    rows_per_step: int
    step: StepTimes
    pairs_per_second: float


def run_profile(output: str, overwrite: bool = False, **given: Any) -> None:
    """Prints the comparison, and writes its traces, numbers and chart."""
    logger.setLevel(logging.WARNING)  # Each `fit` would put a line into the table.
    folder = local_folder(output, "profile")
    options = ProfileOptions(**given)
    if "shards" in given and (sizes := [name for name in given if name in _SIZES]):
        raise InputError(f"--shards has its own sizes, so {flags(sizes)} cannot apply")

    with writing_into(folder, is_ours=_is_result, marker=PROFILE, overwrite=overwrite) as work:
        if "shards" in given:
            options.shards = folder_name(options.shards)
            options.num_ns = given.get("num_ns", 1)
        else:
            options.shards = _random_shards(options, work)
        manifest = read_manifest(options.shards)
        if manifest.is_from_corpus:
            options.rows_per_step = given.get("rows_per_step", TEXT_ROWS_PER_STEP)
        rows, columns = manifest.positive.shape
        all_rows = rows + options.num_ns * manifest.negative.shape[0]
        options.rows_per_step = min(options.rows_per_step, all_rows)
        results = list(_compare(options, columns, work))

        settings = options.values_of(ProfileOptions) | {
            "shards": given.get("shards"),
            "vocab_size": manifest.vocab_size,
            "columns": columns,
            "positive_rows": rows,
            "negative_rows": manifest.negative.shape[0],
        }
        content = {"settings": settings, "runs": [asdict(result) for result in results]}
        Path(work, PROFILE).write_text(json.dumps(content, indent=1) + "\n")
        title = f"{manifest.vocab_size:,} words, {columns:,} pairs a row"
        title += f", {options.vector_size} dimensions"
        _draw(results, title, os.path.join(work, CHART))
    report(f"\nwrote {PROFILE}, {CHART} and the traces: tensorboard --logdir {shlex.quote(folder)}")


def _is_result(path: str) -> bool:
    name = os.path.basename(path)
    return name in (PROFILE, CHART) or bool(TRACE.fullmatch(name))


def _compare(options: ProfileOptions, columns: int, log_dir: str) -> Iterator[Result]:
    """Prints and yields each run's timing. The stock model takes one row a step, as is usual."""
    report(_ROW.format(*_HEAD))
    for consumer, name in itertools.product(_CONSUMERS, _INPUTS):
        rows = None if consumer == "stock" else options.rows_per_step
        trace_dir = os.path.join(log_dir, f"{name}-{consumer}")
        _trace(options, _repeating_dataset(options, name, rows), consumer, trace_dir)
        step, rows = read_step_times(trace_dir), rows or 1
        speed = rows * columns / step.mean_ms * 1e3
        times = (f"{ms:.2f}" for ms in (step.mean_ms, step.min_ms, step.max_ms))
        share = f"{step.input_share:.1%}"
        report(_ROW.format(name, consumer, rows, *times, share, f"{speed:,.0f}"))
        yield Result(name, consumer, rows, step, speed)


def _repeating_dataset(
    options: ProfileOptions, input_name: str, rows: int | None
) -> tf.data.Dataset:
    """Returns an input as a repeating dataset of full steps, each with the same number of pairs."""
    if input_name == "generators":
        dataset = _generators(options).repeat()
        return dataset if rows is None else dataset.batch(rows).map(_as_block)
    dataset = from_shards(
        options.shards,
        num_ns=options.num_ns,
        rows_per_step=rows,
        as_pairs=rows is None,
        cache=input_name == "memory",
    )
    if rows is not None and dataset.element_spec[1].shape[0] is None:
        dataset = dataset.take(len(dataset) - 1)
    return dataset.repeat()


def _generators(options: ProfileOptions) -> tf.data.Dataset:
    """Returns the generator pipeline over the rows of the staged matrices."""
    by_label: list[list[NDArray]] = [[], []]
    dataset = from_shards(options.shards)
    for (_, row), labels in dataset.as_numpy_iterator():
        rows = by_label[labels[0]]
        if len(rows) * len(row) < _MAX_GENERATOR_CELLS:
            rows.append(row)
    (targets, _), _ = next(dataset.as_numpy_iterator())
    negative, positive = (np.stack(rows).T for rows in by_label)
    return generator_dataset(positive, negative, options.num_ns, targets)


def _as_block(pair: tuple[tf.Tensor, tf.Tensor], labels: tf.Tensor) -> tuple:
    words, contexts = pair
    return (words[:1, :, 0], contexts[:, :, 0]), labels[:, 0]


def generator_dataset(
    positive: NDArray, negative: NDArray, num_ns: int, targets: NDArray | None = None
) -> tf.data.Dataset:
    """Returns a dataset from two Python generators over V x S matrices, mixed at 1 : `num_ns`."""
    size = len(positive)
    words = tf.expand_dims(tf.cast(np.arange(size) if targets is None else targets, tf.int32), 1)
    spec = tf.TensorSpec((size, 1), tf.int32)

    def slices_of(matrix: NDArray, label: int) -> tf.data.Dataset:
        # `embedding_lookup` takes rows. Transposing once, here, is the baseline at its best.
        rows = tf.constant(np.ascontiguousarray(matrix.T, np.int32))
        labels = tf.fill((size, 1), label)

        def generate() -> Iterator[tuple]:
            for index in range(len(rows)):
                yield (words, tf.expand_dims(tf.nn.embedding_lookup(rows, index), 1)), labels

        return tf.data.Dataset.from_generator(generate, output_signature=((spec, spec), spec))

    return tf.data.Dataset.sample_from_datasets(
        [slices_of(positive, 1), slices_of(negative, 0).repeat(num_ns)],
        weights=[1 / (1 + num_ns), num_ns / (1 + num_ns)],
    ).prefetch(tf.data.AUTOTUNE)


def stock_model(vocab_size: int, vector_size: int, context_size: int | None = None) -> keras.Model:
    """Returns the usual skip-gram model: two `Embedding`s and a `Dot`, compiled with Adam."""
    words, contexts = (keras.Input((1,), dtype="int32") for _ in range(2))
    embedded = [
        keras.layers.Embedding(vocab_size, vector_size, name="words")(words),
        keras.layers.Embedding(context_size or vocab_size, vector_size, name="contexts")(contexts),
    ]
    logits = keras.layers.Flatten()(keras.layers.Dot(axes=2)(embedded))
    model = keras.Model((words, contexts), logits)
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def _trace(
    options: ProfileOptions, dataset: tf.data.Dataset, consumer: str, trace_dir: str
) -> None:
    # The profiler leaves out the first and the last step that it sees.
    traced = options.steps + 2
    profiler = StepProfiler(trace_dir, steps=traced, skip=_WARM_UP_STEPS)
    if consumer == "alone":
        elements = iter(dataset)
        for step in range(_WARM_UP_STEPS + traced):
            profiler.on_train_batch_begin(step)
            next(elements)
            profiler.on_train_batch_end(step)
        return
    if consumer == "stock":
        manifest = read_manifest(options.shards)
        model = stock_model(manifest.vocab_size, options.vector_size, manifest.context_size)
    else:
        model = Word2Vec.for_shards(options.shards, options.vector_size)
        model.compile()
    steps = _WARM_UP_STEPS + traced
    model.fit(dataset, steps_per_epoch=steps, callbacks=[profiler], shuffle=False, verbose=0)


def read_step_times(trace_dir: str) -> StepTimes:
    """Reads step times out of a trace, with the code behind TensorBoard's own pages."""
    traces = [str(path) for path in Path(trace_dir).glob("plugins/**/*.xplane.pb")]
    page, _ = xspace_to_tool_data(traces, "input_pipeline_analyzer", {"use_saved_result": False})
    for section in json.loads(page or "[]"):
        columns = [column["id"] for column in section.get("cols", [])]
        if "stepTimeMs" in columns and section.get("rows"):
            # The page's own summary is rounded to 0.1 ms, so it is recomputed from the steps.
            step, waiting = (
                [row["c"][columns.index(name)]["v"] for row in section["rows"]]
                for name in ("stepTimeMs", "infeedTimeMs")
            )
            return StepTimes(fmean(step), min(step), max(step), sum(waiting) / sum(step))
    raise InputError(f"the trace in {trace_dir!r} holds no step times")


def _random_shards(options: ProfileOptions, work: str) -> str:
    size = options.vocab_size
    rng = np.random.default_rng(derive_seed(DEFAULT_SEED, "profile"))
    positive, negative = (
        rng.integers(size, size=(rows, size), dtype=narrowest_dtype(size))
        for rows in (options.positive_rows, options.negative_rows)
    )
    # Hidden, so that it goes with the work folder.
    with never_synced(folder := os.path.join(work, ".shards")):
        return write_shards(folder, positive, negative)


def _draw(results: Sequence[Result], title: str, path: str) -> None:
    """Draws a panel for each consumer, with a bar for each input."""
    figure = Figure(figsize=(9, 6), dpi=100, layout="constrained")
    figure.suptitle(title)
    for axes, consumer in zip(figure.subplots(len(_CONSUMERS)), _CONSUMERS, strict=True):
        shown = [result for result in results if result.consumer == consumer]
        names = [each.input for each in shown]
        waiting = [each.step.mean_ms * each.step.input_share for each in shown]
        rest = [each.step.mean_ms * (1 - each.step.input_share) for each in shown]
        axes.barh(names, waiting, color=_WAITING, label="waiting for input")
        bars = axes.barh(names, rest, left=waiting, color=_WORKING, label="everything else")
        speeds = [f"{each.pairs_per_second / 1e6:,.2f}M pairs/s" for each in shown]
        axes.bar_label(bars, speeds, padding=4)
        rows = shown[0].rows_per_step
        unit = "rows" if rows > 1 else "row"
        axes.set_title(f"{_CONSUMERS[consumer]}, {rows} {unit} a step", loc="left")
        axes.set_xlim(0, 1.25 * max(each.step.mean_ms for each in shown))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("milliseconds a step")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path)
