"""Reads, writes and validates the manifest of a staged folder. docs/format.md describes it.

The manifest is a "signed" JSON file: one that holds the SHA-256 of its own content.
"""

import hashlib
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from .._corpus.vocabulary import TOKENIZERS
from .._io.arrays import narrowest_dtype
from .._io.defaults import RECIPES, kind_in
from .._io.errors import (
    MAX_IDS,
    InputError,
    check_choice,
    check_integer,
    check_number,
    check_version,
)
from .._io.folders import MANIFEST, PART, SHARD, VOCABULARY, finish_replacing, is_being_written
from .._io.paths import entries, exists, join, opened, reading, remove

FORMAT = "w2v_input.shards"
VERSION = 3
MATRICES = "positive", "negative", "reverse"
RECORD_OVERHEAD = 16  # A TFRecord's length and two checksums.


@dataclass(frozen=True)
class File:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Shard(File):
    """A file with a block of a matrix. Both ranges are (start, stop)."""

    rows: tuple[int, int]
    columns: tuple[int, int]

    @classmethod
    def parse(cls, content: dict[str, Any]) -> "Shard":
        if not SHARD.fullmatch(content["name"]):  # This keeps every path inside the folder.
            raise ValueError(f"{content['name']!r} is not the name of a shard")
        ranges: dict[str, Any] = {key: _pair(key, content[key]) for key in ("rows", "columns")}
        return cls(**content | ranges)


