"""What a run is given: its data, and the model that it continues (`start_from`).

Both are only inspected here, so that a mistake is refused before any long work.
"""

import hashlib
import json
import math
import os
import re
import tempfile
from collections.abc import Iterable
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
from .._io.paths import folder_name, local_folder, local_path
from .._staging.manifest import Manifest, read_manifest
from .._staging.plan import SamplingOptions, make_plan
from .._staging.shards import describe_file, read_vocabulary_file
from .._vectors.model_file import SavedWords, read_model
from .._vectors.vectors import Vectors
from .options import ModelOptions, TrainArguments

NO_PHRASES = {"phrases": False, "add_phrases": None}
_REMOTE = re.compile(r"(?!https?:)[\w+.-]+://.*")


class Start(NamedTuple):
    """What is known of the starting model before it is loaded."""

    vector_size: int
    saved: SavedWords = SavedWords([])
    model: Any = None  # A `Word2Vec`, its file, or a `Vectors`.
    checksum: str | None = None
    average_tables: bool = False
    subwords: bool = False
    tokenizer: Tokenizer = "words"
    in_place: str | None = None  # "model" or "vectors", if it is the result that the run replaces.


class Inputs(NamedTuple):
    """A run's arguments, resolved."""

    arguments: TrainArguments
    start: Start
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
        settings["start_from"] = self.start.checksum
        if settings["step"] == "numba":  # The default may take it too, so it is the same run.
            settings["step"] = "auto"
        return settings


def resolve(arguments: TrainArguments, timeline: Timeline) -> Inputs:
    """Opens what the arguments name. Unless they have a tokenizer, they get the old model's.

    A log fills the `timeline` when it is read.
    """
    folder = None if arguments.output is None else local_folder(arguments.output, "train")
    start = _inspect_start(arguments.start_from, arguments.vector_size, folder)
    if arguments.is_text and "tokenizer" not in arguments.given:
        arguments.tokenizer = start.tokenizer

    names = arguments.corpus if isinstance(arguments.corpus, list | tuple) else [arguments.corpus]
    staged = arguments.format != "documents" and next(filter(_is_staged_folder, names), None)
    if not staged:
        corpus: Any = arguments.corpus
        if arguments.is_log:
            corpus = timeline.recording(open_log(corpus, arguments, folder))
        return Inputs(arguments, start, open_corpus(corpus, arguments, folder), None, folder)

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
    return Inputs(arguments, start, manifest, staged, folder)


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


def _inspect_start(given: Any, vector_size: int | None, output: str | None) -> Start:
    """Reads what a run needs to know of `start_from`, but loads no model's weights."""
    if given is None:
        return Start(vector_size or defaults.DEFAULT_VECTOR_SIZE)
    # Only now, since it needs TensorFlow.
    from .._model.for_shards import Earlier, as_start, check_same_size

    start = as_start(given)
    if isinstance(start, str | os.PathLike):  # It is not loaded yet.
        stored = read_model(local_path(start, "--start-from (start_from)"))
        start, saved, options = stored.path, stored.words, stored.config
        checksum = describe_file(*os.path.split(os.path.abspath(start))).sha256
        size, function = options["vector_size"], None
    else:
        saved, options, arrays, function = Earlier.of(start)
        checksum = _checksum(saved, arrays)
        size = start.vector_size
    check_same_size(size, vector_size)

    kind = "vectors" if isinstance(start, Vectors) else "model"
    return Start(
        vector_size=size,
        saved=saved,
        model=start,
        checksum=f"sha256 {checksum[:16]}",
        average_tables=options.get("average_tables", False),
        subwords=options.get("subwords", False),
        tokenizer=_tokenizer_of(saved, function),
        in_place=kind if output and _is_result_in(output, given, checksum) else None,
    )


def lost_tokenizer(line: str) -> list[str]:
    """Stands for the function that a saved model was trained with. Token lists never call it."""
    raise InputError(
        "start_from was trained with a function as its tokenizer, which is not saved; give that "
        "again as tokenizer, or choose another"
    )


def _tokenizer_of(saved: SavedWords, function: Any) -> Tokenizer:
    if saved.tokenizer != "callable":
        return "words" if saved.tokenizer == "none" else saved.tokenizer
    return function if callable(function) else lost_tokenizer


def _is_result_in(output: str, given: Any, checksum: str) -> bool:
    """Whether `start_from` names the folder's result, or was loaded from it."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser().resolve()
        return Path(output).resolve() in (path, path.parent)
    with suppress(InputError):
        if isinstance(given, Vectors):
            held = Vectors.load(output, mmap=True)._contents()
            return _checksum(SavedWords.of_vectors(held), [held.vectors]) == checksum
        stored = read_model(output)
        with stored.weights() as arrays:
            return _checksum(stored.words, arrays) == checksum
    return False


def _checksum(saved: SavedWords, arrays: Iterable[Any]) -> str:
    """Identifies a model or a `Vectors`. Stored runs have this checksum, so it must not change."""
    words = {"words": saved.words, "counts": saved.counts}
    digest = hashlib.sha256(json.dumps(words).encode())
    for array in arrays:
        for rows in row_slices(array):
            digest.update(array[rows].tobytes())
    return digest.hexdigest()
