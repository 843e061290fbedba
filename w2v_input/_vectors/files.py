"""Saves and loads vectors: a file, a folder for another program, or that of `train`.

In saving, the name chooses the format. In loading, the content does.
"""

import itertools
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from xopen import xopen

from .._corpus.files import is_packed, map_npy, naming_errors, unpack
from .._io.errors import InputError, check_choice, is_formula, printable, warn
from .._io.files import check_replaceable, closing_files_on_error, replacing
from .._io.folders import MODEL, SUBWORDS, VECTORS, check_finished, finish_replacing
from .._io.paths import make_folders, reading
from .contents import Contents, Subwords
from .fasttext_format import MAGIC, read_fasttext, write_fasttext
from .model_file import SavedModel, read_model
from .word2vec_format import (
    LoadOptions,
    RowsInFile,
    format_rows,
    is_binary,
    read_binary,
    read_text,
    write_binary,
    write_text,
)

_WRITERS = {"binary": write_binary, "text": write_text, "fasttext": write_fasttext}
_BY_SUFFIX = {".bin": "binary", ".txt": "text", ".vec": "text"}
_COMPRESSED = ".gz", ".bz2", ".xz", ".zst"
_OF_OTHER_FORMATS = re.compile(
    r"\.(np[yz]|parquet|pq|arrow|feather|orc|avro|safetensors|h5|hdf5?|keras|pb|tfrecords?|onnx|gguf"
    r"|pth?|ckpt|pkl|pickle|joblib|kv|ftz|magnitude|faiss|mat|rds|[ct]sv|xlsx?|jsonl?|ndjson|xml"
    r"|ya?ml|tab|msgpack|lance|wordvectors|db|sqlite3?|duckdb"
    r"|zip|tar|tgz|7z|rar|lz4|lzma|br|zstd?|gz(ip)?|bz2|xz)"
)
_MAX_ALIKE = 100  # Words that differ only in their kind of white space.
_JS_NUMBER = re.compile(r"\s*([-+]?[.0-9]+(e[-+]?[0-9]+)?|0[box][0-9a-f]+)?\s*", re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,14}")
_PROJECTOR_CONFIG = (
    b'embeddings {\n  tensor_name: "vectors"\n  tensor_path: "vectors.tsv"\n'
    b'  metadata_path: "metadata.tsv"\n}\n'
)
_SEPARATORS = re.compile(r"[ \t\n\r\v\f]")  # Each ends a word for one reader or another.
_UNWRITABLE = re.compile(r"^\Z|[\ud800-\udfff]")
_ADVICE = "copy the folder again, or take the vectors from its model: Word2Vec.load(folder).vectors"
_OTHER_KINDS = {  # By their first bytes.
    rb"(?s).{24}[\1-\3]\0{3}[\1-\3]\0{3}": "a fastText model from before 2017; give its .vec file",
    rb"\x80[\x02-\x05]": "a pickle, as from gensim's save; write it with save_word2vec_format",
    rb"\x93NUMPY": "a NumPy array, with no words; make Vectors(words, array) of it",
}


def format_by_name(path: Path) -> str | None:
    """Returns the format that the name asks for, if any. Refuses one that is not written here."""
    is_compressed = path.suffix in _COMPRESSED
    suffix = Path(path.stem if is_compressed else path).suffix.lower()
    if _OF_OTHER_FORMATS.fullmatch(suffix):
        raise InputError(
            f"vectors are not saved as {suffix}; give a name in .bin or .txt, or a format "
            "(--format). For the bare matrix, save vectors.vectors with NumPy or another library"
        )
    return _BY_SUFFIX.get(suffix, "binary" if is_compressed else None)


def write_vectors(path: Path, contents: Contents, format: str | None, overwrite: bool) -> None:
    """Writes a file or a folder. Without a `format`, the name chooses it."""
    format = (format_by_name(path) or "binary") if format is None else format
    check_choice("format", format, [*_WRITERS, "projector", "model2vec"])
    if format == "projector":
        _write_folder(path, _projector_files(contents), overwrite)
    elif format == "model2vec":
        from .model2vec_format import model2vec_files  # Late: the other formats need no Numba.

        _write_folder(path, model2vec_files(contents), overwrite)
    else:
        _write_file(path, contents, format, overwrite)


