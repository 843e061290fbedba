"""Opens a saved model, without Keras. Every loader comes through here.

People share these files, so each is only data: its version, its keys, its shapes and its storage
are checked before anything is made from them. docs/format.md describes them.
"""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from .._corpus.vocabulary import TOKENIZERS, Phrase, Vocabulary, are_phrases, are_words
from .._io.archives import (
    check_members,
    open_archive,
    open_array,
    open_hdf5,
    open_in_place,
    read_json,
)
from .._io.defaults import MAX_VECTOR_SIZE, RECIPES
from .._io.errors import MAX_IDS, InputError, check_integer, check_keys, check_version
from .._io.files import PathLike
from .._io.folders import MODEL, RUN, VOCABULARY, check_finished, finish_replacing
from .contents import FIT_ASSETS, Contents, FittedSubwords

PACKAGE = "w2v_input"
MODEL_VERSION, RUN_VERSION = 3, 2
WEIGHTS_MEMBER, TABLES_GROUP = "model.weights.h5", "layers/tables/vars"

LOG_OPTIONS = "format", "user", "item", "time", "weight", "dayfirst", "time_format", "columns"

_MAX_COUNT = 1 << 62
_NUMBER = int | float
_NAME = f"{PACKAGE}>Word2Vec"
# The keys of each stored object, with their types. A file may lack the later ones, and Keras's.
_TOP_KEYS = {"module": str, "class_name": str, "registered_name": str, "config": dict}
_KERAS_KEYS = {"compile_config": dict, "build_config": dict, "shared_object_id": int}
_CONFIG_KEYS = {
    "format_version": int,
    "name": str,
    "vocab_size": int,
    "vector_size": int,
    "context_size": int | None,
    "symmetric": bool,
    "negative_weight": _NUMBER,
    "seed": int,
}
_LATER_CONFIG_KEYS = {"average_tables": bool, "subwords": bool}
_COMPILE_KEYS = {
    "learning_rate": _NUMBER | None,
    "step": str,
    "run_eagerly": int | None,
    "jit_compile": int | str | None,
    "steps_per_execution": int,
}
_RUN_KEYS = {"version": int, "options": dict, "data": str}
_LATER_RUN_KEYS = {
    "times": str,
    "defaults": dict,
    "in_place": str | None,
    "history": dict,
    "epochs": list,
    "match": list | None,
    "stopped_early": list | None,
    "checksums": dict,
    "files": dict,
}
_LATER_WORDS_KEYS = {
    "counts": list | None,
    "tokenizer": str,
    "phrases": list,
    "placement": dict | None,
    "are_counts_guessed": bool,
    "kind": str,
    "scoring": dict,
}
_SCORING_KEYS = {"new": list, "repeat": list, "tallies": list, "columns": dict}


