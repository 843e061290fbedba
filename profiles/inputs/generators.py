"""Times the inputs, alone and under `fit`, against two Python generators."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import tensorflow as tf

import w2v_input
from w2v_input._cli.profile import generator_dataset, stock_model

from ..common.options import Rounds
from ..common.processes import scratch_folder
from ..common.rates import medians_in_turns
from ..common.report import Report, Table

NUM_NS, VECTOR_SIZE, BLOCK = 7, 128, 64
TARGET_SIZE = 4096

GENERATORS, DROP_IN = "generators", "the drop-in, a row an element"
SHARDS, MEMORY = f"shards, {BLOCK} rows an element", f"memory, {BLOCK} rows an element"
BARE = "bare `TFRecordDataset` on the shards"
STOCK_FIT, OUR_FIT = "`fit`: generators, stock model", "`fit`: shards, `Word2Vec`"

# Runs once, and returns the rows a second.
Timer = Callable[[], float]


def drain_timer(dataset: tf.data.Dataset, rows: int) -> Timer:
    """Times a whole epoch, its start included."""

    @tf.function
    def drain(elements: Iterable) -> tf.Tensor:
        count = 0
        for _ in elements:
            count += 1
        return count

    def rate() -> float:
        start = time.perf_counter()
        drain(dataset)
        return rows / (time.perf_counter() - start)

    return rate


def fit_timer(
    model: keras.Model, dataset: tf.data.Dataset, steps: int, rows_per_step: int
) -> Timer:
    def rate() -> float:
        stamps: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: stamps.append(time.perf_counter())
        )
        model.fit(dataset, steps_per_epoch=steps + 2, callbacks=[clock], shuffle=False, verbose=0)
        return steps * rows_per_step / (stamps[-1] - stamps[1])

    return rate


def timers(size: int, cells: int, folder: Path) -> dict[str, Timer]:
    """The matrices have about the same number of cells at every size."""
    positives = cells // size
    negatives, rng = positives // 4, np.random.default_rng(0)
    positive, negative = (
        rng.integers(size, size=(n, size), dtype=np.int32) for n in (positives, negatives)
    )
    rows = positives + NUM_NS * negatives
    conf = {
        "vocab_size": size,
        "num_pos_columns": positives,
        "num_neg_columns": negatives,
        "num_ns": NUM_NS,
    }
    w2v_input.write_shards(folder, positive, negative)
    files = [*folder.glob("positive*"), *[*folder.glob("negative*")] * NUM_NS]
    bare = tf.data.TFRecordDataset(list(map(str, files)))

    generators = generator_dataset(positive.T, negative.T, NUM_NS)
    drop_in = w2v_input.build_pos_neg_dataset(positive.T, negative.T, conf)
    shards = partial(w2v_input.from_shards, folder, num_ns=NUM_NS, rows_per_step=BLOCK)
    memory = w2v_input.from_matrices(positive, negative, num_ns=NUM_NS, rows_per_step=BLOCK)
    stock, ours = stock_model(size, VECTOR_SIZE), w2v_input.Word2Vec(size, VECTOR_SIZE)
    ours.compile()
    few_rows, few_steps = min(rows, 1000), min(max(4, 400_000 // size), rows // BLOCK - 2)
    return {
        GENERATORS: drain_timer(generators.take(few_rows), few_rows),
        DROP_IN: drain_timer(drop_in, rows),
        SHARDS: drain_timer(shards(), rows),
        BARE: drain_timer(bare, rows),
        MEMORY: drain_timer(memory, rows),
        STOCK_FIT: fit_timer(stock, generators, few_steps, 1),
        "`fit`: the drop-in, stock model": fit_timer(stock, drop_in, few_steps, 1),
        OUR_FIT: fit_timer(ours, shards(), few_steps, BLOCK),
    }


def run(
    sizes: Annotated[Sequence[int], "vocabulary sizes"] = (1000, TARGET_SIZE, 100_000),
    cells: Annotated[int, "of the positive matrix, at each size"] = 4096 * 16_384,
    rounds: Rounds = 15,
) -> Report:
    rates = {}
    for size in sizes:
        with scratch_folder() as folder:
            rates[size] = medians_in_turns(timers(size, cells, folder), rounds)

    table = Table("Path", *(f"V = {size:,}" for size in rates))
    for name in rates[sizes[0]]:
        base = STOCK_FIT if "fit" in name else GENERATORS
        table.add(name, *(f"{r[name]:,.1f} ({r[name] / r[base]:,.1f}x)" for r in rates.values()))
    if (rate := rates.get(TARGET_SIZE)) is None:
        return Report({"rates": table})
    targets = {
        "the drop-in, 15 times the generators": rate[DROP_IN] >= 15 * rate[GENERATORS],
        "shards, 50 times": rate[SHARDS] >= 50 * rate[GENERATORS],
        "shards, 85% of bare": rate[SHARDS] >= 0.85 * rate[BARE],
        "memory, 150 times": rate[MEMORY] >= 150 * rate[GENERATORS],
        "fit, 20 times": rate[OUR_FIT] >= 20 * rate[STOCK_FIT],
    }
    return Report({"rates": table}, targets)
