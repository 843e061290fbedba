"""Times and scores `w2v-input train` against gensim and fastText, as whole processes."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
from gensim.models import KeyedVectors

from w2v_input._vectors.contents import centred

from ..common.options import Corpus, Others, Pairs, Seeds
from ..common.processes import Cost, Process, folder_bytes, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import Scores, load_vectors, score
from . import peer_trainers
from .peer_trainers import EXTRAS, FASTTEXT, PEERS, SKIP_GRAM

OURS, COLD = "w2v_input", "cold"
MARGIN_ON_ANY_SET = 0.02
MAX_MEMORY, MAX_STAGED = 1.35e9, 471e6  # For Wikipedia.
SPEEDUP_WHEN_COLD, SPEEDUP_OVER_FASTTEXT = 11, 10
THOROUGH = "thorough"
SETTINGS = {"2 epochs": "--epochs 2", THOROUGH: "--effort thorough"}


@dataclass(frozen=True)
class Run:
    folder: Path
    cost: Cost
    scores: Scores


@dataclass(frozen=True)
class Runner:
    """Runs each trainer as a process, and scores its vectors. Our first run compiles."""

    corpus: Path
    work: Path
    score: Callable[[KeyedVectors], Scores]
    vector_size: int = 100
    window: int = 5

    def ours(self, *options: object) -> Run:
        folder = Path(tempfile.mkdtemp(dir=self.work))
        shape = "--vector-size", self.vector_size, "--window", self.window
        return self._measure(
            folder, "w2v_input", "train", self.corpus, "-o", folder, *shape, *options
        )

    def for_seeds(self, seeds: Sequence[int]) -> dict[str, Run]:
        return {
            f"{OURS}, seed {seed}" if len(seeds) > 1 else OURS: self.ours("--seed", seed)
            for seed in seeds
        }

    def peer(self, name: str, seed: int, like: Run) -> Run:
        folder, shape = Path(tempfile.mkdtemp(dir=self.work)), (self.vector_size, self.window)
        run = self._measure(folder, peer_trainers.__name__, name, self.corpus, folder, seed, *shape)
        ours, theirs = (set(load_vectors(each.folder).index_to_key) for each in (like, run))
        if name == SKIP_GRAM and ours != theirs:
            sys.exit("the two sides found different words; give a corpus of plain lower-case words")
        return run

    def _measure(self, folder: Path, module: str, *arguments: object) -> Run:
        cost = Process(module, *arguments, NUMBA_CACHE_DIR=str(self.work / "numba")).wait()
        return Run(folder, cost, self.score(load_vectors(folder)))


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    others: Others = (),
    seeds: Seeds = (1,),
    speedup: Annotated[float, "the target over gensim, for our slowest seed"] = 15,
    margin: Annotated[float, "how far below gensim's a score may be (default: 0)"] = 0,
    vector_size: Annotated[int, "for all trainers"] = 100,
    window: Annotated[int, "for all trainers"] = 5,
    full: Annotated[bool, "also run the other peers and our other settings"] = False,
    no_fasttext: Annotated[bool, "leave fastText out of --full"] = False,
) -> Report:
    names = [name for name in PEERS if name != FASTTEXT or not no_fasttext] if full else [SKIP_GRAM]
    if FASTTEXT in names and not find_spec("fasttext"):
        sys.exit("--full needs fastText: pip install fasttext, or add --no-fasttext")

    with scratch_folder() as work:
        runner = Runner(
            corpus, work, partial(score, pairs=pairs, others=others), vector_size, window
        )
        cold = runner.ours("--keep-shards")
        staged_bytes = folder_bytes(cold.folder / "staged")
        # Each of ours next to the peer that it must beat, as the machine's speed drifts.
        defaults = runner.for_seeds(seeds)
        peers = {name: runner.peer(name, seeds[0], like=cold) for name in names}
        more = (
            {COLD: cold} | {k: runner.ours(*v.split()) for k, v in SETTINGS.items()} if full else {}
        )
        tables = {
            "runs": runs_table(peers | defaults | {f"{OURS}, {k}": v for k, v in more.items()}),
            "shards": Table("Our shards, MB").add(f"{staged_bytes / 1e6:,.0f}"),
            "post_processing": post_processing_table(peers, pairs),
        }

    gensim = peers[SKIP_GRAM]
    targets = against_gensim(list(defaults.values()), gensim, speedup, margin, MARGIN_ON_ANY_SET)
    if full:
        peak = max(each.cost.peak_bytes for each in defaults.values())
        targets |= {
            f"{SPEEDUP_WHEN_COLD} times as fast when cold": gensim.cost.seconds
            >= SPEEDUP_WHEN_COLD * cold.cost.seconds,
            f"memory under {MAX_MEMORY / 1e9:g} GB": peak < MAX_MEMORY,
            f"staged files under {MAX_STAGED / 1e6:g} MB": staged_bytes < MAX_STAGED,
        }
    if FASTTEXT in peers:
        targets |= against_fasttext(more[THOROUGH], peers[FASTTEXT])
    return Report(tables, targets)


def runs_table(runs: dict[str, Run]) -> Table:
    base = runs[SKIP_GRAM]
    sets = base.scores.by_set
    table = Table("Trainer", "Seconds", "Speed-up", "Peak GB", "Similarity", "Analogy", *sets)
    for name, each in runs.items():
        seconds, peak = each.cost.seconds, each.cost.peak_bytes
        costs = f"{seconds:.1f}", f"{base.cost.seconds / seconds:.1f}", f"{peak / 1e9:.2f}"
        table.add(name, *costs, *each.scores.cells(*sets))
    return table


def post_processing_table(peers: dict[str, Run], pairs: Sequence[Path]) -> Table:
    """Shows how much of our lead is due to centring, and to averaging the two tables."""
    table = Table("Similarity, analogy", "As trained", "Centred", "Centred and averaged")
    for name, peer in peers.items():
        vectors, extras = load_vectors(peer.folder), np.load(peer.folder / EXTRAS)
        words, scores = centred(vectors.vectors, extras["counts"]), [peer.scores]
        for treated in (words, (words + centred(extras["contexts"])) / 2):
            vectors.vectors, vectors.norms = treated, None
            scores.append(score(vectors, pairs))
        table.add(name, *(", ".join(each.cells()) for each in scores))
    return table


def against_gensim(
    runs: list[Run], peer: Run, speedup: float, margin: float, margin_on_any_set: float
) -> dict[str, bool]:
    return {
        f"{speedup:g} times as fast as gensim": all(
            peer.cost.seconds >= speedup * each.cost.seconds for each in runs
        ),
        f"similarity and analogy at most {margin} below gensim's": all(
            each.scores.least_lead(peer.scores) >= -margin for each in runs
        ),
        f"each set at most {margin_on_any_set} below": all(
            each.scores.by_set[name] >= theirs - margin_on_any_set
            for each in runs
            for name, theirs in peer.scores.by_set.items()
        ),
    }


def against_fasttext(ours: Run, peer: Run) -> dict[str, bool]:
    return {
        f"{THOROUGH}: {SPEEDUP_OVER_FASTTEXT} times as fast as fastText": (
            peer.cost.seconds >= SPEEDUP_OVER_FASTTEXT * ours.cost.seconds
        ),
        f"{THOROUGH}: both scores above fastText's": ours.scores.least_lead(peer.scores) > 0,
        **{
            f"{THOROUGH}: above fastText on {name}": ours.scores.by_set[name] > theirs
            for name, theirs in peer.scores.by_set.items()
        },
    }
