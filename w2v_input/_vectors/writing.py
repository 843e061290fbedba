"""Writes vectors in the given format, or in the one that the file's suffix implies."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from xopen import xopen

from .._util.arrays import row_slices
from .._util.errors import InputError, check_choice, warn
from .._util.printable import is_formula, printable
from .._util.storage.files import check_replaceable, replacing
from .._util.storage.paths import make_folders
from .binary_format import write_binary
from .contents import Contents
from .cosines import checked_finite
from .fasttext_format import warn_of_losses, write_fasttext
from .text_format import format_rows, write_text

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
