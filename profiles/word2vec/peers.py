"""Times and scores `w2v-input train` against gensim, pWord2Vec and fastText, as whole processes."""

import os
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
from .peer_trainers import EXTRAS, FASTTEXT, PEERS, PROGRAM, PWORD2VEC, SKIP_GRAM

OURS, COLD = "w2v_input", "cold"
MARGIN_ON_SIMLEX = 0.02
MAX_MEMORY, MAX_STAGED = 1.35e9, 471e6  # For Wikipedia.
SPEEDUP_WHEN_COLD, SPEEDUP_OVER_PWORD2VEC, SPEEDUP_OVER_FASTTEXT = 11, 5, 8
THOROUGH = "thorough"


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
    pword2vec: str = ""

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
        variables = {"NUMBA_CACHE_DIR": str(self.work / "numba"), PROGRAM: self.pword2vec}
        cost = Process(module, *arguments, **variables).wait()
        return Run(folder, cost, self.score(load_vectors(folder)))


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    others: Others = (),
    seeds: Seeds = (1,),
    speedup: Annotated[float, "the target over gensim, for our slowest seed"] = 17,
    pword2vec: Annotated[str, "the path of Intel's program, to run that too"] = "",
    vector_size: Annotated[int, "for all trainers"] = 100,
    window: Annotated[int, "for all trainers"] = 5,
    full: Annotated[bool, "also run the other peers and our thorough effort"] = False,
    no_fasttext: Annotated[bool, "leave fastText out of --full"] = False,
) -> Report:
    is_wanted = {SKIP_GRAM: True, PWORD2VEC: bool(pword2vec), FASTTEXT: full and not no_fasttext}
    names = [name for name in PEERS if is_wanted.get(name, full)]
    if FASTTEXT in names and not find_spec("fasttext"):
        sys.exit("--full needs fastText: pip install fasttext, or add --no-fasttext")
    if pword2vec and not os.access(pword2vec, os.X_OK):
        sys.exit(f"--pword2vec must be the path of a program, got {pword2vec!r}")

    with scratch_folder() as work:
        scorer = partial(score, pairs=pairs, others=others)
        runner = Runner(corpus, work, scorer, vector_size, window, pword2vec)
        cold = runner.ours("--keep-shards")
        staged_bytes = folder_bytes(cold.folder / "staged")
        # Each of ours next to the peer that it must beat, as the machine's speed drifts.
        defaults = runner.for_seeds(seeds)
        peers = {name: runner.peer(name, seeds[0], like=cold) for name in names}
        more = {COLD: cold, THOROUGH: runner.ours("--effort", THOROUGH)} if full else {}
        runs = peers | defaults | {f"{OURS}, {k}": v for k, v in more.items()}
        tables = {
            "runs": runs_table(runs),
            "sets": sets_table({name: each for name, each in runs.items() if each is not cold}),
            "shards": Table("Our shards, MB").add(f"{staged_bytes / 1e6:,.0f}"),
            "post_processing": post_processing_table(peers, pairs),
        }

    gensim, ours = peers[SKIP_GRAM], list(defaults.values())
    targets = against(SKIP_GRAM, gensim, ours, speedup)
    for name, theirs in gensim.scores.by_set.items():
        margin = MARGIN_ON_SIMLEX if name == "simlex999" else 0
        least = min(each.scores.by_set[name] for each in ours)
        targets[f"{name}: at most {margin} below gensim's"] = least >= theirs - margin
    if pword2vec:
        targets |= against(PWORD2VEC, peers[PWORD2VEC], ours, SPEEDUP_OVER_PWORD2VEC)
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
    table = Table("Trainer", "Seconds", "Speed-up", "Peak GB", "Similarity", "Analogy")
    for name, each in runs.items():
        seconds, peak = each.cost.seconds, each.cost.peak_bytes
        costs = f"{seconds:.1f}", f"{base.cost.seconds / seconds:.1f}", f"{peak / 1e9:.2f}"
        table.add(name, *costs, *each.scores.cells())
    return table


def sets_table(runs: dict[str, Run]) -> Table:
    table = Table("Trainer", *runs[SKIP_GRAM].scores.by_set)
    for name, each in runs.items():
        table.add(name, *(f"{score:.3f}" for score in each.scores.by_set.values()))
    return table


def post_processing_table(peers: dict[str, Run], pairs: Sequence[Path]) -> Table:
    """Shows how much of our lead is due to centring, and to averaging the two tables."""
    table = Table("Similarity, analogy", "As trained", "Centred", "Centred and averaged")
    for name, peer in peers.items():
        if name == PWORD2VEC:  # It saves no contexts.
            continue
        vectors, extras = load_vectors(peer.folder), np.load(peer.folder / EXTRAS)
        words, scores = centred(vectors.vectors, extras["counts"]), [peer.scores]
        for treated in (words, (words + centred(extras["contexts"])) / 2):
            vectors.vectors, vectors.norms = treated, None
            scores.append(score(vectors, pairs))
        table.add(name, *(", ".join(each.cells()) for each in scores))
    return table


def against(
    name: str, peer: Run, runs: list[Run], speedup: float, margin: float = 0
) -> dict[str, bool]:
    slowest = max(each.cost.seconds for each in runs)
    least_lead = min(each.scores.least_lead(peer.scores) for each in runs)
    return {
        f"{speedup:g} times as fast as {name}": peer.cost.seconds >= speedup * slowest,
        f"similarity and analogy at most {margin} below those of {name}": least_lead >= -margin,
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
