"""What this folder's benchmarks run as whole processes: JOB CORPUS FOLDER [MORE].

Peers have their defaults. Each job writes its result into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

from ..common.processes import VECTORS, Cost, Process, core_count

FASTTEXT_MODEL, DOCUMENT_VECTORS = "fasttext.bin", "documents.npz"


def run_job(job: str, corpus: object, folder: Path, *more: object) -> Cost:
    folder.mkdir(exist_ok=True)
    return Process(__name__, job, corpus, folder, *more).wait()


def fasttext(corpus: str, folder: Path) -> None:
    from fasttext import train_unsupervised

    model = train_unsupervised(corpus, "skipgram", thread=core_count(), verbose=0)
    model.save_model(str(folder / FASTTEXT_MODEL))


def phrases(corpus: str, folder: Path) -> None:
    """Two rounds of `Phrases`, for up to four words, and then skip-gram."""
    from gensim.models import Phrases, Word2Vec

    for name in ("once.txt", "twice.txt"):
        with open(corpus, encoding="utf-8") as lines:
            table = Phrases(map(str.split, lines)).freeze()
            lines.seek(0)
            with open(corpus := str(folder / name), "w", encoding="utf-8") as joined:
                joined.writelines(" ".join(table[line.split()]) + "\n" for line in lines)
    model = Word2Vec(corpus_file=corpus, sg=1, workers=core_count())
    model.wv.save_word2vec_format(str(folder / VECTORS), binary=True)


def doc2vec(corpus: str, folder: Path, held_out: str, dm: str) -> None:
    from gensim.models import Doc2Vec

    model = Doc2Vec(corpus_file=corpus, dm=int(dm), workers=core_count())
    with open(held_out, encoding="utf-8") as lines:
        inferred = [model.infer_vector(line.split()) for line in lines]
    np.savez(folder / DOCUMENT_VECTORS, model.dv.vectors, inferred)


def embed(corpus: str, folder: Path, held_out: str, *steps: str) -> None:
    from w2v_input import train

    vectors = train(corpus, format="text", **dict.fromkeys(steps, True)).vectors
    texts = (Path(name).read_text("utf-8").split("\n")[:-1] for name in (corpus, held_out))
    np.savez(folder / DOCUMENT_VECTORS, *map(vectors.embed, texts))


def made_up_subwords(words: str, folder: Path) -> None:
    """Fits random vectors of random words, which have more distinct n-grams than real ones."""
    from w2v_input import Vectors

    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (int(words), 9), np.uint32)
    names = dict.fromkeys(letters.view("U9")[:, 0].tolist())
    Vectors(names, rng.standard_normal((len(names), 100), np.float32)).with_subwords()


if __name__ == "__main__":
    job, corpus, folder, *more = sys.argv[1:]
    globals()[job](corpus, Path(folder), *more)
