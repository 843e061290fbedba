"""Each peer as a process: NAME CORPUS FOLDER SEED SIZE WINDOW.

It leaves its vectors in FOLDER, and if it can, its context table and its words' counts.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ..common.processes import VECTORS, core_count

SKIP_GRAM, FASTTEXT, PWORD2VEC = "gensim skip-gram", "fastText skip-gram", "pWord2Vec"
PROGRAM = "PWORD2VEC"  # The variable of the environment that has its path.
WITH_SUBWORDS = "fastText with subwords"
EXTRAS, FASTTEXT_MODEL = "extras.npz", "fasttext.bin"


def by_gensim(
    corpus: str, folder: Path, seed: int, size: int, window: int, **options: float
) -> None:
    from gensim.models import Word2Vec

    options |= {"vector_size": size, "window": window}
    model = Word2Vec(corpus_file=corpus, workers=core_count(), seed=seed, **options)
    model.wv.save_word2vec_format(str(folder / VECTORS), binary=True)
    np.savez(folder / EXTRAS, contexts=model.syn1neg, counts=model.wv.expandos["count"])


def by_fasttext(corpus: str, folder: Path, seed: int, size: int, window: int) -> None:
    """Without subwords. Its Python interface takes no seed for this."""
    import fasttext

    from w2v_input import Vectors

    options = {"dim": size, "ws": window, "maxn": 0, "thread": core_count(), "verbose": 0}
    model = fasttext.train_unsupervised(corpus, "skipgram", **options)
    (words, counts), table = model.get_words(include_freq=True), model.get_input_matrix()
    Vectors(words, table).save(folder / VECTORS)
    np.savez(folder / EXTRAS, contexts=model.get_output_matrix(), counts=counts)


def by_fasttext_with_subwords(corpus: str, folder: Path, seed: int, size: int, window: int) -> None:
    """It leaves its whole model, which holds the subwords."""
    import fasttext

    options = {"dim": size, "ws": window, "thread": core_count(), "verbose": 0}
    model = fasttext.train_unsupervised(corpus, "skipgram", **options)
    model.save_model(str(folder / FASTTEXT_MODEL))


def by_pword2vec(corpus: str, folder: Path, seed: int, size: int, window: int) -> None:
    """It takes no seed. Its authors advise a batch of the whole window."""
    options = {"train": corpus, "output": folder / VECTORS, "binary": 1, "debug": 0, "size": size}
    options |= {"window": window, "batch-size": 2 * window + 1, "threads": core_count()}
    flags = [each for name, value in options.items() for each in (f"-{name}", str(value))]
    os.execv(os.environ[PROGRAM], [PWORD2VEC, *flags])


PEERS: dict[str, Callable[..., None]] = {
    SKIP_GRAM: partial(by_gensim, sg=1),
    PWORD2VEC: by_pword2vec,
    "gensim CBOW": partial(by_gensim, sg=0),
    FASTTEXT: by_fasttext,
}

if __name__ == "__main__":
    name, corpus, folder, *numbers = sys.argv[1:]
    trainers = PEERS | {WITH_SUBWORDS: by_fasttext_with_subwords}
    trainers[name](corpus, Path(folder), *map(int, numbers))