@dataclass(frozen=True)
class Matrix:
    shape: tuple[int, int]
    dtype: str
    tile_rows: int
    shards: list[Shard]

    def shards_of(self, columns: slice) -> list[Shard]:
        """Returns the shards that hold any of these columns."""
        start, stop, _ = columns.indices(self.shape[1])
        return [each for each in self.shards if each.columns[0] < stop and start < each.columns[1]]

    def tiles(self, rows: tuple[int, int]) -> int:
        """Returns the number of tiles (TFRecord records) in a shard of these rows."""
        return -((rows[0] - rows[1]) // self.tile_rows)


@dataclass(frozen=True)
class Manifest:
    vocab_size: int
    context_size: int | None  # None when the contexts are the same words.
    cohort_size: int | None  # Stored as "run". None for negatives that are served as stored.
    settings: dict[str, Any]
    vocabulary: File
    positive: Matrix
    negative: Matrix
    reverse: Matrix | None = None  # For histories: the positives with their direction turned.

    @property
    def version(self) -> int:
        """The lowest format version that fits, so that earlier releases read what they can."""
        return 3 if self.is_for_validation else 2 if self.reverse else 1

    @property
    def matrices(self) -> dict[str, Matrix]:
        return {name: matrix for name in MATRICES if (matrix := getattr(self, name))}

    @property
    def is_from_corpus(self) -> bool:
        return bool(self.settings)

    @property
    def is_for_validation(self) -> bool:
        """Whether it has another folder's vocabulary, so that some words may have no columns."""
        return "vocabulary" in self.settings

    def check_is_for_training(self, folder: str) -> None:
        if self.is_for_validation:
            raise InputError(
                f"{folder!r} is a validation set, which has the words and the noise of another "
                "folder; give that folder, or stage this corpus without vocabulary"
            )

    @property
    def shards(self) -> list[Shard]:
        return [shard for matrix in self.matrices.values() for shard in matrix.shards]

    def describe(self) -> str:
        """Returns a line that identifies these shards, by their shape and checksum."""
        rows, columns = self.positive.shape
        return f"{rows:,} x {columns:,} pairs, sha256 {checksum(self.content())[:16]}"

    def content(self) -> dict[str, Any]:
        """Returns what the file holds, but for its checksum."""
        content = {"format": FORMAT, "version": self.version}
        for key, value in asdict(self).items():
            if value or key != "reverse":
                content["run" if key == "cohort_size" else key] = value
        return content


def write_manifest(folder: str, manifest: Manifest) -> None:
    write_signed(folder, MANIFEST, manifest.content(), indent=1)


def read_manifest(folder: str) -> Manifest:
    path = join(folder, MANIFEST)
    with reading(path):
        finish_replacing(folder)
        if not exists(path):
            names = entries(folder, hidden=True)
            if PART in names:
                raise InputError(f"{folder!r} is one part of a staging; join all parts with seal")
            cause = "is only half written" if is_being_written(names) else "is not a staged folder"
            raise InputError(f"{folder!r} {cause}: there is no {path!r}")
    content = read_signed(folder, MANIFEST, FORMAT)
    with naming_mistakes(path):
        return parse_manifest(content)


@contextmanager
def naming_mistakes(path: str) -> Iterator[None]:
    """Turns an error in parsing a file into an `InputError` that names it."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise InputError(f"{path!r} is not valid: {cause}") from error


def parse_manifest(content: dict[str, Any]) -> Manifest:
    """Validates and parses a manifest. Its checksum does not show that the writer was right."""
    vocab_size = check_integer("vocab_size", content["vocab_size"], maximum=MAX_IDS)
    context_size, cohort_size = (
        None if content[key] is None else check_integer(key, content[key], maximum=MAX_IDS)
        for key in ("context_size", "run")
    )

    settings = content["settings"]
    if not isinstance(settings, dict):
        raise ValueError(f"settings must be an object, got {settings!r:.60}")
    if settings:
        check_number("sample", settings["sample"], 0, 1)
        check_number("ns_exponent", settings["ns_exponent"], -1, 2)
        check_choice("tokenizer", settings.get("tokenizer", "words"), TOKENIZERS)
        if context_size is not None:
            raise ValueError("staged text has no context_size")

    vocabulary = File(**content["vocabulary"])
    if vocabulary.name != VOCABULARY:
        raise ValueError(f"{vocabulary.name!r} is not the vocabulary's name")
    check_integer("size", vocabulary.size)

    names = MATRICES if RECIPES[kind_in(settings)].is_ordered else MATRICES[:2]
    matrices = [_parse_matrix(name, content[name], context_size or vocab_size) for name in names]
    if any(each.shape != matrices[0].shape for each in matrices[2:]):
        raise ValueError("the reverse matrix must have the shape of the positive one")
    return Manifest(vocab_size, context_size, cohort_size, settings, vocabulary, *matrices)


def _parse_matrix(name: str, content: dict[str, Any], id_count: int) -> Matrix:
    dtype = narrowest_dtype(id_count)
    if content["dtype"] != dtype.name:
        raise ValueError(f"{id_count} ids are stored as {dtype.name}, got {content['dtype']!r}")
    shards = list(map(Shard.parse, content["shards"]))
    tile_rows = check_integer("tile_rows", content["tile_rows"], maximum=MAX_IDS)
    matrix = Matrix(_pair("shape", content["shape"]), dtype.name, tile_rows, shards)

    groups = sorted({shard.rows for shard in shards})
    bands = sorted({shard.columns for shard in shards})
    is_grid = [(s.rows, s.columns) for s in shards] == list(itertools.product(groups, bands))
    if not (is_grid and _cover(groups, matrix.shape[0]) and _cover(bands, matrix.shape[1])):
        raise ValueError(f"the {name} shards do not cover the shape {matrix.shape} once, in order")
    if len({shard.name for shard in shards}) < len(shards):
        raise ValueError(f"a {name} shard is listed twice")
    for shard in shards:
        if not shard.name.startswith(name):
            raise ValueError(f"{shard.name!r} is not the name of a {name} shard")
        cells = (shard.rows[1] - shard.rows[0]) * (shard.columns[1] - shard.columns[0])
        if shard.size != cells * dtype.itemsize + RECORD_OVERHEAD * matrix.tiles(shard.rows):
            raise ValueError(f"the size of {shard.name!r} does not fit its rows and columns")
    return matrix


def _pair(name: str, values: list[object]) -> tuple[int, int]:
    first, second = (check_integer(name, value, 0, MAX_IDS) for value in values)
    return first, second


def _cover(ranges: list[tuple[int, int]], length: int) -> bool:
    """Whether the ranges cover 0 to `length` in order, with no gap or overlap."""
    edges = [0, *(stop for _, stop in ranges)]
    return 0 < edges[-1] == length and ranges == list(itertools.pairwise(sorted({*edges})))


def write_json(folder: str, name: str, content: object, indent: int | None) -> None:
    path = join(folder, name)
    remove(path)  # ram:// would append, in TensorFlow 2.18.
    # No final newline, so that any truncation makes the JSON invalid.
    with opened(path, "wb") as file:
        file.write(json.dumps(content, indent=indent).encode())


def read_json(folder: str, name: str) -> Any:
    path = join(folder, name)
    with reading(path), opened(path, "rb") as file:
        try:
            return json.loads(file.read())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path!r} is damaged: {error}") from error


def write_signed(folder: str, name: str, content: dict[str, Any], indent: int | None) -> None:
    write_json(folder, name, content | {"sha256": checksum(content)}, indent)


def read_signed(folder: str, name: str, format: str | None = None) -> dict[str, Any]:
    """Reads a signed file. Any `format` is checked first, since other versions may sign anew."""
    path = join(folder, name)
    content = read_json(folder, name)
    if not isinstance(content, dict) or (format and content.get("format") != format):
        raise InputError(f"{path!r} is damaged, or is not a manifest of w2v_input")
    if format:
        check_version(repr(path), content.get("version"), VERSION)
    if content.pop("sha256", None) != checksum(content):
        raise InputError(f"{path!r} is damaged: it does not match its own checksum")
    return content


def checksum(content: object) -> str:
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
