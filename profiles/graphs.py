"""Classifies a graph's nodes from our vectors and from gensim's, over the same kind of walks."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from gensim.models import KeyedVectors
from processes import measure, pin_to_cores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from tables import print_header, print_row, print_setting, verdict

MARGIN, LABELLED_SHARES, SPLITS = 0.01, (0.1, 0.5), 20
OURS, PEER = ("w2v_input", 2), ("gensim", 5)  # Each with its default epochs.
TRAINERS = (PEER, ("gensim", 1), OURS, ("w2v_input", 1))


class Result(NamedTuple):
    training: float
    whole: float
    few_labels: float
    many_labels: float


def run(trainer: str, epochs: int, seed: int, edges: Path, labels: Path) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("graph_trainers.py")
        command = [sys.executable, script, trainer, edges, folder, seed, epochs]
        whole = measure(command, TF_CPP_MIN_LOG_LEVEL="3").seconds
        training = float(Path(folder, "seconds").read_text())
        vectors = KeyedVectors.load_word2vec_format(f"{folder}/vectors.bin", binary=True)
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges", type=Path, help="two nodes a line")
    parser.add_argument("labels", type=Path, help="a node and its class a line")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    pin_to_cores(2)
    print_setting(str(given.edges), 2, "gensim", "scikit-learn")
    run(*OURS, 0, given.edges, given.labels)  # Compiles the kernels.
    runs = [[run(*each, s, given.edges, given.labels) for each in TRAINERS] for s in given.seeds]
    means = {
        trainer: Result(*map(fmean, zip(*results, strict=True)))
        for trainer, results in zip(TRAINERS, zip(*runs, strict=True), strict=True)
    }
    shares = (f"Accuracy, {share:.0%} labelled" for share in LABELLED_SHARES)
    print_header("Trainer", "Epochs", "Training, s", "Whole process, s", *shares)
    for (name, epochs), result in means.items():
        times, accuracies = (f"{x:.1f}" for x in result[:2]), (f"{x:.3f}" for x in result[2:])
        print_row(name, str(epochs), *times, *accuracies)
    print()
    ours, peer = means[OURS], means[PEER]
    return verdict(
        {
            f"within {MARGIN} of gensim": min(np.subtract(ours[2:], peer[2:])) >= -MARGIN,
            "less training time": ours.training < peer.training,
            "less time as a whole process": ours.whole < peer.whole,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