class SavedWords(NamedTuple):
    """What a model knows of its words: the asset vocabulary.json."""

    words: list[str]
    counts: list[int] | None = None
    tokenizer: str = "words"  # "callable" for a function, and "none" for items.
    phrases: Sequence[Phrase] = ()
    placement: dict[str, Any] | None = None  # The scale and the shift of vectors from elsewhere.
    are_counts_guessed: bool = False  # Those vectors had none.
    kind: str = "text"  # Of the data that it was last trained on: a key of `RECIPES`.
    scoring: dict[str, Any] | None = None  # From a log: see `item_scores`.

    @classmethod
    def checked(cls, what: str, content: Any, size: int, width: int) -> "SavedWords":
        """Parses a file's content, for a model of `size` words and `width` dimensions."""
        check_keys(what, content, {"words": list}, _LATER_WORDS_KEYS)
        saved = cls(**content)
        words, counts = saved.words, saved.counts
        is_right = {
            "words": are_words(words) and len({*words}) == len(words) == size,
            "counts": counts is None or (len(counts) == size and _are_counts(counts)),
            "tokenizer": saved.tokenizer in TOKENIZERS,
            "phrases": are_phrases(list(saved.phrases)),
            "placement": saved.placement is None or _is_placement(saved.placement, width),
            "kind": saved.kind in RECIPES,
            "scoring": saved.scoring is None or _is_scoring(what, saved.scoring, size),
        }
        if wrong := [key for key in is_right if not is_right[key]]:
            raise InputError(f"{what} is damaged: its vocabulary has the wrong {wrong[0]}")
        return saved._replace(phrases=list(map(tuple, saved.phrases)))

    @classmethod
    def of_vectors(cls, given: Contents) -> "SavedWords":
        tokenizer = "callable" if callable(given.tokenizer) else given.tokenizer
        counts = given.likely_counts().tolist()
        is_guess = given.counts is None
        return cls(given.words, counts, tokenizer, given.phrases, are_counts_guessed=is_guess)

    def as_json(self) -> str:
        content = self._asdict()
        if not self.scoring:  # Then it is of version 2, which earlier releases open.
            del content["scoring"]
        return json.dumps(content)

    def vocabulary(self) -> Vocabulary:
        """Returns the words with their counts, which are 0 if they are not known."""
        counts = np.array(self.counts or [0] * len(self.words), np.int64)
        return Vocabulary(self.words, counts, self.phrases)

    @property
    def has_counts(self) -> bool:
        return any(self.counts or ()) and not self.are_counts_guessed


def tokenizer_in(settings: Mapping[str, Any]) -> str:
    """Returns the name that a model stores for the tokenizer of these staging settings."""
    return settings.get("tokenizer", "none" if settings.get("format") else "words")


def _are_counts(counts: list[Any]) -> bool:
    return {*map(type, counts)} == {int} and min(counts) >= 0 and sum(counts) < _MAX_COUNT


def _is_placement(placement: dict[str, Any], width: int) -> bool:
    scale, shift = placement.get("scale"), placement.get("shift")
    if not (isinstance(scale, float) and isinstance(shift, list) and len(shift) == width):
        return False
    return scale > 0 and all(isinstance(x, float) and math.isfinite(x) for x in [scale, *shift])


def _is_scoring(what: str, scoring: dict[str, Any], size: int) -> bool:
    """Whether it has the weights and the tallies that `item_scores` lists."""
    check_keys(what, scoring, _SCORING_KEYS, {"midpoint": float})
    check_keys(what, scoring["columns"], {}, dict.fromkeys(LOG_OPTIONS, object))
    new, repeat, tallies = (np.array(scoring[key], float) for key in ("new", "repeat", "tallies"))
    fits = (new.shape, repeat.shape, tallies.shape) == ((9,), (6,), (4, size))
    return fits and math.isfinite(new.sum() + repeat.sum() + tallies.sum()) and tallies.min() >= 0


class SavedModel(NamedTuple):
    """A checked `.keras` file. Its weights stay on disk until they are asked for."""

    path: str
    config: dict[str, Any]
    compile_config: dict[str, Any]
    words: SavedWords
    run: dict[str, Any]  # Empty unless `train` wrote the file.

    @property
    def checksums(self) -> dict[str, int]:
        """The CRC-32 of the files that `train` wrote beside the model."""
        return self.run.get("files") or self.run.get("checksums", {})

    @contextmanager
    def weights(self) -> Iterator[list[Any]]:
        """Yields the word table, the context table and a value for each row of both, all unread."""
        words, width = self.config["vocab_size"], self.config["vector_size"]
        contexts = self.config["context_size"] or words
        shapes = [(words, width), (contexts, width), (words,), (contexts,)]
        with open_archive(self.path) as archive, open_weights(archive, self.path) as file:
            arrays = tables_in(file)
            stored = [each.shape for each in arrays]
            if stored != shapes:
                raise ValueError(f"its weights have the shapes {stored!s:.99}, and not {shapes}")
            yield arrays

    def fitted_subwords(self) -> FittedSubwords | None:
        members = [f"assets/{name}" for name in FIT_ASSETS]
        with open_archive(self.path) as archive:
            if {*members}.isdisjoint(archive.namelist()):
                return None
            arrays = (open_array(archive, each) for each in members)
            return FittedSubwords.read(arrays, len(self.words.words), self.config["vector_size"])


