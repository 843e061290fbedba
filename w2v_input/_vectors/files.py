"""Writes vectors in the given format, or in the one that the file's suffix implies.

The vectors in the folder from `train`, with all that belongs to them.

Reads a vector file, and detects its format from its content.
"""

import io
import itertools
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from xopen import xopen

from .._corpus.files import map_npy, naming_errors, unpack
from .._io.arrays import row_slices
from .._io.errors import InputError, check_choice, is_formula, printable, warn
from .._io.files import check_replaceable, replacing
from .._io.folders import MODEL, SUBWORDS, VECTORS, finish_replacing
from .._io.paths import make_folders, reading
from .contents import Contents, Subwords, checked_finite
from .fasttext_format import MAGIC, read_fasttext, warn_of_losses, write_fasttext
from .model_file import SavedModel, keras_class_in, read_model
from .word2vec_format import (
    HEADER,
    LoadOptions,
    RowsInFile,
    format_rows,
    read_binary,
    read_text,
    write_binary,
    write_text,
)

_WRITERS = {"binary": write_binary, "text": write_text}
_BY_SUFFIX = {".bin": "binary", ".txt": "text", ".vec": "text"}
_COMPRESSED = ".gz", ".bz2", ".xz", ".zst"
_OF_OTHER_FORMATS = re.compile(
    r"\.(np[yz]|parquet|pq|arrow|feather|orc|avro|safetensors|h5|hdf5?|keras|pb|tfrecords?|onnx|gguf"
    r"|pth?|ckpt|pkl|pickle|joblib|kv|ftz|magnitude|faiss|mat|rds|[ct]sv|xlsx?|jsonl?|ndjson|xml"
    r"|ya?ml|tab|msgpack|lance|wordvectors|db|sqlite3?|duckdb"
    r"|zip|tar|tgz|7z|rar|lz4|lzma|br|zstd?|gz(ip)?|bz2|xz)"
)
_MAX_ALIKE = 100  # Words that differ only in their kind of white space.
_SCRIPT_NUMBER = re.compile(r"\s*([-+]?[.0-9]+(e[-+]?[0-9]+)?|0[box][0-9a-f]+)?\s*", re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,14}")
_TENSOR, _LABELS, _CONFIG = "vectors.tsv", "metadata.tsv", "projector_config.pbtxt"
_SEPARATORS = re.compile(r"[ \t\n\r\v\f]")  # Each ends a word for one reader or another.
_UNWRITABLE = re.compile(r"^\Z|[\ud800-\udfff]")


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
    words, vectors = contents.words, contents.vectors
    format = (format_by_name(path) or "binary") if format is None else format
    if check_choice("format", format, [*_WRITERS, "fasttext", "projector"]) == "projector":
        _write_projector(path, words, vectors, overwrite)
        return
    check_replaceable(path, overwrite)
    check_writable(words)
    changed = {} if format == "fasttext" else respellings(words)
    with replacing(path) as draft, xopen(draft, "wb", threads=0) as file:
        if format == "fasttext":
            write_fasttext(file, contents)
        else:
            file.write(b"%d %d\n" % vectors.shape)
            for rows in row_slices(vectors):
                names = [changed.get(word, word) for word in words[rows]]
                _WRITERS[format](file, names, checked_finite(words[rows], vectors[rows]))
    if format == "fasttext":
        warn_of_losses(path.name, contents)
    if changed:
        warn(
            f"{path.name} cannot hold spaces in a word, so it has _ for them in {len(changed):,} "
            f"of its words, as in {next(iter(changed.values()))!r:.60}"
        )


def _write_projector(folder: Path, words: Sequence[str], vectors: Any, overwrite: bool) -> None:
    """Writes the files of TensorBoard's projector. It keeps others, such as a run's logs."""
    if not words:
        raise InputError("the projector needs at least one word")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the projector's files need a folder, and {str(folder)!r} is a file")
    paths = [folder / name for name in (_CONFIG, _LABELS, _TENSOR)]
    for path in paths:
        check_replaceable(path, overwrite)
    make_folders(str(folder))
    with ExitStack() as stack:  # All are written before any is replaced, and the config comes last.
        drafts = [stack.enter_context(replacing(path)) for path in paths]
        config, labels, tensor = (
            stack.enter_context(draft.open("w", encoding="utf-8", newline="\n")) for draft in drafts
        )
        config.write(
            f'embeddings {{\n  tensor_name: "vectors"\n  tensor_path: "{_TENSOR}"\n'
            f'  metadata_path: "{_LABELS}"\n}}\n'
        )
        # With a second column no line is blank. The projector skips those, and shifts the rest.
        labels.write("word\trank\n")
        for rank, word in enumerate(words, 1):
            labels.write(f"{_label(word)}\t{rank}\n")
        for rows in row_slices(vectors):
            values = checked_finite(words[rows], vectors[rows])
            tensor.writelines(f"{row}\n" for row in format_rows(values, "\t"))


