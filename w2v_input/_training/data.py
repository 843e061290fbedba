"""What `train` can be given: text, or a staged folder."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._cli.arguments import flags
from .._cli.stage import report_staged
from .._reading.files import find_files
from .._reading.text_files import TextFiles
from .._shards.contents import is_intact
from .._shards.manifest import Manifest, read_manifest
from .._staging.options import sort_options
from .._staging.staging import Sizes, Staging
from .._util.errors import InputError
from .._util.storage.names import is_being_written, is_output, is_staged
from .._util.storage.paths import entries, folder_name, is_local, remove

OnRead = Callable[[Sizes], None]  # Called once the data is known, before any long work on it.


class Text:
    def __init__(self, corpus: Sequence[str], output: str, seed: int, options: dict) -> None:
        reading, self._sampling = sort_options(**options, seed=seed)
        self._texts = TextFiles(find_files(corpus, Path(output)), reading, sys.stderr.isatty())
        # How the text is saved does not matter, as long as it reads the same.
        self.options: dict[str, Any] = {"format": None, "field": reading.field}
        self.options |= {"separator": reading.separator} | reading.settings()
        self.options |= asdict(self._sampling)
        self.can_be_read_again = self._texts.can_be_read_again

    def describe(self) -> str:
        return self._texts.describe()

    def staged(self, folder: str, reuse: bool, threads: int, on_read: OnRead) -> str:
        """Stages into `folder`, unless whole shards are there and may be reused."""
        if not is_intact(folder):
            for name in entries(folder):  # Not the hidden ones, which staging can go on from.
                remove(os.path.join(folder, name))
        elif reuse:
            on_read(_sizes(read_manifest(folder)))
            return folder
        Staging(
            folder,
            self._sampling,
            self._texts.reading,
            threads=threads,
            progress=sys.stderr.isatty(),
            overwrite=True,
            before_sampling=on_read,
        ).run(self._texts)
        report_staged(folder)
        return folder


class Shards:
    def __init__(self, folder: str) -> None:
        self._folder, self._manifest = folder, read_manifest(folder)
        self.options: dict[str, Any] = {}
        self.can_be_read_again = True

    def describe(self) -> str:
        return self._manifest.describe()

    def staged(self, folder: str, reuse: bool, threads: int, on_read: OnRead) -> str:
        on_read(_sizes(self._manifest))
        return self._folder


def open_data(
    corpus: Sequence[str], output: str, seed: int, keep_shards: bool, staging: dict[str, Any]
) -> Text | Shards:
    staged = next(filter(_is_staged_folder, corpus), None)
    if staged is None:
        return Text(corpus, output, seed, staging)
    if len(corpus) > 1:
        raise InputError(
            f"{staged!r} is a staged folder, so it must be the only input; seal joins parts"
        )
    if given := [*staging, *["keep_shards"] * keep_shards]:
        raise InputError(
            f"{staged!r} is already staged, so {flags(given)} cannot apply; give the text"
        )
    return Shards(folder_name(staged))


def _sizes(manifest: Manifest) -> Sizes:
    rows, columns = manifest.positive.shape
    return Sizes(manifest.vocab_size, rows + manifest.negative.shape[0], columns, bytes_to_write=0)


def _is_staged_folder(name: str) -> bool:
    if not is_local(name):
        return True  # Text is always local.
    folder = Path(name).expanduser()
    names = os.listdir(folder) if folder.is_dir() else []
    return is_staged(names) or (is_output(names) and is_being_written(names))
