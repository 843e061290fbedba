"""Trains on half of some baskets, and asks whether near items are bought together in the rest."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from gensim.models import KeyedVectors
from gensim.models import Word2Vec as Gensim
from scipy.stats import spearmanr

from w2v_input import Vectors, stage
from w2v_input._vectors.contents import centred

from ..common.options import Seeds
from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..common.training import fit

LEAST_EXPECTED = 5
Baskets = list[list[str]]


def by_us(baskets: Baskets, seed: int) -> list[KeyedVectors]:
    with scratch_folder() as folder:
        model, _ = fit(stage(baskets, folder, format="baskets", seed=seed), seed=seed)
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


def run(file: Annotated[Path, "a basket a line, with commas"], seeds: Seeds = (1, 2, 3)) -> Report:
    baskets = [[item.strip() for item in line.split(",")] for line in file.read_text().splitlines()]
    trainers: dict[str, Callable[[Baskets, int], list[KeyedVectors]]] = {"w2v_input": by_us}
    trainers |= {f"gensim, {n} epochs": partial(by_gensim, epochs=n) for n in (5, 20, 50)}
    table, scores = Table("Trainer", "The word table", "Both tables, centred"), {}
    for name, train in trainers.items():
        runs = [[agreement(v, baskets[1::2]) for v in train(baskets[::2], seed)] for seed in seeds]
        scores[name] = np.mean(runs, axis=0)
        table.add(name, *(f"{score:.3f}" for score in scores[name]))
    ours, default = scores["w2v_input"][1], scores["gensim, 5 epochs"][0]
    return Report({"scores": table}, {"our defaults do as well as gensim's": ours >= default})
