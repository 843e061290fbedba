"""Times and scores `w2v-input train` against gensim's skip-gram, both with their defaults.

Prints Markdown, and exits with 1 if a target is missed. Run nothing else meanwhile.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from gensim.models import KeyedVectors
from processes import Cost, measure, pin_to_cores
from scoring import Scores, score
from tables import print_header, print_row, print_setting, verdict

from w2v_input._vectors.centring import centred

CORES = 2
MARGIN_ON_ANY_SET = 0.02
MAX_MEMORY, MAX_STAGED = 2e9, 1e9


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="plain lower-case words, so that both sides see the same tokens")
    add("--pairs", type=Path, nargs="*", default=[], help="more word-pair sets for the mean")
    add("--others", type=Path, nargs="*", default=[], help="pair or analogy sets, each on its own")
    add("--seeds", type=int, nargs="+", default=[1], help="a timed run of ours for each")
    add("--speedup", type=float, default=4, help="the target, for our slowest run (default: 4)")
    add("--margin", type=float, default=0.01, help="on similarity and analogy (default: 0.01)")
    arguments = parser.parse_args()
    for path in (arguments.corpus, *arguments.pairs, *arguments.others):
        if not path.is_file():
            parser.error(f"no such file: {path}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    corpus, seeds = arguments.corpus, arguments.seeds
    pin_to_cores(CORES)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)

        def train(name: str, *options: object) -> Cost:
            command = [sys.executable, "-m", "w2v_input", "train", corpus, "-o", work / name]
            return measure([*command, *options], NUMBA_CACHE_DIR=str(work / "numba"))

        cold = train("cold", "--keep-shards")
        staged_bytes = sum(file.stat().st_size for file in (work / "cold/staged").iterdir())
        peer_script, peer_file = Path(__file__).with_name("gensim_skip_gram.py"), work / "peer.bin"
        peer_cost = measure([sys.executable, peer_script, corpus, peer_file, CORES, seeds[0]])
        costs = [train(str(seed), "--seed", seed) for seed in seeds]

        vocabulary = json.loads((work / "cold/staged/vocabulary.json").read_text())
        results = [
            load(peer_file),
            with_our_centring(load(peer_file), vocabulary),
            *(load(work / str(seed) / "vectors.bin") for seed in seeds),
        ]
    peer, peer_centred, *ours = (score(r, arguments.pairs, arguments.others) for r in results)

    print_setting(corpus.name, CORES, "tensorflow", "keras", "numba", "gensim")
    print_header("Trainer", "Seconds", "Speed-up", "Peak GB", "Similarity", "Analogy", *peer.by_set)
    print_row("gensim", *cost_cells(peer_cost, peer_cost), *score_cells(peer))
    print_row("gensim, then centred", "", "", "", *score_cells(peer_centred))
    for seed, cost, scores in zip(seeds, costs, ours, strict=True):
        print_row(f"w2v_input, seed {seed}", *cost_cells(cost, peer_cost), *score_cells(scores))
    print_row("w2v_input, cold", *cost_cells(cold, peer_cost), *[""] * len(score_cells(peer)))
    print(f"\nStaged files: {staged_bytes / 1e6:,.0f} MB.\n")

    targets = {
        f"{arguments.speedup:g} times as fast": all(
            peer_cost.seconds >= arguments.speedup * cost.seconds for cost in costs
        ),
        f"similarity and analogy within {arguments.margin}": all(
            min(s.similarity - peer.similarity, s.analogy - peer.analogy) >= -arguments.margin
            for s in ours
        ),
        f"each set within {MARGIN_ON_ANY_SET}": all(
            s.by_set[name] >= theirs - MARGIN_ON_ANY_SET
            for s in ours
            for name, theirs in peer.by_set.items()
        ),
        f"memory under {MAX_MEMORY / 1e9:g} GB": all(
            cost.peak_bytes < MAX_MEMORY for cost in (cold, *costs)
        ),
        f"staged files under {MAX_STAGED / 1e9:g} GB": staged_bytes < MAX_STAGED,
    }
    return verdict(targets)


def load(path: Path) -> KeyedVectors:
    return KeyedVectors.load_word2vec_format(str(path), binary=True)


def with_our_centring(vectors: KeyedVectors, vocabulary: dict[str, list]) -> KeyedVectors:
    """Shows how much of a difference in quality comes from that step, and not from training."""
    counts = dict(zip(vocabulary["words"], vocabulary["counts"], strict=True))
    if counts.keys() != vectors.key_to_index.keys():
        sys.exit("the two sides found different words; give a corpus of plain lower-case words")
    vectors.vectors = centred(vectors.vectors, [counts[word] for word in vectors.index_to_key])
    return vectors


def cost_cells(cost: Cost, peer: Cost) -> list[str]:
    speedup = peer.seconds / cost.seconds
    return [f"{cost.seconds:.1f}", f"{speedup:.1f}", f"{cost.peak_bytes / 1e9:.2f}"]


def score_cells(scores: Scores) -> list[str]:
    return [f"{x:.3f}" for x in (scores.similarity, scores.analogy, *scores.by_set.values())]


if __name__ == "__main__":
    sys.exit(main())
