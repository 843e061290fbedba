"""Makes a model for a staged folder, and starts it from an earlier model or from vectors.

`train` reads a `Start` before it stages, so this module must not import TensorFlow.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import has_capitals
from .._corpus.vocabulary import Vocabulary, check_shares_words
from .._io.arrays import release, row_slices
from .._io.defaults import DEFAULT_VECTOR_SIZE, RECIPES, TEXT_NEGATIVE_WEIGHT, kind_in
from .._io.errors import InputError
from .._io.files import PathLike
from .._io.paths import folder_name, local_path
from .._io.progress import logger
from .._kernel.step import Arrays, rate_damping_for
from .._staging.manifest import read_manifest
from .._staging.plan import full_columns, noise_ratio
from .._staging.shards import read_vocabulary_file
from .._trainer.rehearsal import Rehearsal
from .._vectors.contents import checked_finite, lengths
from .._vectors.model_file import SavedModel, SavedWords, read_model, tokenizer_in
from .._vectors.vectors import Vectors

if TYPE_CHECKING:
    from .word2vec import Word2Vec

_LENGTH, _COMMON_LENGTH = 3.2, 2.2  # About those of a word table that was trained here.
_OF_USERS = "histories", "baskets"
# A log with this share of an old item's count, on average, contains the old log, less some users or
# its first month. Rare items tell most, so all weigh the same.
_SHARE_OF_OLD_LOG = 0.8
_ITEMS_SLOWING = 1.5  # A power. Rehearsed pairs are only an estimate of the old ones.
_WORDS_JUDGED = 20_000  # For the scale of vectors from elsewhere.


class WordMatch(NamedTuple):
    """How many words are in both vocabularies, in the new one alone and in the old one alone."""

    matched: int
    added: int
    kept: int


class Start(NamedTuple):
    """What a new model takes from `start_from`. Without one, that is only the `vector_size`."""

    vector_size: int
    source: Any = None  # A `Word2Vec`, a `SavedModel` or a `Vectors`.
    saved: SavedWords = SavedWords([])
    inherited: Mapping[str, Any] = {}  # Options of the constructor.
    tokenizer: Any = None  # If it is a function, `saved` cannot hold it.
    may_be_repeated: bool = True  # Whether, by their times, the new log may contain the old.

    @property
    def is_frozen(self) -> bool:
        """Whether the old words must not move. Vectors have no context table to hold them."""
        return isinstance(self.source, Vectors)

    def weights(self) -> AbstractContextManager[Sequence[Any]]:
        """Yields all of a model's weights, or just the vectors, to be read by slicing."""
        if isinstance(source := self.source, SavedModel):
            return source.weights()
        return nullcontext([source.vectors] if self.is_frozen else source._trainer.weights.read())


def open_start(given: Any, vector_size: int | None = None) -> Start:
    """Opens and checks `start_from`. The weights in a file stay there until they are needed."""
    if given is None:
        return Start(DEFAULT_VECTOR_SIZE if vector_size is None else vector_size)
    if isinstance(given, str | os.PathLike):
        path = local_path(given, "--start-from (start_from)")
        is_vectors = path.is_file() and path.suffix != ".keras"
        given = Vectors.load(path, mmap=True) if is_vectors else read_model(path)

    if isinstance(given, Vectors):
        contents = given._contents()
        saved, tokenizer = SavedWords.of_vectors(contents), contents.tokenizer
        config = {"vector_size": given.vector_size, "subwords": bool(contents.subwords)}
    elif isinstance(given, SavedModel):
        saved, tokenizer, config = given.words, None, given.config
    elif hasattr(given, "word_match"):  # A `Word2Vec`, whose class needs TensorFlow.
        saved, tokenizer = given._lexicon.saved, given._lexicon.tokenizer
        config = given.get_config()
    else:
        raise InputError(f"start_from must be a Word2Vec, a Vectors or a file, got {given!r:.60}")

    if vector_size not in (None, size := config["vector_size"]):
        raise InputError(f"start_from has vector_size={size}, so it cannot be {vector_size!r:.60}")
    if config.get("context_size") is not None:
        raise InputError("start_from has contexts with ids of their own, which have no names")
    inherited = {name: config.get(name, False) for name in ("average_tables", "subwords")}
    if config.get("symmetric"):
        inherited["negative_weight"] = config["negative_weight"]
    return Start(size, given, saved, inherited, tokenizer)


