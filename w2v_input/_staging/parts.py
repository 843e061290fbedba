"""`seal`: joins the parts that separate processes have staged.

What an interrupted staging leaves for the next one: the corpus as ids, and the finished bands.

Nothing here is trusted. It is used only if it matches its checksums and belongs to the same job,
so it needs no format version, and whatever is not understood is done again.
"""

import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.vocabulary import Vocabulary
from .._io.errors import InputError, describe_changes
from .._io.files import PathLike
from .._io.folders import MANIFEST, PART, STAGING, finish_replacing, writing_into
from .._io.paths import (
    copy,
    entries,
    exists,
    folder_name,
    is_local,
    join,
    make_folders,
    reading,
    remove,
    rename,
    sync,
    try_link,
)
from .manifest import (
    MATRICES,
    File,
    Manifest,
    Shard,
    naming_mistakes,
    parse_manifest,
    read_signed,
    read_versioned,
    write_manifest,
    write_signed,
)
from .options import Part, check_part
from .shards import check_files, file_problem, is_staged_file

_FORMAT = "w2v_input.part"


class _StoredPart(NamedTuple):
    folder: str
    number: int
    total: int
    shared: dict[str, Any]  # What all parts of one staging have in common.
    manifest: dict[str, Any]  # With this part's shards alone.
    shards: list[Shard]


def write_part(folder: str, part: Part, corpus: str, manifest: Manifest) -> None:
    content = {"part": part, "corpus": corpus, "manifest": manifest.as_dict()}
    write_signed(folder, PART, {"format": _FORMAT, "version": manifest.version} | content, indent=1)


def seal(parts: Iterable[PathLike], path: PathLike, *, overwrite: bool = False) -> str:
    """Joins the folders from `stage(part=...)` into a staged folder, and returns that.

        parts = [stage("corpus.txt", f"part-{i}", part=(i, 2)) for i in range(2)]
        staged = seal(parts, "staged")

    It has the bytes that one process would have staged. The parts stay as they are.

    Args:
        parts: All of them, in any order.
        path: The folder to write. It must be new or empty.
        overwrite: Replace a staged folder at `path`, once the new one is complete.
    """
    folder = folder_name(path)
    given = [parts] if isinstance(parts, str | os.PathLike) else parts
    staged = [_read_part(folder_name(each)) for each in given]
    _check_one_of_each(staged)
    manifest = _joined(staged)
    with writing_into(folder, is_ours=is_staged_file, marker=MANIFEST, overwrite=overwrite) as work:
        _link_or_copy(staged[0].folder, [manifest.vocabulary], work)
        for each in staged:
            _link_or_copy(each.folder, each.shards, work)
        write_manifest(work, manifest)
    return folder


def _read_part(folder: str) -> _StoredPart:
    path = join(folder, PART)
    with reading(path):
        finish_replacing(folder)
        if not exists(path):
            raise InputError(f"{folder!r} is not a finished part: there is no {path!r}")
    content = read_versioned(folder, PART, _FORMAT)
    with naming_mistakes(path):
        part, manifest = check_part("part", content["part"]), content["manifest"]
        shared = {"the count of parts": part[1], **manifest["settings"]}
        shared |= {"the corpus": content["corpus"], "the vocabulary": manifest["vocabulary"]}
        matrices = [manifest[name] for name in MATRICES if name in manifest]
        shards = [Shard.parse(shard) for matrix in matrices for shard in matrix["shards"]]
    return _StoredPart(folder, *part, shared, manifest, shards)


def _check_one_of_each(staged: list[_StoredPart]) -> None:
    if not staged:
        raise InputError("there are no parts to seal")
    first, folders = staged[0], dict[int, str]()
    for each in staged:
        for name, value in first.shared.items():  # The first difference explains the others.
            if change := describe_changes({name: value}, each.shared):
                raise InputError(
                    f"{first.folder!r} and {each.folder!r} are not parts of one staging: {change}"
                )
        if (number := each.number) in folders:
            raise InputError(f"{folders[number]!r} and {each.folder!r} are both part {number}")
        folders[number] = each.folder
    if missing := first.total - len(folders):
        number = min({*range(len(folders) + 1)} - {*folders})
        others = f", and {missing - 1} more" * (missing > 1)
        raise InputError(f"part {number}/{first.total} is missing{others}")


