"""What a run is given: its data, and the model that it continues (`start_from`).

Both are only inspected here, so that a mistake is refused before any long work.
"""

import hashlib
import json
import math
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._corpus.corpus import OpenCorpus, open_corpus, open_log
from .._corpus.options import PhraseOptions, ReadingOptions, Tokenizer
from .._corpus.timeline import Timeline
from .._corpus.walks import usual_walks
from .._io import defaults
from .._io.arrays import row_slices
from .._io.errors import InputError
from .._io.folders import is_being_written, is_output, is_staged
from .._io.options import flags
from .._io.paths import folder_name, local_folder
from .._model.for_shards import Start, open_start
from .._staging.manifest import Manifest, read_manifest
from .._staging.plan import SamplingOptions, make_plan
from .._staging.shards import describe_file, read_vocabulary_file
from .._vectors.model_file import SavedModel
from .._vectors.vectors import Vectors
from .options import ModelOptions, TrainArguments

NO_PHRASES = {"phrases": False, "add_phrases": None}
_REMOTE = re.compile(r"(?!https?:)[\w+.-]+://.*")


class Inputs(NamedTuple):
    """A run's arguments, resolved."""

    arguments: TrainArguments
    start: Start
    start_checksum: str | None
    data: OpenCorpus | Manifest
    staged: str | None  # The folder of that manifest, if the data is staged already.
    folder: str | None  # For the output.

    @property
    def table_dir(self) -> str | None:
        """Where the tables are, if on disk. It is no scratch folder, as they outlive the run."""
        if not self.arguments.tables_on_disk:
            return None
        return self.folder or tempfile.gettempdir()

    def model_settings(self) -> dict[str, Any]:
        """Returns the options that decide what is made of the shards."""
        settings = self.arguments.values_of(ModelOptions)
        settings["seed"] = self.arguments.seed
        settings["vector_size"] = self.start.vector_size
        settings["start_from"] = self.start_checksum
        if settings["step"] == "numba":  # The default may take it too, so it is the same run.
            settings["step"] = "auto"
        return settings

    def replaces_start(self) -> bool:
        """Whether `start_from` names the output folder's result, or was loaded from it."""
        given = self.arguments.start_from
        if given is None or self.folder is None:
            return False
        if isinstance(given, str | os.PathLike):
            path = Path(given).expanduser().resolve()
            return Path(self.folder).resolve() in (path, path.parent)
        with suppress(InputError):
            held = Vectors.load(self.folder, mmap=True) if self.start.is_frozen else self.folder
            return _checksum_of_weights(open_start(held)) == self.start_checksum
        return False


def resolve(arguments: TrainArguments, timeline: Timeline) -> Inputs:
    """Opens what the arguments name. Unless they have a tokenizer, they get the old model's.

    A log fills the `timeline` when it is read.
    """
    folder = None if arguments.output is None else local_folder(arguments.output, "train")
    start = open_start(arguments.start_from, arguments.vector_size)
    checksum = _checksum_of(start)
    if arguments.is_text and "tokenizer" not in arguments.given:
        arguments.tokenizer = _tokenizer_of(start)

    names = arguments.corpus if isinstance(arguments.corpus, list | tuple) else [arguments.corpus]
    staged = arguments.format != "documents" and next(filter(_is_staged_folder, names), None)
    if not staged:
        corpus: Any = arguments.corpus
        if arguments.is_log:
            corpus = timeline.recording(open_log(corpus, arguments, folder))
        data = open_corpus(corpus, arguments, folder)
        return Inputs(arguments, start, checksum, data, None, folder)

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
    staged = folder_name(staged)
    manifest = read_manifest(staged)
    manifest.check_is_for_training(staged)
    if start.saved.phrases and not _has_phrases(staged, manifest):
        raise InputError(
            f"start_from has phrases, and {staged!r} was staged without any; give the text, or "
            "stage it with add_phrases=vectors.phrases"
        )
    return Inputs(arguments, start, checksum, manifest, staged, folder)


def _is_staged_folder(path: object) -> bool:
    if not isinstance(path, str | os.PathLike):
        return False
    if _REMOTE.fullmatch(folder := os.path.expanduser(path)):
        return True  # Only shards can be read from a remote file system.
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return is_staged(names) or (is_output(names) and is_being_written(names))


def _has_phrases(folder: str, manifest: Manifest) -> bool:
    """Whether staging looked for phrases, or joined some that it inherited."""
    is_asked = not NO_PHRASES.keys().isdisjoint(manifest.settings)
    return is_asked or bool(read_vocabulary_file(folder, manifest)[0].phrases)


def defaults_for(inputs: Inputs, counts: NDArray) -> dict[str, Any]:
    """Returns the defaults that depend on the data, each with the other options as they are."""
    arguments, manifest = inputs.arguments, inputs.data
    if not isinstance(manifest, Manifest):
        rows = make_plan(counts, arguments.with_values(rows=None)).positive_rows
        all_rows = arguments.epochs * (arguments.rows or rows)
        return {
            "sample": make_plan(counts, arguments.with_values(sample=None)).sample,
            "rows": rows,
            "walks": usual_walks(len(counts), arguments.walk_length),
            "learning_rate": defaults.text_learning_rate(all_rows),
        }

    rows, columns = manifest.positive.shape
    if manifest.is_from_corpus:
        return {"learning_rate": defaults.text_learning_rate(arguments.epochs * rows)}
    rows += manifest.negative.shape[0]
    step_rows = min(rows, arguments.rows_per_step)
    pairs = arguments.epochs * math.ceil(rows / step_rows) * step_rows * columns
    return {"learning_rate": defaults.own_pairs_learning_rate(pairs / manifest.vocab_size)}


def lost_tokenizer(line: str) -> list[str]:
    """Stands for the function that a saved model was trained with. Token lists never call it."""
    raise InputError(
        "start_from was trained with a function as its tokenizer, which is not saved; give that "
        "again as tokenizer, or choose another"
    )


def _tokenizer_of(start: Start) -> Tokenizer:
    if (name := start.saved.tokenizer) != "callable":
        return "words" if name == "none" else name
    return start.tokenizer or lost_tokenizer


def _checksum_of(start: Start) -> str | None:
    """Identifies `start_from`. Stored runs have this checksum, so it must not change."""
    if isinstance(start.source, SavedModel):
        file = describe_file(*os.path.split(os.path.abspath(start.source.path)))
        return f"sha256 {file.sha256[:16]}"
    return None if start.source is None else _checksum_of_weights(start)


def _checksum_of_weights(start: Start) -> str:
    words = {"words": start.saved.words, "counts": start.saved.counts}
    digest = hashlib.sha256(json.dumps(words).encode())
    with start.weights() as arrays:
        for array in arrays:
            for rows in row_slices(array):
                digest.update(array[rows].tobytes())
    return f"sha256 {digest.hexdigest()[:16]}"
