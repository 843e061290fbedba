"""The staged folder's manifest and vocabulary. docs/format.md describes both."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .._errors import InputError
from .._matrices.layout import Layout
from .._text.vocabulary import Vocabulary
from .folders import entries, gfile

FORMAT, VERSION = "w2v_input.shards", 1
MANIFEST, VOCABULARY = "manifest.json", "vocabulary.json"
_SHARD_NAME = re.compile(r"(positive|negative)-\d+-\d+\.tfrecord")


@dataclass(frozen=True)
class File:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Shard(File):
    rows: tuple[int, int]
    columns: tuple[int, int]


@dataclass(frozen=True)
class Matrix:
    shape: tuple[int, int]
    dtype: str
    tile_rows: int
    shards: list[Shard]


@dataclass(frozen=True)
class Manifest:
    vocab_size: int
    context_size: int | None  # None when the contexts are the same words.
    run: int | None  # See `Layout`. None when the negatives are a user's own, to be served as is.
    settings: dict[str, Any]
    vocabulary: File
    positive: Matrix
    negative: Matrix


def shard_name(matrix: str, row_group: int, band: int) -> str:
    return f"{matrix}-{row_group:05d}-{band:05d}.tfrecord"


def is_staged_file(path: str) -> bool:
    folder, name = os.path.split(path)
    if gfile.isdir(path):
        return False
    # Other programs use these two names too.
    witnesses = entries(folder) if name in (MANIFEST, VOCABULARY) else [name]
    return any(map(_SHARD_NAME.fullmatch, witnesses))


def looks_staged(folder: str) -> bool:
    """True also for a staged folder that has lost some files, which must not be read as text."""
    names = entries(folder)
    return {MANIFEST, VOCABULARY} <= set(names) or any(map(_SHARD_NAME.fullmatch, names))


def describe_file(folder: str, name: str) -> File:
    digest, size = hashlib.sha256(), 0
    with gfile.GFile(gfile.join(folder, name), "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
            size += len(block)
    return File(name, size, digest.hexdigest())


def write_vocabulary(folder: str, vocabulary: Vocabulary, layout: Layout) -> File:
    content = {
        "words": vocabulary.words,
        "counts": vocabulary.counts.tolist(),
        "columns": layout.columns.tolist(),
    }
    _write_json(folder, VOCABULARY, content, indent=None)
    return describe_file(folder, VOCABULARY)


def read_vocabulary(folder: str, manifest: Manifest) -> tuple[Vocabulary, Layout]:
    if describe_file(folder, VOCABULARY) != manifest.vocabulary:
        raise InputError(f"{gfile.join(folder, VOCABULARY)!r} does not match its checksum")
    content = _read_json(folder, VOCABULARY)
    vocabulary = Vocabulary(content["words"], np.array(content["counts"], np.int64))
    return vocabulary, Layout(np.array(content["columns"], np.int64), manifest.run or 1)


def write_manifest(folder: str, manifest: Manifest) -> None:
    _write_json(folder, MANIFEST, {"format": FORMAT, "version": VERSION, **asdict(manifest)}, 1)


def read_manifest(folder: str) -> Manifest:
    """Reads the manifest, and checks that each file it lists is there at its full size."""
    path = gfile.join(folder, MANIFEST)
    if not gfile.exists(path):
        raise InputError(f"{folder!r} is not a staged folder: there is no {path!r}")
    content = _read_json(folder, MANIFEST)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path!r} is not a manifest of w2v_input")
    if content.get("version") != VERSION:
        raise InputError(
            f"{path!r} has format version {content.get('version')!r}, "
            f"and this w2v_input reads version {VERSION}; upgrade it"
        )
    try:
        manifest = Manifest(
            vocab_size=content["vocab_size"],
            context_size=content["context_size"],
            run=content["run"],
            settings=content["settings"],
            vocabulary=File(**content["vocabulary"]),
            positive=_parse_matrix(content["positive"]),
            negative=_parse_matrix(content["negative"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path!r} is damaged: {error!r}") from error
    for file in (manifest.vocabulary, *manifest.positive.shards, *manifest.negative.shards):
        _check_size(folder, file)
    return manifest


def _parse_matrix(content: dict[str, Any]) -> Matrix:
    shards = []
    for shard in content["shards"]:
        if not _SHARD_NAME.fullmatch(shard["name"]):
            raise ValueError(f"{shard['name']} is not a shard's name")
        shards.append(Shard(**shard | {key: tuple(shard[key]) for key in ("rows", "columns")}))
    rows, columns = content["shape"]
    return Matrix((rows, columns), content["dtype"], content["tile_rows"], shards)


def _check_size(folder: str, file: File) -> None:
    # TensorFlow reads a shard that was cut between two records as a shorter one, without a word.
    path = gfile.join(folder, file.name)
    try:
        size = gfile.stat(path).length
    except tf.errors.NotFoundError:
        raise InputError(f"{path!r} is missing; stage again") from None
    if size != file.size:
        raise InputError(f"{path!r} has {size:,} bytes instead of {file.size:,}; stage again")


def _write_json(folder: str, name: str, content: object, indent: int | None) -> None:
    with gfile.GFile(gfile.join(folder, name), "wb") as file:
        file.write(json.dumps(content, indent=indent).encode() + b"\n")


def _read_json(folder: str, name: str) -> Any:
    path = gfile.join(folder, name)
    with gfile.GFile(path, "rb") as file:
        try:
            return json.loads(file.read())
        except ValueError as error:
            raise InputError(f"{path!r} is damaged: {error}") from error