def model_for_shards(
    model_class: "type[Word2Vec]",
    path: PathLike,
    start: Start,
    options: dict[str, Any],
    is_tokenizer_chosen: bool = False,
) -> "Word2Vec":
    """Makes a model with the folder's words and noise. `options` are the constructor's."""
    folder = folder_name(path)
    manifest = read_manifest(folder)
    manifest.check_is_for_training(folder)
    vocabulary, layout = read_vocabulary_file(folder, manifest)
    if not manifest.is_from_corpus:
        if start.source is not None:
            raise InputError(f"start_from needs a folder from stage, and {folder!r} is not one")
        options = {"words": vocabulary.words, "context_size": manifest.context_size, **options}
        return model_class(len(vocabulary), start.vector_size, **options)

    if options.get("context_size") is not None:
        raise InputError(f"the contexts in {folder!r} are its words, so it has no context_size")
    settings, kind, known = manifest.settings, kind_in(manifest.settings), vocabulary
    saved = start.saved._replace(tokenizer=tokenizer_in(settings), kind=kind, scoring=None)
    if start.source is not None:
        if saved.tokenizer == "words" and not is_tokenizer_chosen:
            _check_same_spelling(folder, start.saved, vocabulary.words)
        may_repeat = kind in _OF_USERS and start.may_be_repeated
        known, old_rows = _merged(start.saved.vocabulary(), vocabulary, may_repeat)

    defaults = {
        "words": known.words,
        "negative_weight": TEXT_NEGATIVE_WEIGHT,
        "average_tables": RECIPES[kind].average_tables,
    }
    model = model_class(len(known), start.vector_size, **{**defaults, **start.inherited, **options})
    trainer, new = model._trainer, slice(len(vocabulary))
    trainer.symmetric = True
    with trainer.weights.editing() as arrays:
        sampling = settings["sample"], settings["ns_exponent"]
        arrays.noise_ratio[new] = noise_ratio(vocabulary.counts, *sampling)
        full = full_columns(vocabulary.counts, settings["sample"])
        if settings.get("one_column_per_word"):
            full = layout.columns
        arrays.rate_damping[new] = rate_damping_for(layout.columns, full, model.vector_size)
        if start.is_frozen:
            trainer.word_rates = np.ones(len(known), np.float32)
            trainer.word_rates[old_rows] = 0
            placement = _place(start.source, arrays.words, old_rows, len(vocabulary))
            saved = saved._replace(placement=placement)
        elif start.source is not None:
            now = np.pad(vocabulary.counts, (0, len(known) - len(vocabulary)))
            are_items = kind in _OF_USERS and start.saved.has_counts
            _take_over(start, arrays, old_rows, now, _ITEMS_SLOWING if are_items else 1)
            if are_items and (past := known.counts - now).any():
                arrays.noise_ratio[:] = noise_ratio(np.maximum(known.counts, 1), *sampling)
                trainer.rehearsal = Rehearsal(arrays[:2], past, vocabulary.counts, *sampling)
    if start.source is not None:
        kept, added = len(known) - len(vocabulary), len(known) - len(old_rows)
        model.word_match = WordMatch(len(old_rows) - kept, added, kept)
    words, counts = model._lexicon.saved.words, known.counts.tolist()
    model._set_words(saved._replace(words=words, counts=counts, phrases=known.phrases))
    return model


def _take_over(start: Start, arrays: Arrays, old_rows: NDArray, now: NDArray, power: float) -> None:
    """Copies the old model's tables, and slows each word by its old count over its count `now`."""
    with start.weights() as old:
        for source, target in zip(old[:2], arrays[:2], strict=True):
            for rows in row_slices(source):
                target[old_rows[rows]] = source[rows]
                release(target)
    before = np.zeros_like(now)
    before[old_rows] = start.saved.vocabulary().counts
    slowing = (1 + before / np.maximum(now, 1)) ** power
    arrays.rate_damping[:] = (1 + arrays.rate_damping) * slowing - 1


def _merged(
    old: Vocabulary, new: Vocabulary, may_repeat: bool
) -> tuple[Vocabulary, NDArray[np.int64]]:
    """Returns all words with their counts summed, and each old word's row among them.

    The new words come first, so that the shards' ids hold. A log `may_repeat` the old one.
    """
    check_shares_words(old.words, new.words)
    ids = {word: row for row, word in enumerate(new.words)}
    rows = np.array([ids.setdefault(word, len(ids)) for word in old.words])
    counts = np.pad(new.counts, (0, len(ids) - len(new)))
    shares = np.minimum(counts[rows], old.counts) / np.maximum(old.counts, 1)
    if may_repeat and shares.mean() > _SHARE_OF_OLD_LOG:
        logger.info("the old events are taken to be among these, and are not counted twice")
        counts[rows] = np.maximum(counts[rows], old.counts)
    else:
        if may_repeat:
            logger.info("these events are taken to be new, and their counts are added to the old")
        counts[rows] += old.counts
    return Vocabulary(list(ids), counts, [*dict.fromkeys([*new.phrases, *old.phrases])]), rows


def _place(old: Vectors, table: NDArray, rows: NDArray, staged_words: int) -> dict[str, Any]:
    """Writes `scale * vector + shift` into the old words' rows. Returns the scale and shift.

    The learning rate suits one scale. And the step has no bias: the words need a common direction,
    by which a context can lower all its scores. It goes where the vectors vary least.
    """
    matched = np.flatnonzero(rows < staged_words)
    judged = (matched if len(matched) >= old.vector_size else np.arange(len(old)))[:_WORDS_JUDGED]
    sample = checked_finite([old.index_to_key[i] for i in judged], old.vectors[judged])
    mean = sample.mean(axis=0)
    centred = (sample - mean).astype(np.float64)
    scale = _LENGTH / float(lengths(centred if centred.any() else sample + 1).mean())
    shift = _COMMON_LENGTH * np.linalg.eigh(centred.T @ centred)[1][:, 0] - scale * mean
    for some in row_slices(table):
        table[some] += shift + scale * mean
    for some in row_slices(old.vectors):
        given = checked_finite(old.index_to_key[some], old.vectors[some])
        table[rows[some]] = scale * given + shift
        release(table)
    return {"scale": scale, "shift": shift.tolist()}


def _check_same_spelling(folder: str, before: SavedWords, words: list[str]) -> None:
    """Token lists also count as cut by "words", so only the words themselves show lower-casing."""
    has_own_rule = before.tokenizer in ("whitespace", "callable")
    if has_own_rule and has_capitals(before.words) and not has_capitals(words):
        raise InputError(
            f"start_from had the tokenizer {before.tokenizer!r}, and {folder!r} was staged with "
            "'words', which lower-cases; stage it with the same tokenizer"
        )
