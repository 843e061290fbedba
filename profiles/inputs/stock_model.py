"""Scores `Word2Vec` against the stock Keras model, for one epoch on the same plain matrices."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

import w2v_input
from w2v_input._cli.profile import stock_model

from ..common.options import Corpus, Pairs
from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..common.scoring import score

NUM_NS, VECTOR_SIZE, BLOCK, MARGIN = 7, 128, 64, 0.02
NOISE_EXPONENTS = {"uniform": 0, "count^0.75": 0.75}


def sample_positives(corpus: Path, size: int, rows: int) -> tuple[NDArray, list[str], NDArray]:
    with scratch_folder() as folder:
        w2v_input.stage(corpus, folder, max_final_vocab=size, one_column_per_word=True, rows=rows)
        vocabulary = json.loads((folder / "vocabulary.json").read_text())
        elements = w2v_input.from_shards(folder).as_numpy_iterator()
        positive = np.stack([row for (_, row), labels in elements if labels[0]])
    return positive, vocabulary["words"], np.array(vocabulary["counts"])


def train_both(positive: NDArray, negative: NDArray) -> dict[str, NDArray]:
    size = positive.shape[1]
    stock, ours = stock_model(size, VECTOR_SIZE), w2v_input.Word2Vec(size, VECTOR_SIZE)
    stock.fit(w2v_input.from_matrices(positive, negative, num_ns=NUM_NS), shuffle=False, verbose=0)
    ours.compile()
    ours.fit(
        w2v_input.from_matrices(positive, negative, num_ns=NUM_NS, rows_per_step=BLOCK), verbose=0
    )
    return {"stock": stock.get_layer("words").get_weights()[0], "Word2Vec": ours.vectors.vectors}


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    vocab_size: Annotated[int, "keep this many words, the most frequent"] = 4096,
    rows: Annotated[int, "positive rows; the negative matrix has a quarter"] = 4096,
) -> Report:
    positive, words, counts = sample_positives(corpus, vocab_size, rows)
    table, targets = Table("Noise", "Model", "Similarity", "Analogy"), {}
    for noise, exponent in NOISE_EXPONENTS.items():
        weights, shape = counts**exponent, (len(positive) // 4, len(words))
        negative = np.random.default_rng(0).choice(len(words), shape, p=weights / weights.sum())
        scores = {}
        for model, vectors in train_both(positive, negative).items():
            scores[model] = score(w2v_input.Vectors(words, vectors).to_gensim(), pairs)
            table.add(noise, model, *scores[model].cells())
        lead = scores["Word2Vec"].least_lead(scores["stock"])
        targets[f"within {MARGIN} with {noise} noise"] = lead >= -MARGIN
    return Report({"scores": table}, targets)
