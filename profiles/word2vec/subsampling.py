"""Scores `train` with other thresholds for the subsampling of frequent words."""

from collections.abc import Sequence
from typing import Annotated

from ..common.options import Corpus, Others, Pairs
from ..common.processes import run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors, score


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    others: Others = (),
    samples: Annotated[Sequence[str], "values of train's --sample"] = ("1e-4", "1e-3"),
) -> Report:
    names = [path.stem for path in others]
    table = Table("`--sample`", "Similarity", "Analogy", *names)
    for sample in samples:
        with scratch_folder() as folder:
            run_cli("train", corpus, "-o", folder, "--sample", sample)
            scores = score(load_vectors(folder), pairs, others)
        table.add(sample, *scores.cells(*names))
    return Report({"scores": table})
