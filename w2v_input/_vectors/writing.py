"""Writes word2vec's two formats, and the files of TensorBoard's projector."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .._arrays import row_blocks
from .._errors import InputError, check_choice, warn
from .._storage.files import check_replaceable, replacing
from .binary_format import write_binary
from .cosines import checked_finite
from .text_format import spelled_rows, write_text

FORMATS = ("binary", "text", "projector")

_SEPARATORS = re.compile(r"[ \t\n\r\v\f]")  # Each ends a word for one reader or another.
_UNWRITABLE = re.compile(r"^\Z|[\ud800-\udfff]")
_SCRIPT_NUMBER = re.compile(r"\s*([-+]?[.0-9]+(e[-+]?[0-9]+)?|0[box][0-9a-f]+)?\s*", re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,14}")
_TENSOR, _LABELS, _CONFIG = "vectors.tsv", "metadata.tsv", "projector_config.pbtxt"


def write_vectors(
    path: Path, words: Sequence[str], vectors: Any, format: str, overwrite: bool
) -> None:
    if check_choice("format", format, FORMATS) == "projector":
        _write_projector(path, words, vectors, overwrite)
    else:
        _write_word2vec(path, words, vectors, format, overwrite)


def _write_word2vec(
    path: Path, words: Sequence[str], vectors: Any, format: str, overwrite: bool
) -> None:
    check_replaceable(path, overwrite)
    changed = check_writable(words)
    write = write_binary if format == "binary" else write_text
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"%d %d\n" % vectors.shape)
        for names, block in _finite_blocks(words, vectors):
            write(file, list(map(spelled_for_files, names)), block)
    if changed:
        warn(
            f"{path.name} cannot hold spaces in a word, so it has _ for them in {len(changed):,} "
            f"of its words, as in {spelled_for_files(changed[0])!r}"
        )


def spelled_for_files(word: str) -> str:
    return _SEPARATORS.sub("_", word)


def check_writable(words: Sequence[str]) -> list[str]:
    """Returns the words that a word2vec file spells differently."""
    for word in filter(_UNWRITABLE.search, words):
        raise InputError(f"a file cannot hold the word {word!r}, which is empty or not Unicode")
    if changed := list(filter(_SEPARATORS.search, words)):
        [(spelled, times)] = Counter(map(spelled_for_files, words)).most_common(1)
        if times > 1:
            first, second, *_ = (word for word in words if spelled_for_files(word) == spelled)
            raise InputError(
                f"word2vec files have _ for a space, so they cannot tell {first!r} from "
                f"{second!r}; rename one of them"
            )
    return changed


def _write_projector(folder: Path, words: Sequence[str], vectors: Any, overwrite: bool) -> None:
    """Other files may be in the folder: it can be the log folder of a run."""
    if not words:
        raise InputError("the projector needs at least one word")
    paths = [folder / name for name in (_CONFIG, _LABELS, _TENSOR)]
    for path in paths:
        check_replaceable(path, overwrite)
    os.makedirs(folder, exist_ok=True)
    with ExitStack() as stack:  # All are written before any is replaced, and the config comes last.
        drafts = [stack.enter_context(replacing(path)) for path in paths]
        config, labels, tensor = (
            stack.enter_context(draft.open("w", encoding="utf-8", errors="replace", newline="\n"))
            for draft in drafts
        )
        config.write(
            f'embeddings {{\n  tensor_name: "vectors"\n  tensor_path: "{_TENSOR}"\n'
            f'  metadata_path: "{_LABELS}"\n}}\n'
        )
        # With a second column no line is blank. The projector skips those, and shifts the rest.
        labels.write("word\trank\n")
        for rank, word in enumerate(words, 1):
            labels.write(f"{_label(word)}\t{rank}\n")
        for _, block in _finite_blocks(words, vectors):
            tensor.writelines(f"{row}\n" for row in spelled_rows(block, "\t"))


def _label(word: str) -> str:
    """The projector would show 007 as 7, unless an invisible word joiner keeps it text."""
    label = _SEPARATORS.sub(" ", word)
    is_changed = _SCRIPT_NUMBER.fullmatch(label) and not _PLAIN_INTEGER.fullmatch(label)
    return f"{label}\u2060" if is_changed else label


def _finite_blocks(words: Sequence[str], vectors: Any) -> Iterator[tuple[Sequence[str], NDArray]]:
    for rows in row_blocks(vectors):
        yield words[rows], checked_finite(words[rows], vectors[rows])
