"""The vectors in the folder from `train`, with all that belongs to them."""

import zlib
from pathlib import Path

import numpy as np

from .._reading.npy import map_npy
from .._util.errors import InputError
from .._util.storage.names import MODEL, SUBWORDS, VECTORS
from .._util.storage.paths import reading
from .contents import Contents
from .model_file import SavedModel, read_model
from .subwords import Subwords
from .writing import respellings, write_vectors

_ADVICE = "copy the folder again, or take the vectors from its model: Word2Vec.load(folder).vectors"


def write_into(folder: Path, contents: Contents) -> dict[str, int]:
    """Writes the vectors and their subwords. Returns their checksums, for the model to keep."""
    write_vectors(folder / VECTORS, contents, "binary", overwrite=False)
    if contents.subwords:
        np.save(folder / SUBWORDS, contents.subwords.table)
    names = [VECTORS, SUBWORDS] if contents.subwords else [VECTORS]
    return {name: checksum_of(folder / name) for name in names}


def checked_model_in(folder: Path) -> SavedModel | None:
    """Returns the folder's model, if it has one, once the files beside it match its checksums."""
    if not (folder / MODEL).exists():
        return None
    try:
        model = read_model(folder, check_weights=False)
    except InputError as error:
        raise InputError(
            f"{error}; for the bare vectors, give {str(folder / VECTORS)!r}"
        ) from error
    check_files_beside(model)
    return model


def check_files_beside(model: SavedModel) -> None:
    for name in (VECTORS, SUBWORDS):
        path = Path(model.path).with_name(name)
        if name in model.checksums and not path.exists():
            raise InputError(f"{str(path)!r} is missing; {_ADVICE}")
        if name in model.checksums and checksum_of(path) != model.checksums[name]:
            raise InputError(
                f"{str(path)!r} is damaged or was replaced: it does not match its checksum in "
                f"{MODEL}; {_ADVICE}"
            )


def completed_from(folder: Path, model: SavedModel | None, plain: Contents) -> Contents:
    """Adds the subwords, the words' true spellings and counts, the tokenizer and the phrases."""
    found = plain._replace(subwords=_read_subwords(folder, model, plain.vectors.shape[1]))
    if model is None:
        return found
    saved = model.words
    as_given = {spelled: word for word, spelled in respellings(saved.words).items()}
    words = [as_given.get(word, word) for word in plain.words]
    count_of = dict(zip(saved.words, saved.vocabulary().counts.tolist(), strict=True))
    # All that shows another run's file, where the model is too old to have checksums.
    if plain.vectors.shape[1] != model.config["vector_size"] or {*words} - count_of.keys():
        raise InputError(f"{str(folder / VECTORS)!r} is not that of the model beside it; {_ADVICE}")
    counts = np.array([count_of[word] for word in words], np.int64) if saved.has_counts else None
    return found._replace(
        words=words, counts=counts, tokenizer=saved.tokenizer, phrases=saved.phrases
    )


def _read_subwords(folder: Path, model: SavedModel | None, width: int) -> Subwords | None:
    if not (path := folder / SUBWORDS).exists():
        return None
    table = map_npy(str(path))
    is_stray = model and model.checksums and SUBWORDS not in model.checksums
    if is_stray or table.shape[1:] != (width,) or table.dtype.kind != "f" or not len(table):
        raise InputError(f"{str(path)!r} does not hold these vectors' subwords; {_ADVICE}")
    return Subwords(table)


def checksum_of(path: Path) -> int:
    crc = 0
    with reading(str(path)), path.open("rb") as file:
        while piece := file.read(1 << 20):
            crc = zlib.crc32(piece, crc)
    return crc
