"""Times and scores the stock Keras model on batches of pairs, beside `Word2Vec` on blocks."""

import time
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import w2v_input
from w2v_input._cli.profile import read_step_times, stock_model

from ..common.options import Corpus, Pairs
from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..common.scoring import score

BATCH_SIZE, VECTOR_SIZE, MAX_INPUT_BOUND, MARGIN = 8192, 100, 0.05, 0.02
WARM_UP_STEPS = 20


def sample_matrices(
    corpus: Path, folder: Path, size: int, rows: int, negative_rows: int
) -> tuple[NDArray, NDArray, list[str]]:
    """Returns positives with one column for each word, negatives by count^0.75, and the words."""
    plain = w2v_input.stage(
        corpus, folder / "plain", max_final_vocab=size, one_column_per_word=True, rows=rows
    )
    vocabulary, elements = w2v_input.read_vocabulary(plain), w2v_input.from_shards(plain)
    positive = np.stack([row for (_, row), labels in elements.as_numpy_iterator() if labels[0]])
    weights, shape = vocabulary.counts**0.75, (negative_rows, len(vocabulary))
    negative = np.random.default_rng(0).choice(len(weights), shape, p=weights / weights.sum())
    return positive, negative, vocabulary.words


def input_share(model: keras.Model, dataset: tf.data.Dataset, steps: int) -> float:
    with scratch_folder() as folder:
        profiler = w2v_input.StepProfiler(folder, steps=steps, skip=WARM_UP_STEPS)
        options = {"steps_per_epoch": WARM_UP_STEPS + steps, "shuffle": False, "verbose": 0}
        model.fit(dataset.repeat(), callbacks=[profiler], **options)
        return read_step_times(str(folder)).input_share


def seconds_to_fit(model: keras.Model, dataset: tf.data.Dataset, epochs: int) -> str:
    start = time.perf_counter()
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=0)
    return f"{time.perf_counter() - start:.1f}"


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    vocab_size: Annotated[int, "the words of the own matrices, the most frequent"] = 4096,
    rows: Annotated[int, "their positive rows; the negative matrix has a quarter"] = 4096,
    epochs: Annotated[int, "of each fit"] = 1,
    steps: Annotated[int, "traced by the profiler"] = 300,
) -> Report:
    table = Table("Data", "Model", "Steps", "Seconds", "Input-bound", "Similarity", "Analogy")
    targets = {}
    with scratch_folder() as folder:
        *matrices, words = sample_matrices(corpus, folder, vocab_size, rows, rows // 4)
        # Each with its `num_ns` and the rows in a step of `Word2Vec`.
        data = {
            "staged text": (w2v_input.stage(corpus, folder / "text"), 1, 6),
            "own matrices": (w2v_input.write_shards(folder / "own", *matrices, words=words), 7, 64),
        }
        for name, (staged, num_ns, height) in data.items():
            words = w2v_input.read_vocabulary(staged).words
            batches = w2v_input.from_shards(staged, num_ns=num_ns, batch_size=BATCH_SIZE)
            keras.utils.set_random_seed(0)
            stock = stock_model(len(words), VECTOR_SIZE)
            seconds = seconds_to_fit(stock, batches, epochs)
            vectors = w2v_input.Vectors(words, stock.get_layer("words").get_weights()[0])
            theirs, share = score(vectors.to_gensim(), pairs), input_share(stock, batches, steps)
            cells = f"{epochs * len(batches):,}", seconds, f"{share:.1%}", *theirs.cells()
            table.add(name, "stock", *cells)
            targets[f"{name}: under {MAX_INPUT_BOUND:.0%} input-bound"] = share < MAX_INPUT_BOUND

            blocks = w2v_input.from_shards(staged, num_ns=num_ns, rows_per_step=height)
            model = w2v_input.Word2Vec.for_shards(staged, VECTOR_SIZE)
            model.compile()
            seconds = seconds_to_fit(model, blocks, epochs)
            ours = score(model.vectors.to_gensim(), pairs)
            table.add(name, "Word2Vec", f"{epochs * len(blocks):,}", seconds, "", *ours.cells())
            targets[f"{name}: `Word2Vec` within {MARGIN}"] = ours.least_lead(theirs) >= -MARGIN
    return Report({"scores": table}, targets)
