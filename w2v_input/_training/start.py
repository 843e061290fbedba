"""Inspects the model that a run continues, `start_from`, before the corpus is staged."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._reading.options import Tokenizer
from .._shards.contents import describe_file
from .._util.arrays import row_slices, scan
from .._util.defaults import DEFAULT_VECTOR_SIZE
from .._util.errors import InputError
from .._util.storage.paths import local_path
from .._vectors.model_file import read_model
from .._vectors.saved_words import SavedWords
from .._vectors.vectors import Vectors
from .._vocabulary.vocabulary import Phrase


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
    is_in_output: bool = False  # If so, the run's result replaces it.


def inspect_start(given: Any, vector_size: int | None, output: str | None) -> Start:
    if given is None:
        return Start(vector_size or DEFAULT_VECTOR_SIZE)
    from .._model.continuing import (  # They need TensorFlow.
        as_start,
        check_same_size,
        words_and_options_of,
    )

    is_in_output = False
    if isinstance(given, str | os.PathLike):
        path = local_path(given, "--start-from (start_from)").resolve()
        is_in_output = output is not None and Path(output).resolve() in (path, path.parent)
    if isinstance(given := as_start(given), str | os.PathLike):  # It is not loaded yet.
        given, options, _, saved, _ = read_model(given)
        checksum = describe_file(*os.path.split(os.path.abspath(given))).sha256
        size = options["vector_size"]
    else:
        saved, options = words_and_options_of(given)
        checksum, size = _checksum(given, saved), given.vector_size
    function = getattr(given, "_tokenizer", None) or lost_tokenizer
    tokenizer = {"callable": function, "none": "words"}.get(saved.tokenizer, saved.tokenizer)
    check_same_size(size, vector_size)
    return Start(
        vector_size=size,
        words=saved.words,
        model=given,
        checksum=f"sha256 {checksum[:16]}",
        average_tables=options.get("average_tables", False),
        subwords=options.get("subwords", False),
        phrases=saved.phrases,
        tokenizer=tokenizer if tokenizer != "callable" else lost_tokenizer,
        is_in_output=is_in_output,
    )


def lost_tokenizer(line: str) -> list[str]:
    """Stands for the function that a saved model was trained with. Token lists never call it."""
    raise InputError(
        "start_from was trained with a function as its tokenizer, which is not saved; give that "
        "again as tokenizer, or choose another"
    )


def _checksum(old: Any, saved: SavedWords) -> str:
    """Of a model or a `Vectors`. The records of stored runs have it, so it must not change."""
    words = {"words": saved.words, "counts": saved.counts}
    digest = hashlib.sha256(json.dumps(words).encode())
    if isinstance(old, Vectors):
        slices: Iterable[Any] = (old.vectors[rows] for rows in row_slices(old.vectors))
    else:
        slices = (rows for weight in old._tables.read() for rows in scan(weight))
    for rows in slices:
        digest.update(rows.tobytes())
    return digest.hexdigest()
