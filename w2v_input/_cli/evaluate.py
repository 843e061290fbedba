"""`w2v-input evaluate`."""

import math
from collections.abc import Sequence
from typing import Any

from .._util.errors import InputError
from .._vectors.question_files import read_questions
from .._vectors.scoring import USUAL_RESTRICTION, Score, Scorer
from .querying import open_vectors

_HEADER = ("file", "metric", "score", "pearson", "covered", "of", "coverage")


def run(
    path: str,
    files: Sequence[str],
    *,
    restrict_vocab: int = USUAL_RESTRICTION,
    case_sensitive: bool = False,
    sections: bool = False,
    files_encoding: str = "utf-8",
    **options: Any,
) -> None:
    questions = {file: read_questions(file, files_encoding) for file in files}
    vectors = open_vectors(path, options)
    scorer = Scorer(vectors.index_to_key, vectors.vectors, restrict_vocab, not case_sensitive)
    scores = {file: scorer.score(each) for file, each in questions.items()}
    rows = [_HEADER]
    for file, score in scores.items():
        rows.append(_row(file, score))
        if sections:
            rows += [_row(f"  {name}", part) for name, part in score.sections.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(*map(str.ljust, row[:2], widths), *map(str.rjust, row[2:], widths[2:]), sep="  ")
    for file, score in scores.items():
        if math.isnan(score.value):
            raise InputError(f"too few questions of {file!r} are covered to give a score")


def _row(name: str, score: Score) -> tuple[str, str, str, str, str, str, str]:
    value, pearson = (
        "-" if each is None or math.isnan(each) else f"{each:.4f}"
        for each in (score.value, score.pearson)
    )
    covered, total = str(score.covered), str(score.total)
    return name, score.metric, value, pearson, covered, total, f"{score.coverage:.1%}"