def _label(word: str) -> str:
    """Returns a word's label. The projector reads no quotes, so an invisible joiner keeps it text.

    Otherwise the projector would show 007 as 7, and a spreadsheet would run =2+2.
    """
    label = printable(_SEPARATORS.sub(" ", word))
    if label.lstrip().startswith('"') or is_formula(label):
        return f"\u2060{label}"
    is_changed = _SCRIPT_NUMBER.fullmatch(label) and not _PLAIN_INTEGER.fullmatch(label)
    return f"{label}\u2060" if is_changed else label


def check_writable(words: Sequence[str]) -> None:
    for word in filter(_UNWRITABLE.search, words):
        raise InputError(f"a file cannot hold the word {word!r:.60}, which is empty or not Unicode")


def underscored(word: str) -> str:
    return _SEPARATORS.sub("_", word)


def respellings(words: Sequence[str]) -> dict[str, str]:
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


_ENDS_IN_NUMBER = re.compile(rb"[ \t][-+.,]?\d[-+.,\deE]*[ \t\r]*$")
_LINES_TO_JUDGE = 20
_OTHER_KINDS = {
    rb"(?s).{24}[\1-\3]\0{3}[\1-\3]\0{3}": "a fastText model from before 2017; give its .vec file",
    rb"\x80[\x02-\x05]": "a pickle, as from gensim's save; write it with save_word2vec_format",
    rb"\x93NUMPY": "a NumPy array, with no words; make Vectors(words, array) of it",
}


def read_vectors(path: Path, options: LoadOptions) -> Contents:
    if os.path.isdir(path):
        finish_replacing(str(path))
        return completed_from(path, checked_model_in(path), _read_file(path / VECTORS, options))
    return _without_repeats(str(path), _read_file(path, options))


def _read_file(path: Path, options: LoadOptions) -> Contents:
    if os.path.isfile(path) and keras_class_in(str(path)):
        raise InputError(f"{str(path)!r} is a Keras model; give {VECTORS}, or use Word2Vec.load")
    with naming_errors(str(path)), path.open("rb") as file:
        if path.is_file() and _is_binary(file.peek()):
            return _read_mapped(str(path), file, options)
        if file.seekable():
            names = [name for name, _ in itertools.islice(unpack(str(path), file), 5)]
            if len(names) != 1:
                raise InputError(f"{str(path)!r} must hold one file, got {names}; unpack it")
            file.seek(0)
        streams = unpack(str(path), file)
        return _read_stream(*next(streams), options)


def _read_stream(name: str, stream: io.BufferedReader, options: LoadOptions) -> Contents:
    head = stream.peek()
    if _is_binary(head):
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            return _read_mapped(name, copy, options)
    for mark, kind in _OTHER_KINDS.items():
        if re.match(mark, head):
            raise InputError(f"{name!r} is not a vector file, but {kind}")
    return Contents(*read_text(name, stream, options))


def _read_mapped(name: str, file: IO[bytes], options: LoadOptions) -> Contents:
    file.seek(0)
    if file.read(len(MAGIC)) == MAGIC:
        return read_fasttext(name, file, options)
    return Contents(*read_binary(name, file, options))


def _is_binary(head: bytes) -> bool:
    """Whether this is fastText's or word2vec's binary format, where few lines end in a number."""
    if not (header := HEADER.match(head)):
        return head.startswith(MAGIC)
    lines = [line for line in head[header.end() :].split(b"\n") if line.strip()][:_LINES_TO_JUDGE]
    # The head may end anywhere in a line, and a long line may be all that it holds.
    written = sum(bool(_ENDS_IN_NUMBER.search(line.rstrip(b" -+"))) for line in lines)
    return 2 * written <= len(lines)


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
