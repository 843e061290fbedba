"""Classifies a graph's nodes from our vectors and from PecanPy's, by DeepWalk's protocol."""

import subprocess
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from gensim.models import KeyedVectors
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from ..common.options import Seeds
from ..common.processes import core_count, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors

SHARES, SPLITS, SPEED = (0.1, 0.9), 10, 10
NODE2VEC = "--p 0.25 --q 0.25"
_PECANPY_MODES = {"": "FirstOrderUnweighted", NODE2VEC: "SparseOTF"}


def micro_f1(vectors: KeyedVectors, labels: Path, share: float) -> float:
    """A tested node is given as many labels as it has, so precision and recall are equal."""
    known: dict[str, list[str]] = {}
    for node, *own in map(str.split, labels.read_text().splitlines()):
        known.setdefault(node, []).extend(own)
    nodes = sorted(filter(vectors.__contains__, known))
    features = np.array([vectors.get_vector(node, norm=True) for node in nodes])
    truth, scores = MultiLabelBinarizer().fit_transform(map(known.get, nodes)), []
    for seed in range(SPLITS):
        order = np.random.default_rng(seed).permutation(len(nodes))
        taught, tested = order[: int(share * len(order))], order[int(share * len(order)) :]
        classifier = OneVsRestClassifier(LogisticRegression(C=3, max_iter=300))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Label")  # A split may lack a rare one.
            chances = classifier.fit(features[taught], truth[taught]).predict_proba(
                features[tested]
            )
        ranked = np.take_along_axis(truth[tested], np.argsort(-chances), axis=1)
        is_given = np.arange(truth.shape[1]) < ranked.sum(axis=1, keepdims=True)
        scores.append(ranked[is_given].mean())
    return float(np.mean(scores))


def by_us(edges: Path, folder: Path, flags: str, seed: int) -> tuple[float, KeyedVectors]:
    cost = run_cli(
        "train", edges, "--format", "edges", "-o", folder, "--seed", seed, *flags.split()
    )
    return cost.seconds, load_vectors(folder)


def by_pecanpy(program: str, edges: Path, folder: Path, flags: str) -> tuple[float, KeyedVectors]:
    np.savetxt(tabbed := folder / "edges", np.loadtxt(edges, str, usecols=(0, 1)), "%s", "\t")
    options = "--mode", _PECANPY_MODES[flags], "--workers", str(core_count()), *flags.split()
    start = time.perf_counter()
    subprocess.run([program, "--input", tabbed, "--output", folder / "out", *options], check=True)
    return time.perf_counter() - start, KeyedVectors.load_word2vec_format(folder / "out")


def run(
    edges: Annotated[Path, "two nodes a line"],
    labels: Annotated[Path, "a node and one or more of its labels a line"],
    pecanpy: Annotated[str, "the program, which needs an environment with NumPy 1"] = "",
    settings: Annotated[Sequence[str], f"more runs, each as its flags, such as '{NODE2VEC}'"] = (),
    seeds: Seeds = (1, 2, 3),
) -> Report:
    table = Table("Trainer", "Flags", "Seconds", *(f"Micro F1, {x:.0%} labelled" for x in SHARES))
    targets = {}

    def add(trainer: str, flags: str, runs: list[tuple[float, KeyedVectors]]) -> np.ndarray:
        rows = [[seconds, *(micro_f1(each, labels, x) for x in SHARES)] for seconds, each in runs]
        seconds, *scores = np.median(rows, axis=0)[0], *np.mean(rows, axis=0)[1:]
        table.add(trainer, flags and f"`{flags}`", f"{seconds:.0f}", *(f"{x:.3f}" for x in scores))
        return np.array([seconds, *scores])

    for flags in ("", *settings):
        with scratch_folder() as folder:
            ours = add("w2v_input", flags, [by_us(edges, folder / str(x), flags, x) for x in seeds])
            if pecanpy and flags in _PECANPY_MODES:
                peer = add("PecanPy", flags, [by_pecanpy(pecanpy, edges, folder, flags)])
                name = flags or "the defaults"
                targets[f"{SPEED} times PecanPy's speed, with {name}"] = SPEED * ours[0] <= peer[0]
                targets[f"no lower a score, with {name}"] = ours[-1] >= peer[-1]
    return Report({"scores": table}, targets)
