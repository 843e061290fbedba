"""Classifies texts by `Word2VecVectorizer`, TF-IDF and LSA, with all labels and with few."""

import gzip
import time
from pathlib import Path
from typing import Annotated

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import LinearSVC

from w2v_input import Word2VecVectorizer

from ..common.report import Report, Table

OURS, AS_FOR_WORDS = "`Word2VecVectorizer()`", "The same, with the defaults of `train`"
FEW = 5, 20, 100  # Labelled texts of each class.
Labelled = Annotated[Path, "gzipped lines of a label, a tab and a text"]


def read_labelled(path: Path) -> list[tuple[str, ...]]:
    """Returns the labels and the texts."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return list(zip(*(line.rstrip("\n").split("\t", 1) for line in lines), strict=True))


def run(
    train: Labelled, test: Labelled, draws: Annotated[int, "of the few labelled texts"] = 5
) -> Report:
    (labels, texts), (answers, unseen) = map(read_labelled, (train, test))
    labels = np.array(labels)
    size = Word2VecVectorizer().vector_size
    reduced = TruncatedSVD(size, random_state=0), Normalizer()
    vectorizers = {
        "TF-IDF": TfidfVectorizer(sublinear_tf=True),
        "LSA": make_pipeline(TfidfVectorizer(sublinear_tf=True, stop_words="english"), *reduced),
        OURS: Word2VecVectorizer(progress=False),
        AS_FOR_WORDS: Word2VecVectorizer(
            vector_size=100, window=5, min_count=5, epochs=1, progress=False
        ),
    }
    samples = [[some_of_each(labels, count, seed) for seed in range(draws)] for count in FEW]
    table = Table(
        "Features", "Seconds", *(f"{count} a class" for count in FEW), "All", "All, logistic"
    )
    accuracy = {}
    for name, vectorizer in vectorizers.items():
        start = time.perf_counter()
        rows, tested = vectorizer.fit_transform(texts), vectorizer.transform(unseen)
        seconds = time.perf_counter() - start
        scores = [
            np.mean([LinearSVC().fit(rows[x], labels[x]).score(tested, answers) for x in each])
            for each in [*samples, [np.arange(len(labels))]]
        ]
        accuracy[name] = scores[-1]
        scores.append(LogisticRegression(max_iter=1000).fit(rows, labels).score(tested, answers))
        table.add(name, f"{seconds:.1f}", *(f"{score:.3f}" for score in scores))
    targets = {"no loss beside the defaults of train": accuracy[OURS] >= accuracy[AS_FOR_WORDS]}
    return Report({"accuracy": table}, targets)


def some_of_each(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.concatenate([order[labels[order] == label][:count] for label in np.unique(labels)])
