"""Trains a stock model from two generators, and its layers as towers, on the same own matrices."""

import time
from typing import Annotated

import keras
import numpy as np

import w2v_input
from w2v_input._cli.profile import generator_dataset, stock_model

from ..common.options import Corpus, Pairs
from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..common.scoring import score
from ..inputs.stock_model import sample_matrices

NUM_NS, VECTOR_SIZE, SPEEDUP = 7, 128, 15
BASELINE = "two generators, stock model"


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    vocab_size: Annotated[int, "keep this many words, the most frequent"] = 4096,
    rows: Annotated[int, "of each matrix, so that both generators end together"] = 4096,
) -> Report:
    with scratch_folder() as folder:
        positive, negative, words = sample_matrices(corpus, folder, vocab_size, rows, rows)
    keras.utils.set_random_seed(0)
    stock = stock_model(len(words), VECTOR_SIZE)
    runs = {BASELINE: (stock, generator_dataset(positive.T, negative.T, NUM_NS), 1)}
    # Keras's own Adam needs thousands of steps at its default rate.
    for name, optimizer, height in [
        ('`"adam"`', "adam", 64),
        ("`Adam()`", keras.optimizers.Adam(), 12),
    ]:
        towers = (
            keras.layers.Embedding(len(words), VECTOR_SIZE, name=x) for x in ("words", "contexts")
        )
        (model := w2v_input.TwoTowers(len(words), *towers)).compile(optimizer)
        blocks = w2v_input.from_matrices(positive, negative, num_ns=NUM_NS, rows_per_step=height)
        runs[f"towers, {name}"] = model, blocks, height
    pair = (np.zeros(1, np.int32),) * 2
    w2v_input.PairLoss()(*np.zeros((2, 1, VECTOR_SIZE)), pair, pair[0])  # Compiles the kernel.

    table = Table("Model", "Rows a step", "Seconds", "Speed-up", "Similarity", "Analogy")
    seconds, scores = {}, {}
    for name, (model, dataset, height) in runs.items():
        start = time.perf_counter()
        model.fit(dataset, shuffle=False, verbose=0)
        seconds[name] = time.perf_counter() - start
        vectors = w2v_input.Vectors(words, model.get_layer("words").get_weights()[0])
        scores[name] = score(vectors.to_gensim(), pairs)
        times = f"{seconds[name]:.1f}", f"{seconds[BASELINE] / seconds[name]:.1f}"
        table.add(name, str(height), *times, *scores[name].cells())
    targets = {}
    for name in [*runs][1:]:
        targets[f"{name}: the stock model's scores"] = (
            scores[name].least_lead(scores[BASELINE]) >= 0
        )
        targets[f"{name}: {SPEEDUP} times sooner"] = seconds[BASELINE] >= SPEEDUP * seconds[name]
    return Report({"runs": table}, targets)