def _write_file(path: Path, contents: Contents, format: str, overwrite: bool) -> None:
    check_replaceable(path, overwrite)
    check_writable(contents.words)
    changed = {} if format == "fasttext" else _respellings(contents.words)
    words = [changed.get(word, word) for word in contents.words]
    with replacing(path) as draft, xopen(draft, "wb", threads=0) as file:
        _WRITERS[format](file, contents._replace(words=words))
    if changed:
        warn(
            f"{path.name} cannot hold spaces in a word, so it has _ for them in {len(changed):,} "
            f"of its words, as in {next(iter(changed.values()))!r:.60}"
        )


def _write_folder(folder: Path, files: Mapping[str, Iterable[bytes]], overwrite: bool) -> None:
    """Replaces no file until all are written, and keeps others, such as a run's logs."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"this format's files need a folder, and {str(folder)!r} is a file")
    for name in files:
        check_replaceable(folder / name, overwrite)
    make_folders(str(folder))
    with ExitStack() as drafts:
        for name, pieces in files.items():
            with drafts.enter_context(replacing(folder / name)).open("wb") as file:
                file.writelines(pieces)


def _projector_files(contents: Contents) -> dict[str, Iterable[bytes]]:
    """Returns the name and the lines of each file of TensorBoard's projector."""
    if not contents.words:
        raise InputError("the projector needs at least one word")
    # With a second column no line is blank. The projector skips those, and shifts the rest.
    labels = (f"{_label(word)}\t{rank}\n".encode() for rank, word in enumerate(contents.words, 1))
    rows = (row for _, vectors in contents.pieces() for row in format_rows(vectors, "\t"))
    return {
        "projector_config.pbtxt": [_PROJECTOR_CONFIG],
        "metadata.tsv": itertools.chain([b"word\trank\n"], labels),
        "vectors.tsv": (f"{row}\n".encode() for row in rows),
    }


def _label(word: str) -> str:
    """Returns a word's label, with an invisible joiner where it must stay text.

    The projector has no quoting, and JavaScript would show 007 as 7. A spreadsheet would run =2+2.
    """
    label = printable(_SEPARATORS.sub(" ", word))
    if label.lstrip().startswith('"') or is_formula(label):
        return f"\u2060{label}"
    is_changed = _JS_NUMBER.fullmatch(label) and not _PLAIN_INTEGER.fullmatch(label)
    return f"{label}\u2060" if is_changed else label


def check_writable(words: Sequence[str]) -> None:
    for word in filter(_UNWRITABLE.search, words):
        raise InputError(f"a file cannot hold the word {word!r:.60}, which is empty or not Unicode")


def underscored(word: str) -> str:
    return _SEPARATORS.sub("_", word)


def _respellings(words: Sequence[str]) -> dict[str, str]:
    """Gives each word with white space a unique spelling with _, whatever the words' order.

    word2vec's formats cannot escape white space.
    """
    changed = dict.fromkeys(sorted(filter(_SEPARATORS.search, words)), "")
    taken = {*words} if changed else set()
    for word in changed:
        spelled = underscored(word)
        while spelled in taken:
            spelled += "_"
            if len(spelled) > len(word) + _MAX_ALIKE:
                raise InputError(f"over {_MAX_ALIKE} words would be spelled like {word!r:.60}")
        changed[word] = spelled
        taken.add(spelled)
    return changed


def write_into(folder: Path, contents: Contents) -> dict[str, int]:
    """Writes the vectors and their subwords. Returns their checksums, for the model to keep."""
    _write_file(folder / VECTORS, contents, "binary", overwrite=False)
    if contents.subwords:
        np.save(folder / SUBWORDS, contents.subwords.table)
    names = [VECTORS, SUBWORDS] if contents.subwords else [VECTORS]
    return {name: checksum_of(folder / name) for name in names}


def check_files_beside(model: SavedModel) -> None:
    """Checks the vectors and subwords in a model's folder against its checksums."""
    for name in (VECTORS, SUBWORDS):
        if name not in model.checksums:
            continue
        path = Path(model.path).with_name(name)
        if not path.exists():
            raise InputError(f"{str(path)!r} is missing; {_ADVICE}")
        if checksum_of(path) != model.checksums[name]:
            raise InputError(
                f"{str(path)!r} is damaged or was replaced: it does not match its checksum in "
                f"{MODEL}; {_ADVICE}"
            )


