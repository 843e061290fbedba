"""Inspects the model that a run continues, `start_from`, before the corpus is staged."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._corpus.options import Tokenizer
from .._corpus.vocabulary import Phrase
from .._io.arrays import row_slices
from .._io.defaults import DEFAULT_VECTOR_SIZE
from .._io.errors import InputError
from .._io.paths import local_path
from .._staging.shards import describe_file
from .._vectors.model_file import SavedWords, read_model
from .._vectors.vectors import Vectors


class Start(NamedTuple):
    """What is known of the starting model before it is loaded."""

    vector_size: int
    words: Sequence[str] = ()
    model: Any = None  # A `Word2Vec`, its file, or a `Vectors`.
    checksum: str | None = None
    average_tables: bool = False
    subwords: bool = False
    phrases: Sequence[Phrase] = ()
    tokenizer: Tokenizer = "words"
    in_place: str | None = None  # "model" or "vectors", if it is the result that the run replaces.


def inspect_start(given: Any, vector_size: int | None, output: str | None) -> Start:
    if given is None:
        return Start(vector_size or DEFAULT_VECTOR_SIZE)
    from .._model.continuing import (  # They need TensorFlow.
        as_start,
        check_same_size,
        words_and_options_of,
    )

    start = as_start(given)
    if isinstance(start, str | os.PathLike):  # It is not loaded yet.
        stored = read_model(local_path(start, "--start-from (start_from)"))
        start, saved, options = stored.path, stored.words, stored.config
        checksum = describe_file(*os.path.split(os.path.abspath(start))).sha256
        size = options["vector_size"]
    else:
        saved, options = words_and_options_of(start)
        arrays = [start.vectors] if isinstance(start, Vectors) else start._tables.read()
        checksum, size = _checksum(saved, arrays), start.vector_size
    check_same_size(size, vector_size)
    kind = "vectors" if isinstance(start, Vectors) else "model"
    return Start(
        vector_size=size,
        words=saved.words,
        model=start,
        checksum=f"sha256 {checksum[:16]}",
        average_tables=options.get("average_tables", False),
        subwords=options.get("subwords", False),
        phrases=saved.phrases,
        tokenizer=_tokenizer_of(start, saved),
        in_place=kind if output and _is_result_in(output, given, checksum) else None,
    )


def lost_tokenizer(line: str) -> list[str]:
    """Stands for the function that a saved model was trained with. Token lists never call it."""
    raise InputError(
        "start_from was trained with a function as its tokenizer, which is not saved; give that "
        "again as tokenizer, or choose another"
    )


def _tokenizer_of(start: Any, saved: SavedWords) -> Tokenizer:
    if saved.tokenizer != "callable":
        return "words" if saved.tokenizer == "none" else saved.tokenizer
    function = getattr(start, "_tokenizer", None)
    return function if callable(function) else lost_tokenizer


def _is_result_in(output: str, given: Any, checksum: str) -> bool:
    """Whether `start_from` names the folder's result, or was loaded from it."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser().resolve()
        return Path(output).resolve() in (path, path.parent)
    with suppress(InputError):
        if isinstance(given, Vectors):
            held = Vectors.load(output, mmap=True)._contents()
            return _checksum(SavedWords.of_vectors(held), [held.vectors]) == checksum
        with (stored := read_model(output)).weights() as arrays:
            return _checksum(stored.words, arrays) == checksum
    return False


def _checksum(saved: SavedWords, arrays: Iterable[Any]) -> str:
    """Of a model or a `Vectors`. The records of stored runs have it, so it must not change."""
    words = {"words": saved.words, "counts": saved.counts}
    digest = hashlib.sha256(json.dumps(words).encode())
    for array in arrays:
        for rows in row_slices(array):
            digest.update(array[rows].tobytes())
    return digest.hexdigest()
