"""Trains on half of some baskets, and asks whether near items are bought together in the rest."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from gensim.models import Word2Vec as Gensim
from scipy.stats import spearmanr
from tables import print_header, print_row, print_setting, verdict

from w2v_input import Vectors, Word2Vec, from_shards, stage
from w2v_input._vectors.centring import centred

LEAST_EXPECTED = 5
Baskets = list[list[str]]


def by_us(baskets: Baskets, seed: int) -> list[KeyedVectors]:
    with tempfile.TemporaryDirectory() as folder:
        model = Word2Vec.for_shards(stage(baskets, folder, format="baskets", seed=seed), seed=seed)
        model.compile()
        model.fit(from_shards(folder, rows_per_step=6, seed=seed), epochs=2, verbose=0)
    vectors = model.vectors
    return [Vectors(vectors, model.get_weights()[0]).to_gensim(), vectors.to_gensim()]


def by_gensim(baskets: Baskets, seed: int, epochs: int) -> list[KeyedVectors]:
    """Its own vectors, and those with our treatment of the two tables."""
    whole = {"window": max(map(len, baskets)), "shrink_windows": False}
    model = Gensim(baskets, sg=1, min_count=1, workers=1, seed=seed, epochs=epochs, **whole)
    words = model.wv.vectors
    averaged = centred(words, model.wv.expandos["count"]) + centred(model.syn1neg)
    return [model.wv, Vectors(model.wv.index_to_key, averaged).to_gensim()]


def agreement(vectors: KeyedVectors, baskets: Baskets) -> float:
    """Spearman's correlation of cosine and lift, over pairs that chance alone makes common."""
    items = vectors.index_to_key
    holds = np.array([[item in basket for item in items] for basket in map(set, baskets)], float)
    together = holds.T @ holds
    np.fill_diagonal(together, 0)
    expected = np.outer(*[together.sum(axis=0)] * 2) / together.sum()
    judged = np.triu(expected >= LEAST_EXPECTED, k=1)
    units = vectors.get_normed_vectors()
    return spearmanr((units @ units.T)[judged], together[judged] / expected[judged])[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baskets", type=Path, help="a basket a line, with commas")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    print_setting(given.baskets.name, 2, "gensim")
    lines = given.baskets.read_text().splitlines()
    baskets = [[item.strip() for item in line.split(",")] for line in lines]
    trainers = {"w2v_input": by_us} | {
        f"gensim, {epochs} epochs": partial(by_gensim, epochs=epochs) for epochs in (5, 20, 50)
    }
    print_header("Trainer", "The word table", "Both tables, centred")
    scores = {}
    for name, train in trainers.items():
        runs = [train(baskets[::2], seed) for seed in given.seeds]
        scores[name] = np.mean([[agreement(v, baskets[1::2]) for v in run] for run in runs], axis=0)
        print_row(name, *(f"{score:.3f}" for score in scores[name]))
    print()
    ours, (default, _) = scores["w2v_input"][1], scores["gensim, 5 epochs"]
    return verdict({"our defaults do as well as gensim's": ours >= default})


if __name__ == "__main__":
    sys.exit(main())
