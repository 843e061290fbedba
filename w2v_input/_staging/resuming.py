"""What an interrupted staging leaves for the next one: the corpus as ids, and the finished bands.

Nothing here is trusted. It is used only if it matches its checksums and belongs to the same job,
so it needs no format version, and whatever is not understood is done again.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._shards.contents import file_problem
from .._shards.manifest import File, Shard
from .._shards.signed import read_signed, write_signed
from .._util.errors import InputError
from .._util.storage.names import STAGING
from .._util.storage.paths import (
    copy,
    entries,
    is_local,
    join,
    make_folders,
    remove,
    rename,
    sync,
    try_link,
)
from .._vocabulary.vocabulary import Vocabulary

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
