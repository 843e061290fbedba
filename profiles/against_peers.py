"""Times and scores `w2v-input train` against gensim and fastText, as whole processes.

Prints Markdown, and exits with 1 if a target is missed. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from peers import EXTRAS, FASTTEXT, PEERS, SKIP_GRAM, VECTORS
from processes import Cost, measure, pin_to_cores
from quality_chart import Point, draw
from scoring import Scores, score
from tables import print_header, print_row, print_setting, verdict

from w2v_input._vectors.centring import centred

CORES = 2
MARGIN_ON_ANY_SET = 0.02
MAX_MEMORY, MAX_STAGED = 2e9, 1e9
SPEEDUP_OVER_FASTTEXT = 4
THOROUGH = "thorough"
SETTINGS = {
    "1 epoch": "--epochs 1",
    "3 epochs": "--epochs 3",
    THOROUGH: "--rows 768 --sample 5e-5 --learning-rate 0.035 --average-tables",
}


@dataclass(frozen=True)
class Run:
    folder: Path
    cost: Cost
    scores: Scores

    def point(self, label: str) -> Point:
        return Point(label, self.cost.seconds, self.scores.similarity, self.scores.analogy)


@dataclass(frozen=True)
class Bench:
    corpus: Path
    work: Path
    pairs: list[Path]
    others: list[Path]

    def ours(self, *options: object) -> Run:
        folder = Path(tempfile.mkdtemp(dir=self.work))
        return self._run(folder, "-m", "w2v_input", "train", self.corpus, "-o", folder, *options)

    def peer(self, name: str, seed: int) -> Run:
        folder, script = Path(tempfile.mkdtemp(dir=self.work)), Path(__file__).with_name("peers.py")
        return self._run(folder, script, name, self.corpus, folder, CORES, seed)

    def treated(self, peer: Run) -> list[Scores]:
        """Centred, and then averaged too. That shows how much is due to those two steps."""
        vectors, extras = load(peer.folder), np.load(peer.folder / EXTRAS)
        words, scores = centred(vectors.vectors, extras["counts"]), []
        for table in (words, (words + centred(extras["contexts"])) / 2):
            vectors.vectors, vectors.norms = table, None
            scores.append(score(vectors, self.pairs, []))
        return scores

    def _run(self, folder: Path, *command: object) -> Run:
        cost = measure([sys.executable, *command], NUMBA_CACHE_DIR=str(self.work / "numba"))
        return Run(folder, cost, score(load(folder), self.pairs, self.others))


def load(folder: Path) -> KeyedVectors:
    return KeyedVectors.load_word2vec_format(str(folder / VECTORS), binary=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="plain lower-case words, so that all sides see the same tokens")
    add("--pairs", type=Path, nargs="*", default=[], help="more word-pair sets for the mean")
    add("--others", type=Path, nargs="*", default=[], help="pair or analogy sets, each on its own")
    add("--seeds", type=int, nargs="+", default=[1], help="a timed run of ours for each")
    add("--speedup", type=float, default=8, help="the target, for our slowest seed (default: 8)")
    add("--margin", type=float, default=0, help="how far below gensim a score may be (default: 0)")
    add("--chart", type=Path, help="also run the other peers and settings, and draw them all here")
    arguments = parser.parse_args()
    for path in (arguments.corpus, *arguments.pairs, *arguments.others):
        if not path.is_file():
            parser.error(f"no such file: {path}")
    return arguments


def main() -> int:
    given = parse_arguments()
    pin_to_cores(CORES)
    print_setting(given.corpus.name, CORES, "tensorflow", "keras", "numba", "gensim")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(given.corpus, Path(folder), given.pairs, given.others)
        cold = bench.ours("--keep-shards")
        staged_bytes = sum(file.stat().st_size for file in (cold.folder / "staged").iterdir())
        # Each of ours next to the peer that it must beat, as the machine's speed drifts.
        seeds = {f"seed {seed}": bench.ours("--seed", seed) for seed in given.seeds}
        names = PEERS if given.chart else [SKIP_GRAM]
        peers = {name: bench.peer(name, given.seeds[0]) for name in names}
        if set(load(cold.folder).index_to_key) != set(load(peers[SKIP_GRAM].folder).index_to_key):
            sys.exit("the two sides found different words; give a corpus of plain lower-case words")
        more = {name: bench.ours(*SETTINGS[name].split()) for name in SETTINGS if given.chart}
        ours = {f"w2v_input, {name}": run for name, run in (seeds | {"cold": cold} | more).items()}
        print_runs(peers | ours)
        print_header("Similarity, analogy", "As trained", "Centred", "Centred and averaged")
        for name, run in peers.items():
            scores = run.scores, *bench.treated(run)
            print_row(name, *(f"{each.similarity:.3f}, {each.analogy:.3f}" for each in scores))
    print(f"\nStaged files: {staged_bytes / 1e6:,.0f} MB.\n")

    targets = against_gensim(list(seeds.values()), peers[SKIP_GRAM], given.speedup, given.margin)
    peak = max(run.cost.peak_bytes for run in (cold, *seeds.values()))
    targets[f"memory under {MAX_MEMORY / 1e9:g} GB"] = peak < MAX_MEMORY
    targets[f"staged files under {MAX_STAGED / 1e9:g} GB"] = staged_bytes < MAX_STAGED
    if given.chart:
        targets |= against_fasttext(more[THOROUGH], peers[FASTTEXT])
        draw(
            defaults=[run.point("defaults") for run in seeds.values()],
            settings=[run.point(name) for name, run in more.items()],
            peers=[run.point(name) for name, run in peers.items()],
            title=f"From {given.corpus.name} to vectors, as whole processes on {CORES} cores",
            path=given.chart,
        )
    return verdict(targets)


def print_runs(runs: dict[str, Run]) -> None:
    base = runs[SKIP_GRAM]
    costs = "Seconds", "Speed-up", "Peak GB"
    print_header("Trainer", *costs, "Similarity", "Analogy", *base.scores.by_set)
    for name, run in runs.items():
        seconds, scores = run.cost.seconds, run.scores
        print_row(
            name,
            f"{seconds:.1f}",
            f"{base.cost.seconds / seconds:.1f}",
            f"{run.cost.peak_bytes / 1e9:.2f}",
            *(f"{x:.3f}" for x in (scores.similarity, scores.analogy, *scores.by_set.values())),
        )
    print()


def least_lead(ours: Run, peer: Run) -> float:
    a, b = ours.scores, peer.scores
    return min(a.similarity - b.similarity, a.analogy - b.analogy)


def against_gensim(runs: list[Run], peer: Run, speedup: float, margin: float) -> dict[str, bool]:
    return {
        f"{speedup:g} times as fast as gensim": all(
            peer.cost.seconds >= speedup * run.cost.seconds for run in runs
        ),
        f"similarity and analogy at most {margin} below gensim's": all(
            least_lead(run, peer) >= -margin for run in runs
        ),
        f"each set at most {MARGIN_ON_ANY_SET} below": all(
            run.scores.by_set[name] >= theirs - MARGIN_ON_ANY_SET
            for run in runs
            for name, theirs in peer.scores.by_set.items()
        ),
    }


def against_fasttext(run: Run, peer: Run) -> dict[str, bool]:
    speedup = peer.cost.seconds / run.cost.seconds
    return {
        f"{THOROUGH}: {SPEEDUP_OVER_FASTTEXT} times as fast as fastText": (
            speedup >= SPEEDUP_OVER_FASTTEXT
        ),
        f"{THOROUGH}: both scores above fastText's": least_lead(run, peer) > 0,
    }


if __name__ == "__main__":
    sys.exit(main())
