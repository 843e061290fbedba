"""The commands that apply a model to files of texts or of events: `embed` and `recommend`."""

from collections.abc import Sequence
from typing import Any

from .._corpus.fields import read_documents
from .._corpus.files import NpyWriter
from .._corpus.options import ReadingOptions
from .._io.errors import InputError, as_text_cell, check_choice
from .._io.files import check_replaceable, replacing
from .._io.options import flags
from .._io.paths import local_path
from .._vectors.queries import close_spellings
from .._vectors.recommender import Recommender
from .._vectors.word2vec_format import format_rows
from .output import report, tell
from .vectors import open_vectors

_OF_RANKING = {"topn", "include_seen", "recency"}


def run_embed(
    path: str,
    files: Sequence[str],
    output: str,
    overwrite: bool = False,
    files_encoding: str = "utf-8",
    tokenizer: str = "",
    **options: Any,
) -> None:
    target = local_path(output, "embed")
    suffix = check_choice("the output's suffix", target.suffix.lower(), (".npy", ".tsv"))
    check_replaceable(target, overwrite)
    vectors = open_vectors(path, options)
    if tokenizer:
        vectors.tokenizer = tokenizer
    texts = read_documents(files, ReadingOptions(encoding=files_encoding, **options))
    count = empty = 0
    with replacing(target) as draft, draft.open("wb") as file:
        npy = NpyWriter(file)
        for rows in vectors._embed_in_batches(texts):
            if suffix == ".npy":
                npy.write(rows)
            else:
                file.writelines(f"{row}\n".encode() for row in format_rows(rows, "\t"))
            count += len(rows)
            empty += int((~rows.any(axis=1)).sum())
        if suffix == ".npy":
            npy.finish()
    zeros = f"; {empty:,} are zeros, for texts with no known word" if empty else ""
    report(f"wrote {count:,} vectors to {output}{zeros}")


def run_recommend(
    path: str, items: Sequence[str] = (), log: Sequence[str] = (), among: str = "", **options: Any
) -> None:
    ranking = {name: options.pop(name) for name in _OF_RANKING & options.keys()}
    if log and items:
        raise InputError("give one user's items or --log, and not both")
    if options and not log:
        raise InputError(f"{flags(options)} cannot apply without --log")
    recommender = Recommender.load(path)
    if among:
        ranking["among"] = [
            each.strip() for each in read_documents([among], ReadingOptions(format="text"))
        ]
    if log:
        _, histories = recommender._open_log(log, options, ranking.get("recency"))
        for user, best in recommender._rank(histories, **ranking):
            for item, score in best:
                print(f"{as_text_cell(user)}\t{as_text_cell(item)}\t{score:.3f}")
        return
    if unknown := [item for item in items if item not in recommender]:
        rest = "; these are the popular items" if len(unknown) == len(items) else ""
        hint = close_spellings(unknown[0], recommender.items)
        tell(f"skipped {unknown!r:.200}, which the model does not know{hint}{rest}")
    for item, score in recommender.recommend([items], **ranking)[0]:
        print(f"{as_text_cell(item)}\t{score:.3f}")
