"""The commands that query vectors. They import neither TensorFlow nor Numba."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from .._corpus.files import has_capitals, normalize
from .._corpus.options import ReadingOptions
from .._io.errors import InputError, as_text_cell, check_choice
from .._io.files import check_replaceable, replacing
from .._io.paths import local_path
from .._vectors.files import format_by_name, underscored
from .._vectors.scoring import USUAL_RESTRICTION, Score, Scorer, read_questions
from .._vectors.vectors import Vectors
from .._vectors.word2vec_format import LoadOptions
from .output import report, tell

_HEADER = ("file", "metric", "score", "pearson", "covered", "of", "coverage")
_NEIGHBOURS_SHOWN = 4
_KINDS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def run_similar(path: str, word: str, **options: Any) -> None:
    vectors = open_vectors(path, options)
    ranking = vectors.most_similar(word := _known_spelling(word, vectors), **options)
    if word not in vectors:
        tell(f"{word!r:.60} is not in the vocabulary, so its vector comes from its subwords")
    for neighbour, cosine in ranking:
        print(f"{as_text_cell(neighbour)}\t{cosine:.3f}")


def run_compare(path: str, other: str, **options: Any) -> None:
    second = open_vectors(other, dict(options))
    first = open_vectors(path, options)
    for word, cosine in first.most_changed(second, **options):
        near = (side.most_similar(word, topn=_NEIGHBOURS_SHOWN) for side in (first, second))
        lists = (as_text_cell(", ".join(neighbour for neighbour, _ in each)) for each in near)
        print(as_text_cell(word), f"{cosine:.3f}", *lists, sep="\t")


def run_evaluate(
    path: str,
    files: Sequence[str],
    *,
    restrict_vocab: int = USUAL_RESTRICTION,
    case_sensitive: bool = False,
    sections: bool = False,
    files_encoding: str = "utf-8",
    **options: Any,
) -> None:
    given = {name: options.pop(name, None) for name in ("errors", "separator", "header", "columns")}
    layout = ReadingOptions(encoding=files_encoding, **given)
    questions = {file: read_questions(file, layout) for file in files}
    vectors = open_vectors(path, options)
    scorer = Scorer(vectors.index_to_key, vectors.vectors, restrict_vocab, not case_sensitive)
    scores = {file: scorer.score(each) for file, each in questions.items()}
    rows = [_HEADER]
    for file, score in scores.items():
        rows.append(_row(as_text_cell(file), score))
        if sections:
            rows += [_row(f"  {as_text_cell(name)}", part) for name, part in score.sections.items()]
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


def run_export(
    path: str,
    output: str,
    format: str | None = None,
    subwords: bool = False,
    align_to: str = "",
    **options: Any,
) -> None:
    format = format or format_by_name(Path(output)) or "projector"
    if subwords and format != "fasttext":
        raise InputError(f"--subwords needs --format fasttext, since {format} cannot hold them")
    source, target = (local_path(each, "export").resolve() for each in (path, output))
    is_in_place = source in (target, target.parent)  # A mapped file cannot be replaced everywhere.
    vectors = open_vectors(path, options, mmap=not is_in_place)
    if align_to:
        vectors = vectors.align_to(Vectors.load(align_to, mmap=True))
    if subwords and not vectors._subwords:
        vectors = vectors.with_subwords()
    vectors.save(output, format=format, **options)
    report(f"wrote {len(vectors):,} vectors to {output}")
    if vectors._subwords and format != "fasttext":
        report("their subwords are left out; --format fasttext can hold them")
    if format == "projector":
        report(f"see them with: tensorboard --logdir {shlex.quote(output)}")


def run_plot(
    path: str, words: Sequence[str], output: str, overwrite: bool = False, **options: Any
) -> None:
    picture = local_path(output, "a plot")
    check_choice("the picture's suffix", picture.suffix.lower(), _KINDS)
    check_replaceable(picture, overwrite)
    vectors = open_vectors(path, options)
    figure = vectors.plot([_known_spelling(word, vectors) for word in words], **options)
    with replacing(picture) as draft:
        figure.savefig(draft)
    report(f"wrote {output}")


def open_vectors(path: str, options: dict[str, Any], mmap: bool = True) -> Vectors:
    """Loads the vectors, and removes the options that it used from `options`."""
    names = {field.name for field in fields(LoadOptions)} & options.keys()
    return Vectors.load(path, mmap=mmap, **{name: options.pop(name) for name in names})


def _known_spelling(word: str, vectors: Vectors) -> str:
    """Returns the word as typed, or else as tokenizing or saving would have spelled it."""
    spellings = word, underscored(word), normalize(word), underscored(normalize(word)), word.lower()
    if known := next(filter(vectors.__contains__, spellings), None):
        return known
    # Also for a fastText file, whose subwords would spell out capitals that it has never seen.
    return spellings[3] if vectors._subwords and not has_capitals(vectors) else word