def read_model(path: PathLike, *, check_weights: bool = True) -> SavedModel:
    """Opens a `.keras` file, or the one in a folder that `train` wrote."""
    name = model_file(path)
    if not os.path.exists(name):
        finish_replacing(os.path.dirname(name) or os.curdir)
        check_finished(os.path.dirname(name))

    what = repr(name)
    with open_archive(name, "; perhaps it is not the .keras file of a Word2Vec") as archive:
        saved = read_json(archive, "config.json")
        if saved["registered_name"] != _NAME:
            raise InputError(f"{what} is not the .keras file of a Word2Vec")
        config = saved["config"]
        compile_config = saved.get("compile_config", {})
        check_config(what, config)
        check_keys(what, saved, _TOP_KEYS, _KERAS_KEYS)
        check_compile_config(what, compile_config)

        run = checked_run(name, read_json(archive, RUN)) if RUN in archive.namelist() else {}
        # Version 1 has its tokenizer only in the run's record.
        asset = {"tokenizer": tokenizer_in(run.get("options", {}))}
        asset |= read_json(archive, f"assets/{VOCABULARY}")
        words = SavedWords.checked(what, asset, config["vocab_size"], config["vector_size"])

        model = SavedModel(name, config, compile_config, words, run)
        if check_weights:
            check_members(archive)
            with model.weights():
                pass
    return model


def model_file(path: PathLike) -> str:
    """Returns the path itself, or for a folder that `train` wrote, the model file in it."""
    name = os.path.expanduser(path)
    return os.path.join(name, MODEL) if os.path.isdir(name) else name


def is_saved_model(path: str) -> bool:
    """Whether a file is a `Word2Vec`'s, even one that is cut short."""
    with suppress(InputError), open_archive(path) as archive:
        return read_json(archive, "config.json")["registered_name"] == _NAME
    with suppress(OSError), open(path, "rb") as file:  # The config comes first, uncompressed.
        return _NAME.encode() in file.read(1024)
    return False


def check_config(what: str, config: Any) -> None:
    check_version(what, config.get("format_version"), MODEL_VERSION)
    check_keys(what, config, _CONFIG_KEYS, _LATER_CONFIG_KEYS)
    check_integer(f"the vector_size of {what}", config["vector_size"], maximum=MAX_VECTOR_SIZE)
    for name in ("vocab_size", "context_size"):
        if config[name] is not None:
            check_integer(f"the {name} of {what}", config[name], maximum=MAX_IDS)
    if "/" in config["name"]:
        raise InputError(f"{what} is damaged: Keras takes no name such as {config['name']!r:.60}")
    if config["symmetric"] and config["context_size"] is not None:
        raise InputError(f"{what} is damaged: a symmetric model has no context_size")


def check_compile_config(what: str, config: Any) -> None:
    check_keys(what, config, {}, _COMPILE_KEYS)


def checked_run(path: str, run: Any) -> dict[str, Any]:
    """Checks the record of a run of `train`, finished or not."""
    what = f"the run in {path!r}"
    check_version(what, run.get("version"), RUN_VERSION)
    check_keys(what, run, _RUN_KEYS, _LATER_RUN_KEYS)
    if run.get("match") and [*map(type, run["match"])] != [int] * 3:
        raise InputError(f"{what} is damaged: its match is not three counts")
    return run


@contextmanager
def open_weights(archive: zipfile.ZipFile, path: str) -> Iterator[Any]:
    with open_in_place(archive, WEIGHTS_MEMBER) as member, open_hdf5(path, member) as file:
        yield file


def tables_in(file: Any) -> list[Any]:
    """Returns the arrays of a `Word2Vec`'s weights in an HDF5 file, unread."""
    arrays = [file[f"{TABLES_GROUP}/{index}"] for index in range(4)]
    if [each.dtype for each in arrays] != ["float32"] * 3 + ["float64"]:
        raise ValueError("its weights are not of the right types")
    return arrays
