"""Inspects the model that a run continues, `start_from`, before the corpus is staged."""

import hashlib
import os
from typing import Any, NamedTuple

from .._shards.contents import describe_file
from .._util.arrays import scan
from .._util.defaults import DEFAULT_VECTOR_SIZE
from .._util.errors import InputError
from .._util.storage.keras_archive import check_saved_model, model_file, read_member
from .._util.storage.paths import local_path


class Start(NamedTuple):
    """What is known of the starting model before it is loaded."""

    vector_size: int
    vocab_size: int = 0
    model: Any = None  # A `Word2Vec`, or its file.
    checksum: str | None = None
    average_tables: bool = False


def inspect_start(given: Any, vector_size: int | None) -> Start:
    if given is None:
        return Start(vector_size or DEFAULT_VECTOR_SIZE)
    from .._model.continuing import check_same_size  # Only now: they import TensorFlow.
    from .._model.word2vec import Word2Vec

    if isinstance(given, Word2Vec):
        config, digest = given.get_config(), hashlib.sha256(given._vocabulary.encode())
        for rows in (rows for weight in given._tables.read() for rows in scan(weight)):
            digest.update(rows.tobytes())
        checksum = digest.hexdigest()
    else:
        given = _checked_file(given)
        config = read_member(given, "config.json")["config"]
        checksum = describe_file(*os.path.split(os.path.abspath(given))).sha256
    check_same_size(config["vector_size"], vector_size)
    sizes = config["vector_size"], config["vocab_size"]
    return Start(*sizes, given, f"sha256 {checksum[:16]}", config.get("average_tables", False))


def _checked_file(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"start_from must be a Word2Vec or its file, got {path!r:.60}")
    file = model_file(local_path(path, "--start-from (start_from)"))
    if os.path.isfile(file) and not file.endswith(".keras"):
        raise InputError(
            "--start-from (start_from) needs a .keras file or the folder that train wrote, "
            f"got {file!r}; a vector file lacks the context table"
        )
    check_saved_model(file)
    return file