def _joined(staged: list[_StoredPart]) -> Manifest:
    content = dict(staged[0].manifest)
    with naming_mistakes(join(staged[0].folder, PART)):
        for name in content.keys() & MATRICES:
            shards = [shard for each in staged for shard in each.manifest[name]["shards"]]
            shards.sort(key=lambda shard: (shard["rows"], shard["columns"]))
            content[name] = content[name] | {"shards": shards}
        return parse_manifest(content)


def _link_or_copy(folder: str, files: Sequence[File], work: str) -> None:
    check_files(folder, files, listing=PART)
    for file in files:
        source, target = join(folder, file.name), join(work, file.name)
        if not try_link(source, target):  # A link is safe: a shard is never changed in place.
            copy(source, target)


_IDS, _CORPUS = ".ids", "corpus.json"


class Encoded(NamedTuple):
    vocabulary: Vocabulary
    folder: str
    file: File

    def ids(self) -> NDArray[np.int32]:
        return np.memmap(os.path.join(self.folder, self.file.name), np.int32, "r").view(np.ndarray)


class Unfinished:
    def __init__(self, folder: str) -> None:
        self._root = join(folder, STAGING)
        self._spare_ids: str | None = None  # This try's, until they are kept.

    def new_ids_file(self, scratch: str) -> str:
        """Returns a path where the ids can stay, since a mapped file cannot be moved everywhere."""
        make_folders(folder := self._root if is_local(self._root) else scratch)
        self._spare_ids = os.path.join(folder, f"{_IDS}-{secrets.token_hex(4)}")
        return self._spare_ids

    def corpus(self, origin: Callable[[], str | None]) -> Encoded | None:
        """Returns the kept ids, if they have this origin. Finding that out may read the text."""
        with suppress(InputError, KeyError):
            saved = read_signed(self._root, _CORPUS)
            if saved["origin"] == origin() and not file_problem(self._root, File(**saved["file"])):
                counts, phrases = np.array(saved["counts"], np.int64), map(tuple, saved["phrases"])
                vocabulary = Vocabulary(saved["words"], counts, list(phrases))
                return Encoded(vocabulary, self._root, File(**saved["file"]))
        return None

    def begin(self, job: str, origin: str | None, corpus: Encoded) -> None:
        """Removes the bands of any other job, and keeps the ids if their origin is known."""
        self.bands_folder = join(self._root, job)
        for name in {*entries(self._root, hidden=True)} - {job, corpus.file.name}:
            if name != _CORPUS or self._spare_ids:
                remove(join(self._root, name))
        make_folders(self.bands_folder)
        if origin and self._spare_ids:
            saved: dict[str, Any] = {"origin": origin, "file": asdict(corpus.file)}
            saved |= {"words": corpus.vocabulary.words, "counts": corpus.vocabulary.counts.tolist()}
            saved["phrases"] = corpus.vocabulary.phrases
            write_signed(self._root, _CORPUS, saved, indent=None)
            self._spare_ids = None

    def band(self, job: str, matrix: str, index: int) -> list[Shard] | None:
        folder = join(self._root, job)
        with suppress(InputError):
            shards = list(map(Shard.parse, read_signed(folder, _receipt(matrix, index))["shards"]))
            if not any(file_problem(folder, shard) for shard in shards):
                return shards
        return None

    def keep_band(self, matrix: str, index: int, shards: list[Shard]) -> None:
        """Syncs a band's shards, and then writes the receipt that declares it finished."""
        folder, receipt = self.bands_folder, _receipt(matrix, index)
        for shard in shards:
            sync(join(folder, shard.name))
        write_signed(folder, receipt, {"shards": list(map(asdict, shards))}, indent=None)
        sync(join(folder, receipt))
        sync(folder)

    def hand_over(self, shard: Shard, work: str) -> None:
        """Puts a shard into the work folder. It also stays here, as a kill loses that folder."""
        source, target = join(self.bands_folder, shard.name), join(work, shard.name)
        if not try_link(source, target):
            # A local copy would double the disk that staging needs. A remote move is a copy anyway.
            (rename if is_local(work) else copy)(source, target)

    def close(self) -> None:
        """Removes the folder unless it holds something to resume from."""
        if self._spare_ids:
            remove(self._spare_ids)
        names = (name for job in entries(self._root) for name in entries(f"{self._root}/{job}"))
        if not (_CORPUS in entries(self._root) or any(name.endswith(".json") for name in names)):
            remove(self._root)


def _receipt(matrix: str, index: int) -> str:
    return f"{matrix}-{index}.json"
