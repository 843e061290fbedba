"""Each side of the benchmark `graphs`, as a process of its own: TRAINER EDGES FOLDER SEED EPOCHS.

It leaves the vectors in FOLDER, with the seconds from its imports to the end of training.
"""

import sys
import time
from pathlib import Path

import numpy as np

from ..common.processes import CORES, VECTORS

WALKS, LENGTH = 10, 40  # The package's defaults, as are the window of 5 and the 100 dimensions.


def uniform_walks(path: str, seed: int) -> list[list[str]]:
    """Not the package's code, so that a fault there cannot lower both sides."""
    names, ends = np.unique(np.loadtxt(path, str, usecols=(0, 1)), return_inverse=True)
    pairs = np.vstack([ends.reshape(-1, 2), ends.reshape(-1, 2)[:, ::-1]])
    targets, degrees = pairs[np.argsort(pairs[:, 0]), 1], np.bincount(pairs[:, 0])
    starts, rng = np.cumsum(degrees) - degrees, np.random.default_rng(seed)
    steps = [np.concatenate([rng.permutation(len(names)) for _ in range(WALKS)])]
    while len(steps) < LENGTH:
        steps.append(targets[starts[steps[-1]] + rng.integers(degrees[steps[-1]])])
    return names[np.transpose(steps)].tolist()


def by_gensim(edges: str, folder: Path, seed: int, epochs: int) -> float:
    from gensim.models import Word2Vec

    start = time.perf_counter()
    # From a file, which is gensim's fastest way.
    (folder / "walks").write_text("\n".join(map(" ".join, uniform_walks(edges, seed))))
    options = {"sg": 1, "min_count": 1, "workers": CORES, "seed": seed, "epochs": epochs}
    model = Word2Vec(corpus_file=str(folder / "walks"), **options)
    seconds = time.perf_counter() - start
    model.wv.save_word2vec_format(str(folder / VECTORS), binary=True)
    return seconds


def by_us(edges: str, folder: Path, seed: int, epochs: int) -> float:
    from w2v_input import stage

    from ..common.training import fit

    start = time.perf_counter()
    staged = stage(edges, folder / "staged", format="edges", seed=seed)
    model, _ = fit(staged, epochs, seed)
    seconds = time.perf_counter() - start
    model.vectors.save(folder / VECTORS)
    return seconds


if __name__ == "__main__":
    trainer, edges, folder, seed, epochs = sys.argv[1:]
    train = {"gensim": by_gensim, "w2v_input": by_us}[trainer]
    Path(folder, "seconds").write_text(str(train(edges, Path(folder), int(seed), int(epochs))))
