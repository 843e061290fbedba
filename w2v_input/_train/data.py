"""What `train` can be given: a corpus to stage, or a folder that is staged already."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .._corpus.corpus import open_corpus
from .._corpus.options import PhraseOptions, ReadingOptions
from .._corpus.vocabulary import Phrase
from .._io.defaults import RECIPES, kind_in
from .._io.errors import InputError
from .._io.folders import is_being_written, is_output, is_result_name, is_staged
from .._io.options import flags
from .._io.paths import entries, folder_name, remove
from .._io.progress import logger, logging_interruption
from .._staging.manifest import Manifest, read_manifest
from .._staging.plan import SamplingOptions
from .._staging.shards import is_intact, read_vocabulary
from .._staging.stage import Planned, Sizes, plan_staging, summarize
from .defaults import defaults_for_corpus, defaults_for_shards
from .options import TrainArguments

_REMOTE = re.compile(r"(?!https?:)[\w+.-]+://.*")
NO_PHRASES = {"phrases": False, "add_phrases": None}


class Unstaged:
    def __init__(
        self, arguments: TrainArguments, output: str | None, inherited: Sequence[Phrase]
    ) -> None:
        self._inherited = inherited
        self._arguments, self._corpus = arguments, open_corpus(arguments.corpus, arguments, output)
        self.describe = self._corpus.describe
        self.can_be_read_again = self._corpus.can_be_read_again
        self.recipe = arguments.recipe
        # How the files are read does not matter, as long as `describe` finds the same text.
        self.settings = {"format": None} | NO_PHRASES | arguments.staging_settings()

    def defaults(self, sizes: Sizes) -> dict[str, Any]:
        return defaults_for_corpus(sizes.counts, self._arguments)

    @contextmanager
    def plan(self, folder: str, reuse: bool) -> Iterator[Planned]:
        """Plans to stage into `folder`, unless whole shards are there and may be reused."""
        if not is_intact(folder):
            for name in filter(is_result_name, entries(folder)):
                remove(os.path.join(folder, name))
        elif reuse:
            yield _sizes(folder, read_manifest(folder)), lambda: folder
            return
        options = replace(self._arguments, overwrite=True)
        with (
            logging_interruption(""),  # The user has not called `stage`.
            plan_staging(self._corpus, folder, options, inherited=self._inherited) as plan,
        ):
            yield plan
        logger.info(summarize(folder))


class Staged:
    can_be_read_again = True

    def __init__(self, folder: str, arguments: TrainArguments) -> None:
        self._folder, self._manifest, self._arguments = folder, read_manifest(folder), arguments
        self.recipe = RECIPES[kind_in(self._manifest.settings)]
        self.describe = self._manifest.describe
        self.settings: dict[str, Any] = {}

    def has_phrases(self) -> bool:
        is_asked = not NO_PHRASES.keys().isdisjoint(self._manifest.settings)
        return is_asked or bool(read_vocabulary(self._folder, self._manifest)[0].phrases)

    def defaults(self, sizes: Sizes) -> dict[str, Any]:
        return defaults_for_shards(self._manifest, self._arguments)

    @contextmanager
    def plan(self, folder: str, reuse: bool) -> Iterator[Planned]:
        yield _sizes(self._folder, self._manifest), lambda: self._folder


def open_data(
    arguments: TrainArguments, output: str | None, inherited: Sequence[Phrase]
) -> Unstaged | Staged:
    """`inherited` are the phrases of the model that the run continues."""
    names = arguments.corpus if isinstance(arguments.corpus, list | tuple) else [arguments.corpus]
    staged = arguments.format != "documents" and next(filter(_is_staged_folder, names), None)
    if not staged:
        return Unstaged(arguments, output, inherited)
    if len(names) > 1:
        raise InputError(
            f"{staged!r:.200} is a staged folder, so it must be the only input; seal joins parts"
        )
    groups = ReadingOptions, PhraseOptions, SamplingOptions
    of_staging = [name for group in groups for name in arguments.values_of(group)]
    given = [name for name in arguments.given if name in (*of_staging, "keep_shards")]
    if unusable := [name for name in given if getattr(arguments, name) is not False]:
        raise InputError(
            f"{staged!r} is already staged, so {flags(unusable)} cannot apply; give the text"
        )
    data = Staged(folder_name(staged), arguments)
    if inherited and not data.has_phrases():
        raise InputError(
            f"start_from has phrases, and {staged!r} was staged without any; give the text, or "
            "stage it with add_phrases=vectors.phrases"
        )
    return data


def _sizes(folder: str, manifest: Manifest) -> Sizes:
    rows, columns = manifest.positive.shape
    vocabulary, _ = read_vocabulary(folder, manifest)
    rows += manifest.negative.shape[0]
    return Sizes(vocabulary.words, vocabulary.counts, rows, columns, bytes_to_write=0)


def _is_staged_folder(path: object) -> bool:
    if not isinstance(path, str | os.PathLike):
        return False
    if _REMOTE.fullmatch(folder := os.path.expanduser(path)):
        return True  # Only shards can be read from a remote file system.
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return is_staged(names) or (is_output(names) and is_being_written(names))
