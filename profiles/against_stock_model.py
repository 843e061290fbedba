"""Scores `Word2Vec` against the stock Keras model, each for one epoch on the same plain matrices.

Prints Markdown, and exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from numpy.typing import NDArray
from scoring import score
from tables import print_header, print_row, verdict

import w2v_input
from w2v_input._profiling.baseline import stock_model

NUM_NS, VECTOR_SIZE, BLOCK, MARGIN = 7, 128, 64, 0.02
NOISE_EXPONENTS = {"uniform": 0, "count^0.75": 0.75}


def sample_positives(corpus: Path, size: int, rows: int) -> tuple[NDArray, list[str], NDArray]:
    with tempfile.TemporaryDirectory() as folder:
        w2v_input.stage(corpus, folder, max_final_vocab=size, one_column_per_word=True, rows=rows)
        vocabulary = json.loads(Path(folder, "vocabulary.json").read_text())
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path)
    add("--pairs", type=Path, nargs="*", default=[], help="more word-pair sets for the mean")
    add("--vocab-size", type=int, default=4096)
    add("--rows", type=int, default=4096, help="positive ones; the negative matrix has a quarter")
    arguments = parser.parse_args()
    positive, words, counts = sample_positives(
        arguments.corpus, arguments.vocab_size, arguments.rows
    )

    print_header("Noise", "Model", "Similarity", "Analogy")
    targets = {}
    for noise, exponent in NOISE_EXPONENTS.items():
        weights, shape = counts**exponent, (len(positive) // 4, len(words))
        negative = np.random.default_rng(0).choice(len(words), shape, p=weights / weights.sum())
        scores = []
        for model, table in train_both(positive, negative).items():
            vectors = KeyedVectors(VECTOR_SIZE)
            vectors.add_vectors(words, table)
            result = score(vectors, arguments.pairs, [])
            scores.append(np.array([result.similarity, result.analogy]))
            print_row(noise, model, *(f"{value:.3f}" for value in scores[-1]))
        targets[f"within {MARGIN} with {noise} noise"] = all(scores[1] >= scores[0] - MARGIN)
    print()
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
