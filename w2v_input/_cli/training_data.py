"""What `train` can be given: text, or a staged folder."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._shards.manifest import read_manifest
from .._shards.staging import Sampling, write_staged
from .._storage.folders import finish_replacing
from .._storage.names import is_being_written, is_output, is_staged
from .._storage.paths import entries, folder_name, is_local
from .._text.files import find_files
from .._text.texts import Reading, Texts
from .arguments import flags
from .stage import report_staged


class Text:
    def __init__(self, corpus: Sequence[str], output: str, seed: int, options: dict) -> None:
        names = {field.name for field in fields(Reading)}
        reading = Reading(**{name: options[name] for name in options.keys() & names})
        self._sampling = Sampling(
            **{name: options[name] for name in options.keys() - names}, seed=seed
        )
        self._texts = Texts(find_files(corpus, Path(output)), reading, sys.stderr.isatty())
        self.options = asdict(reading) | asdict(self._sampling)

    def describe(self) -> str:
        return self._texts.describe()

    def staged(self, folder: str, threads: int, check_size: Callable[[int, int], None]) -> str:
        """Stages into `folder`, unless that is done."""
        finish_replacing(folder)
        if not entries(folder):
            write_staged(
                self._texts.tokens(),
                folder,
                self._sampling,
                tokenizer=self.options["tokenizer"],
                threads=threads,
                progress=sys.stderr.isatty(),
                check_size=check_size,
            )
            report_staged(folder)
        return folder


class Shards:
    def __init__(self, folder: str) -> None:
        self._folder, self._manifest = folder, read_manifest(folder)
        self.options: dict[str, Any] = {}

    def describe(self) -> str:
        return self._manifest.describe()

    def staged(self, folder: str, threads: int, check_size: Callable[[int, int], None]) -> str:
        check_size(self._manifest.vocab_size, 0)
        return self._folder


def open_data(
    corpus: Sequence[str], output: str, seed: int, keep_shards: bool, staging: dict[str, Any]
) -> Text | Shards:
    staged = next(filter(_is_staged_folder, corpus), None)
    if staged is None:
        return Text(corpus, output, seed, staging)
    if len(corpus) > 1:
        raise InputError(f"{staged!r} is a staged folder, so it must be the only input")
    if given := [*staging, *["keep_shards"] * keep_shards]:
        raise InputError(
            f"{staged!r} is already staged, so {flags(given)} cannot apply; give the text"
        )
    return Shards(folder_name(staged))


def _is_staged_folder(name: str) -> bool:
    if not is_local(name):
        return True  # Text is always local.
    folder = Path(name).expanduser()
    names = os.listdir(folder) if folder.is_dir() else []
    return is_staged(names) or (is_output(names) and is_being_written(names))
