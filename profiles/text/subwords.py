"""Times, scores and weighs `train --subwords` against fastText's default skip-gram."""

from gensim.models.fasttext import load_facebook_vectors

from ..common.options import Analogies, Corpus, Pairs, Seeds
from ..common.processes import Process, folder_bytes, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors, score_on_sets
from ..word2vec import peer_trainers
from ..word2vec.peer_trainers import FASTTEXT_MODEL, WITH_SUBWORDS

SPEEDUP, SIZE_RATIO = 25, 5


def run(corpus: Corpus, analogies: Analogies, pairs: Pairs, seeds: Seeds = (1,)) -> Report:
    with scratch_folder() as work:
        ours, theirs = work / "ours", work / FASTTEXT_MODEL
        run_cli("train", corpus, "-o", ours, "--subwords", "--rows", 2)  # It compiles the kernels.
        costs = {
            seed: run_cli("train", corpus, "-o", work / str(seed), "--subwords", "--seed", seed)
            for seed in seeds
        }
        peer_cost = Process(peer_trainers.__name__, WITH_SUBWORDS, corpus, work, 0, 100, 5).wait()

        peer = score_on_sets(load_facebook_vectors(str(theirs)), pairs, analogies)
        rows = {"fastText": (peer_cost, theirs.stat().st_size, peer)}
        for seed, cost in costs.items():
            scores = score_on_sets(load_vectors(folder := work / str(seed)), pairs, analogies)
            rows[f"w2v_input, seed {seed}"] = cost, folder_bytes(folder), scores

    runs = Table("Trainer", "Seconds", "Speed-up", "Peak GB", "Saved MB", "Similarity", "Analogy")
    for name, (cost, size, scores) in rows.items():
        speed = f"{cost.seconds:.1f}", f"{peer_cost.seconds / cost.seconds:.1f}"
        runs.add(name, *speed, f"{cost.peak_bytes / 1e9:.2f}", f"{size / 1e6:.0f}", *scores.cells())
    (_, peer_bytes, _), *own = rows.values()
    largest = max(size for _, size, _ in own)
    targets = {
        f"{SPEEDUP} times as fast": all(peer_cost.seconds >= SPEEDUP * c.seconds for c, *_ in own),
        "both scores at least fastText's": all(each.least_lead(peer) >= 0 for *_, each in own),
        f"files of at most 1/{SIZE_RATIO} the size": SIZE_RATIO * largest <= peer_bytes,
    }
    return Report({"runs": runs}, targets)
