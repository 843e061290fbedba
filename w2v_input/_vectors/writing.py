"""Writes vectors in the given format, or in the one that the file's suffix implies."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._util.arrays import row_slices
from .._util.errors import check_choice, warn
from .._util.storage.files import check_replaceable, replacing
from .binary_format import write_binary
from .cosines import checked_finite
from .projector import write_projector
from .spelling import check_writable, respellings
from .text_format import write_text

_WRITERS = {"binary": write_binary, "text": write_text}
_BY_SUFFIX = {".bin": "binary", ".txt": "text", ".vec": "text"}
# gensim detects compression by these suffixes.
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def format_by_name(path: Path) -> str | None:
    plain = Path(path.stem) if path.suffix in _OPENERS else path
    return _BY_SUFFIX.get(plain.suffix.lower())


def write_vectors(
    path: Path, words: Sequence[str], vectors: Any, format: str | None, overwrite: bool
) -> None:
    format = (format_by_name(path) or "binary") if format is None else format
    if check_choice("format", format, [*_WRITERS, "projector"]) == "projector":
        write_projector(path, words, vectors, overwrite)
        return
    check_replaceable(path, overwrite)
    check_writable(words)
    changed = respellings(words)
    with replacing(path) as draft, _OPENERS.get(path.suffix, open)(draft, "wb") as file:
        file.write(b"%d %d\n" % vectors.shape)
        for rows in row_slices(vectors):
            names = [changed.get(word, word) for word in words[rows]]
            _WRITERS[format](file, names, checked_finite(words[rows], vectors[rows]))
    if changed:
        warn(
            f"{path.name} cannot hold spaces in a word, so it has _ for them in {len(changed):,} "
            f"of its words, as in {next(iter(changed.values()))!r:.60}"
        )
