"""Times and scores two `Embedding` towers on staged text, beside `Word2Vec` and gensim."""

import sys
import time
from pathlib import Path
from statistics import median

from ..common.options import Corpus, Pairs, Seeds
from ..common.processes import VECTORS, Process, run_cli, scratch_folder
from ..common.report import Report, Table
from ..word2vec import peer_trainers

MODELS = "Word2Vec", "TwoTowers"
MAX_SLOWDOWN, MAX_MEMORY, VECTOR_SIZE = 2, 2e9, 100
_SECONDS = "seconds"


def fit(name: str, staged: str, folder: Path, seed: int) -> None:
    """Leaves the vectors, and the seconds in `fit`, in the folder."""
    import keras

    import w2v_input

    if name == "Word2Vec":
        model = w2v_input.Word2Vec.for_shards(staged, VECTOR_SIZE, seed=seed)
    else:
        keras.utils.set_random_seed(seed)
        size = len(w2v_input.read_vocabulary(staged))
        towers = (keras.layers.Embedding(size, VECTOR_SIZE) for _ in range(2))
        model = w2v_input.TwoTowers.for_shards(staged, *towers)
    model.compile()
    dataset, start = w2v_input.from_shards(staged, rows_per_step=6, seed=seed), time.perf_counter()
    model.fit(dataset, verbose=0)
    (folder / _SECONDS).write_text(str(time.perf_counter() - start))
    model.vectors.save(folder / VECTORS, overwrite=True)


def run(corpus: Corpus, pairs: Pairs = (), seeds: Seeds = (1, 2, 3)) -> Report:
    from ..common.scoring import load_vectors, score  # gensim would add to each model's memory.

    table = Table("Model", "Seed", "Seconds", "Peak GB", "Similarity", "Analogy")
    runs: dict[str, list] = {name: [] for name in MODELS}
    with scratch_folder() as folder:
        run_cli("stage", corpus, "-o", staged := folder / "staged")
        for name in MODELS:  # So that no counted run compiles a kernel.
            Process(__name__, name, staged, folder, 0).wait()
        for seed in seeds:
            for name in MODELS:
                peak = Process(__name__, name, staged, folder, seed).wait().peak_bytes
                seconds = float((folder / _SECONDS).read_text())
                runs[name].append((seed, seconds, peak, score(load_vectors(folder), pairs)))
        job = peer_trainers.SKIP_GRAM, corpus, folder, seeds[0], VECTOR_SIZE, 5
        cost = Process(peer_trainers.__name__, *job).wait()
        gensim = score(load_vectors(folder), pairs)
    runs[peer_trainers.SKIP_GRAM] = [(seeds[0], cost.seconds, cost.peak_bytes, gensim)]
    for name, each in runs.items():
        for seed, seconds, peak, scores in each:
            table.add(name, str(seed), f"{seconds:.1f}", f"{peak / 1e9:.2f}", *scores.cells())

    plain, towers = (median(each[1] for each in runs[name]) for name in MODELS)
    _, _, peaks, scores = zip(*runs["TwoTowers"], strict=True)
    targets = {
        "gensim's similarity and analogy": all(each.least_lead(gensim) >= 0 for each in scores),
        f"within {MAX_SLOWDOWN} times `Word2Vec.fit`": towers <= MAX_SLOWDOWN * plain,
        f"within {MAX_MEMORY / 1e9:g} GB": max(peaks) <= MAX_MEMORY,
    }
    return Report({"runs": table}, targets)


if __name__ == "__main__":
    name, staged, folder, seed = sys.argv[1:]
    fit(name, staged, Path(folder), int(seed))
