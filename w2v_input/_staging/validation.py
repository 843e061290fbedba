"""Stages a second corpus in the terms of a staged folder, so that the two losses compare.

The words, the subsampling, the noise and each word's columns are those of the first folder. But a
word that has no context in the second corpus has no column, as its cells could only be made up.
"""

import math
from dataclasses import replace
from os.path import realpath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.vocabulary import Vocabulary
from .._io.defaults import kind_in
from .._io.errors import InputError
from .._io.files import PathLike
from .._io.options import flags
from .._io.paths import folder_name
from .manifest import Manifest, read_manifest
from .options import StagingOptions
from .plan import Layout, Plan, make_plan
from .shards import read_vocabulary_file

_NOT_INHERITED = "format", "ordered", "rows", "seed"
_FEWEST_ROWS = 8


class TrainingSet(NamedTuple):
    """The folder whose vocabulary a validation set takes."""

    folder: str
    manifest: Manifest
    vocabulary: Vocabulary

    @classmethod
    def read(cls, path: PathLike, output: str) -> "TrainingSet":
        manifest = read_manifest(folder := folder_name(path))
        if not manifest.is_from_corpus:
            raise InputError(f"vocabulary must be a folder from stage, and {folder!r} is not one")
        manifest.check_is_for_training(folder)
        if realpath(folder) == realpath(output):
            raise InputError(f"{folder!r} gives the vocabulary, so stage into another folder")
        return cls(folder, manifest, read_vocabulary_file(folder, manifest)[0])

    def impose_on(self, options: StagingOptions) -> None:
        """Gives the options this folder's settings, and refuses any that were given otherwise."""
        first = self.manifest.settings
        if (kind := kind_in(first)) != (other := kind_in(options.reading_settings())):
            raise InputError(
                f"{self.folder!r} holds {kind}, and this corpus is read as {other}; give the same "
                "--format (format), and for events --time (time) to both or to neither"
            )
        for name, value in options.staging_settings().items():
            if name in _NOT_INHERITED:
                continue
            wanted = first.get(name, "words" if name == "tokenizer" else None)
            if name in options.given and value != wanted:
                raise InputError(
                    f"{flags([name])} ({name}) cannot be {value!r:.60}, since it follows from the "
                    f"vocabulary's folder, {self.folder!r}; leave it out"
                )
            if name in first and value != wanted:
                setattr(options, name, self._lost_tokenizer if wanted == "callable" else wanted)
        options.__post_init__()  # The values come from a file.

    def _lost_tokenizer(self, line: str) -> list[str]:
        """Stands in for the first folder's function, so that only text is refused, not tokens."""
        raise InputError(
            f"{self.folder!r} was staged with a function as its tokenizer, which is not saved; "
            "give that again as tokenizer"
        )

    def plan_for(self, counts: NDArray[np.int64], options: StagingOptions) -> Plan:
        """Returns this folder's plan, with rows in proportion to the corpus that has `counts`."""
        share = counts.sum() / self.vocabulary.counts.sum()
        rows = options.rows or max(_FEWEST_ROWS, math.ceil(share * self.manifest.positive.shape[0]))
        plan = make_plan(self.vocabulary.counts, options)
        return only_words(replace(plan, positive_rows=rows), counts > 0)


def only_words(plan: Plan, is_kept: NDArray[np.bool_]) -> Plan:
    """Returns the plan without the other words' columns."""
    if not is_kept.any():
        raise InputError("the corpus has no pairs of the vocabulary's words; give more text")
    return replace(plan, layout=Layout(plan.layout.columns * is_kept, plan.layout.cohort_size))