def checksum_of(path: Path) -> int:
    crc = 0
    with reading(str(path)), path.open("rb") as file:
        while piece := file.read(1 << 20):
            crc = zlib.crc32(piece, crc)
    return crc


@closing_files_on_error()
def read_vectors(path: Path, options: LoadOptions) -> Contents:
    """Reads a file or a folder from `train`. A binary file's vectors and subwords stay on disk."""
    if os.path.isdir(path):
        return _read_folder(path, options)
    return _without_repeats(str(path), _read_file(str(path), options))


def _read_folder(folder: Path, options: LoadOptions) -> Contents:
    """Reads the vectors and subwords, and the rest from their model."""
    finish_replacing(str(folder))
    check_finished(str(folder))
    name = str(folder / VECTORS)
    model = None
    if (folder / MODEL).exists():
        try:
            model = read_model(folder, check_weights=False)
        except InputError as error:
            raise InputError(f"{error}; for the bare vectors, give {name!r}") from error
        check_files_beside(model)

    found = _read_file(name, options)
    width = found.vectors.shape[1]
    path = folder / SUBWORDS
    if path.exists():
        table = map_npy(str(path))
        is_stray = model and model.checksums and SUBWORDS not in model.checksums
        if is_stray or table.shape[1:] != (width,) or table.dtype.kind != "f" or not len(table):
            raise InputError(f"{str(path)!r} does not hold these vectors' subwords; {_ADVICE}")
        found = found._replace(subwords=Subwords(table))
    if model is None:
        return found

    saved = model.words
    as_given = {spelled: word for word, spelled in _respellings(saved.words).items()}
    words = [as_given.get(word, word) for word in found.words]
    count_of = dict(zip(saved.words, saved.vocabulary().counts.tolist(), strict=True))
    # An old model has no checksums, so only this can reveal another run's file.
    if width != model.config["vector_size"] or {*words} - count_of.keys():
        raise InputError(f"{name!r} is not that of the model beside it; {_ADVICE}")
    counts = np.array([count_of[word] for word in words], np.int64) if saved.has_counts else None
    return Contents(words, found.vectors, counts, found.subwords, saved.tokenizer, saved.phrases)


def _read_file(path: str, options: LoadOptions) -> Contents:
    """Reads any format. To be mapped, a compressed binary file is unpacked first."""
    with naming_errors(path), open(path, "rb") as file:
        if file.seekable():  # A pipe cannot be read twice, and is no zip archive.
            names = [name for name, _ in itertools.islice(unpack(path, file), 5)]
            if len(names) > 1 and path.endswith(".keras"):
                raise InputError(f"{path!r} is a Keras model; give {VECTORS}, or use Word2Vec.load")
            if len(names) != 1:
                raise InputError(f"{path!r} must hold one file, got {names}; unpack it")
            file.seek(0)

        streams = unpack(path, file)
        name, stream = next(streams)
        head = stream.peek()
        if head.startswith(MAGIC) or is_binary(head):
            read_mapped = read_fasttext if head.startswith(MAGIC) else read_binary
            if os.path.isfile(path) and not is_packed(path):
                return read_mapped(name, file, options)
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                return read_mapped(name, copy, options)
        for mark, kind in _OTHER_KINDS.items():
            if re.match(mark, head):
                raise InputError(f"{name!r} is not a vector file, but {kind}")
        return read_text(name, stream, options)


def _without_repeats(name: str, found: Contents) -> Contents:
    """Drops repeated words and keeps the first of each, as gensim does."""
    words, vectors, counts = found.words, found.vectors, found.counts
    if len({*words}) == len(words):
        return found
    first: dict[str, int] = {}
    repeated = [word for row, word in enumerate(words) if first.setdefault(word, row) != row]
    example = f"{repeated[0]!r:.60}"
    warn(f"{name!r} repeats {len(repeated):,} words, such as {example}; the first is kept")
    rows = list(first.values())
    vectors = vectors.only(rows) if isinstance(vectors, RowsInFile) else vectors[rows]
    counts = None if counts is None else counts[rows]
    return found._replace(words=list(first), vectors=vectors, counts=counts)
