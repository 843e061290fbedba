"""Reads and writes the vocabulary file, and verifies the files that a manifest lists."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from .._matrices.layout import Layout
from .._util.errors import MAX_IDS, InputError
from .._util.progress import progress_bar
from .._util.storage.names import MANIFEST, PART, SHARD, VOCABULARY
from .._util.storage.paths import entries, is_folder, join, opened, reading, size_of
from .._util.threads import thread_count
from .._vocabulary.vocabulary import Vocabulary, are_phrases, are_words
from .manifest import File, Manifest, read_manifest
from .signed import read_json, write_json


def is_staged_file(path: str) -> bool:
    folder, name = os.path.split(path)
    # Other programs use these two names too, so they only count beside a shard or a part.
    names = entries(folder) if name in (MANIFEST, VOCABULARY) else [name]
    return (PART in names or any(map(SHARD.fullmatch, names))) and not is_folder(path)


def describe_file(folder: str, name: str) -> File:
    digest, size = hashlib.sha256(), 0
    with opened(join(folder, name), "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            size += len(chunk)
    return File(name, size, digest.hexdigest())


def file_problems(
    folder: str, files: Sequence[File], progress: bool = False, listing: str = MANIFEST
) -> list[str]:
    """Verifies each file's size and SHA-256. TFRecord's checksums would miss a swapped shard."""
    problems = []
    with (
        progress_bar("checking", sum(file.size for file in files), "B", progress) as bar,
        ThreadPoolExecutor(thread_count(None)) as pool,
    ):
        found = pool.map(partial(file_problem, folder, listing=listing), files)
        for file, problem in zip(files, found, strict=True):
            bar.update(file.size)
            problems += [problem] if problem else []
    return problems


def check_files(folder: str, files: Sequence[File], listing: str = MANIFEST) -> None:
    if problems := file_problems(folder, files, listing=listing):
        others = f", and {len(problems) - 1} more are not right" if len(problems) > 1 else ""
        raise InputError(f"{problems[0]}{others}; copy or stage the folder again")


def is_intact(folder: str) -> bool:
    try:
        manifest = read_manifest(folder)
    except InputError:
        return False
    return not (file_problem(folder, manifest.vocabulary) or file_problems(folder, manifest.shards))


def file_problem(folder: str, file: File, listing: str = MANIFEST) -> str | None:
    path = join(folder, file.name)
    try:
        with reading(path):
            if (size := size_of(path)) != file.size:
                return f"{path!r} has {size:,} bytes, and {listing} says {file.size:,}"
            if describe_file(folder, file.name).sha256 != file.sha256:
                return f"{path!r} does not match its checksum in {listing}"
    except InputError as error:
        return str(error)
    return None


def write_vocabulary(folder: str, vocabulary: Vocabulary, layout: Layout) -> File:
    counts, columns = vocabulary.counts.tolist(), layout.columns.tolist()
    content: dict[str, object] = {"words": vocabulary.words, "counts": counts, "columns": columns}
    content |= {"phrases": vocabulary.phrases} if vocabulary.phrases else {}
    write_json(folder, VOCABULARY, content, indent=None)
    return describe_file(folder, VOCABULARY)


def read_vocabulary(folder: str, manifest: Manifest) -> tuple[Vocabulary, Layout]:
    if problem := file_problem(folder, manifest.vocabulary):
        raise InputError(problem)
    content = read_json(folder, VOCABULARY)
    misfit = InputError(f"{join(folder, VOCABULARY)!r} does not fit {MANIFEST}")
    try:
        words, phrases = list(content["words"]), content.get("phrases", [])
        counts, columns = (np.array(content[key], np.int64) for key in ("counts", "columns"))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise misfit from error
    if (
        {(len(words),), counts.shape, columns.shape} != {(manifest.vocab_size,)}
        or not (are_words(words) and are_phrases(phrases))
        or len({*words}) < len(words)
        or counts.min() < manifest.is_from_corpus
        or not 1 <= columns.min() <= columns.max() <= MAX_IDS
    ):
        raise misfit
    layout = Layout(columns, manifest.cohort_size or 1)
    widths = (manifest.positive.shape[1], manifest.negative.shape[1])
    if widths != (layout.word_edges[-1], layout.cohort_edges[-1]):
        raise misfit
    return Vocabulary(words, counts, list(map(tuple, phrases))), layout
