"""Classifies a graph's nodes from our vectors and from gensim's, over the same kind of walks."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score

from ..common.options import Seeds
from ..common.processes import Process, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors
from . import graph_trainers

MARGIN, LABELLED_SHARES, SPLITS = 0.01, (0.1, 0.5), 20
OURS, PEER = ("w2v_input", 1), ("gensim", 5)  # Each with its default epochs.
TRAINERS = (PEER, ("gensim", 1), OURS, ("w2v_input", 2))


class Result(NamedTuple):
    training: float
    whole: float
    few_labels: float
    many_labels: float


def measure(trainer: str, epochs: int, seed: int, edges: Path, labels: Path) -> Result:
    with scratch_folder() as folder:
        command = graph_trainers.__name__, trainer, edges, folder, seed, epochs
        whole = Process(*command, TF_CPP_MIN_LOG_LEVEL="3").wait().seconds
        training, vectors = float((folder / "seconds").read_text()), load_vectors(folder)
    nodes, classes = np.loadtxt(labels, str, unpack=True)
    features = [vectors.get_vector(node, norm=True) for node in nodes]
    accuracies = (
        cross_val_score(
            LogisticRegression(max_iter=1000),
            features,
            classes,
            cv=StratifiedShuffleSplit(SPLITS, train_size=share, random_state=0),
        ).mean()
        for share in LABELLED_SHARES
    )
    return Result(training, whole, *accuracies)


def run(
    edges: Annotated[Path, "two nodes a line"],
    labels: Annotated[Path, "a node and its class a line"],
    seeds: Seeds = (1, 2, 3),
) -> Report:
    measure(*OURS, 0, edges, labels)  # Compiles the kernels.
    runs = [[measure(*each, seed, edges, labels) for each in TRAINERS] for seed in seeds]
    means = {
        trainer: Result(*map(fmean, zip(*results, strict=True)))
        for trainer, results in zip(TRAINERS, zip(*runs, strict=True), strict=True)
    }
    shares = (f"Accuracy, {share:.0%} labelled" for share in LABELLED_SHARES)
    table = Table("Trainer", "Epochs", "Training, s", "Whole process, s", *shares)
    for (name, epochs), result in means.items():
        times, accuracies = (f"{x:.1f}" for x in result[:2]), (f"{x:.3f}" for x in result[2:])
        table.add(name, str(epochs), *times, *accuracies)
    ours, peer = means[OURS], means[PEER]
    targets = {
        f"within {MARGIN} of gensim": min(np.subtract(ours[2:], peer[2:])) >= -MARGIN,
        "less training time": ours.training < peer.training,
        "less time as a whole process": ours.whole < peer.whole,
    }
    return Report({"scores": table}, targets)
