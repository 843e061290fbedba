"""Scores `train --phrases` on analogies of phrases, against gensim's `Phrases`."""

from pathlib import Path
from typing import Annotated

from ..common.options import Corpus, Keep, Pairs
from ..common.processes import VECTORS, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors, score
from .jobs import run_job

MARGIN = 0.01
PEER, PLAIN, JOINED = "gensim, with `Phrases`", "w2v_input", "w2v_input, with `--phrases`"


def run(
    corpus: Corpus,
    questions: Annotated[Path, "analogies of phrases, in the format of the Google questions"],
    pairs: Pairs = (),
    keep: Keep = "",
) -> Report:
    with scratch_folder() as work:
        folders = {
            PEER: Path(keep or work / "peer"),
            PLAIN: work / "plain",
            JOINED: work / "joined",
        }
        run_cli("train", corpus, "-o", folders[PLAIN])
        run_cli("train", corpus, "-o", folders[JOINED], "--phrases")
        if not (folders[PEER] / VECTORS).exists():
            run_job("phrases", corpus, folders[PEER])
        vectors = {name: load_vectors(folder) for name, folder in folders.items()}

    right, covered = {}, {}
    for name, each in vectors.items():
        total = each.evaluate_word_analogies(str(questions), len(each))[1][-1]
        right[name], covered[name] = {*total["correct"]}, {*total["correct"], *total["incorrect"]}
    both = covered[PEER] & covered[JOINED]
    scores = {name: score(each, pairs) for name, each in vectors.items()}
    accuracy = {name: len(right[name]) / max(1, len(covered[name])) for name in vectors}
    runs = Table("Trainer", "Words", "Similarity", "Analogy")
    for name, each in vectors.items():
        runs.add(name, f"{len(each):,}", *scores[name].cells())
    asked = Table("Trainer", "Covered", "Right", "Accuracy", "Right of those that both cover")
    for name in (PEER, JOINED):
        counts = f"{len(covered[name]):,}", f"{len(right[name]):,}"
        asked.add(
            name, *counts, f"{accuracy[name]:.3f}", f"{len(right[name] & both)} of {len(both)}"
        )
    targets = {
        "as many right answers as gensim": len(right[JOINED]) >= len(right[PEER]),
        "gensim's accuracy": accuracy[JOINED] >= accuracy[PEER],
        f"word scores within {MARGIN}": scores[JOINED].least_lead(scores[PLAIN]) >= -MARGIN,
    }
    return Report({"runs": runs, "questions": asked}, targets)
