"""Makes a model for a staged folder, and starts it from an earlier model or from vectors."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import has_capitals
from .._corpus.vocabulary import Vocabulary, check_shares_words
from .._io.arrays import release, row_slices
from .._io.defaults import DEFAULT_VECTOR_SIZE, RECIPES, TEXT_NEGATIVE_WEIGHT, kind_in
from .._io.errors import InputError
from .._io.files import PathLike
from .._io.paths import folder_name
from .._io.progress import logger
from .._kernel.step import rate_damping_for
from .._staging.manifest import read_manifest
from .._staging.plan import full_columns, noise_ratio
from .._staging.shards import read_vocabulary_file
from .._trainer.rehearsal import Rehearsal
from .._vectors.contents import checked_finite, lengths
from .._vectors.model_file import SavedWords, tokenizer_in
from .._vectors.vectors import Vectors
from .word2vec import Word2Vec, WordMatch, parts_of

_LENGTH, _COMMON_LENGTH = 3.2, 2.2  # About those of a word table that was trained here.
_OF_USERS = "histories", "baskets"
_MOSTLY = 0.8  # An export of the whole log may have lost some users, or its oldest month.
_ITEMS_SLOWING = 1.5  # A power. Rehearsed pairs are only an estimate of the old ones.
_WORDS_JUDGED = 20_000  # For the scale of vectors from elsewhere.


class Earlier(NamedTuple):
    """What a new run takes from `start_from`."""

    saved: SavedWords
    options: dict[str, Any]  # Those that it inherits.
    arrays: Sequence[Any]  # All of a model's weights, or just the vectors from elsewhere.
    tokenizer: Any

    @classmethod
    def of(cls, old: Word2Vec | Vectors) -> "Earlier":
        if isinstance(old, Vectors):
            contents = old._contents()
            options: dict[str, Any] = {"average_tables": False, "subwords": bool(contents.subwords)}
            return cls(SavedWords.of_vectors(contents), options, [old.vectors], contents.tokenizer)
        if old.get_config()["context_size"] is not None:
            raise InputError("start_from has contexts with ids of their own, which have no names")
        trainer, lexicon = parts_of(old)
        options = {"average_tables": old.average_tables, "subwords": old.subwords}
        options |= {"negative_weight": old.negative_weight} if trainer.symmetric else {}
        return cls(lexicon.saved, options, trainer.weights.read(), lexicon.tokenizer)


def as_start(given: Any) -> Any:
    """Returns `start_from` as a model, a model's path or a `Vectors`. It loads a vector file."""
    if isinstance(given, Word2Vec | Vectors):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"start_from must be a Word2Vec, a Vectors or a file, got {given!r:.60}")
    name = os.path.expanduser(given)
    is_vectors = os.path.isfile(name) and not name.endswith(".keras")
    return Vectors.load(name, mmap=True) if is_vectors else given


def check_same_size(saved: int, wanted: int | None) -> None:
    if wanted not in (None, saved):
        raise InputError(f"start_from has vector_size={saved}, so it cannot be {wanted!r:.60}")


def model_for_shards(
    model_class: type[Word2Vec],
    path: PathLike,
    vector_size: int | None,
    start_from: Any,
    options: dict[str, Any],
    is_tokenizer_chosen: bool = False,
) -> Word2Vec:
    """Makes a model with the folder's words and noise. `options` are the constructor's."""
    folder = folder_name(path)
    manifest = read_manifest(folder)
    manifest.check_is_for_training(folder)
    vocabulary, layout = read_vocabulary_file(folder, manifest)
    size = DEFAULT_VECTOR_SIZE if vector_size is None else vector_size
    if not manifest.is_from_corpus:
        if start_from is not None:
            raise InputError(f"start_from needs a folder from stage, and {folder!r} is not one")
        options = {"words": vocabulary.words, "context_size": manifest.context_size, **options}
        return model_class(len(vocabulary), size, **options)

    if options.get("context_size") is not None:
        raise InputError(f"the contexts in {folder!r} are its words, so it has no context_size")
    settings, kind, old = manifest.settings, kind_in(manifest.settings), None
    saved, known = SavedWords([], tokenizer=tokenizer_in(settings), kind=kind), vocabulary
    defaults: dict[str, Any] = {"negative_weight": TEXT_NEGATIVE_WEIGHT}
    defaults["average_tables"] = RECIPES[kind].average_tables
    if start_from is not None:
        start = as_start(start_from)
        if isinstance(start, str | os.PathLike):  # Not the subclass, which may need arguments.
            start = Word2Vec.load(start, table_dir=options.get("table_dir"))
        check_same_size(size := start.vector_size, vector_size)
        old = Earlier.of(start)
        if saved.tokenizer == "words" and not is_tokenizer_chosen:
            _check_same_spelling(folder, old.saved, vocabulary.words)
        known, old_rows = _merged(old.saved.vocabulary(), vocabulary, kind in _OF_USERS)
        saved = old.saved._replace(tokenizer=saved.tokenizer, kind=kind, scoring=None)
        defaults |= old.options

    model = model_class(len(known), size, **{**defaults, "words": known.words, **options})
    trainer, lexicon = parts_of(model)
    trainer.symmetric, trainer.needs_reverse = True, RECIPES[kind].is_ordered
    new = slice(len(vocabulary))
    with trainer.weights.editing() as arrays:
        sampling = settings["sample"], settings["ns_exponent"]
        arrays.noise_ratio[new] = noise_ratio(vocabulary.counts, *sampling)
        full = full_columns(vocabulary.counts, settings["sample"])
        if settings.get("one_column_per_word"):
            full = layout.columns
        arrays.rate_damping[new] = rate_damping_for(layout.columns, full, model.vector_size)
        if old and isinstance(start, Vectors):
            trainer.word_rates = np.ones(len(known), np.float32)
            trainer.word_rates[old_rows] = 0
            saved = saved._replace(placement=_place(start, arrays.words, old_rows, len(vocabulary)))
        elif old:
            for source, target in zip(old.arrays[:2], arrays[:2], strict=True):
                for rows in row_slices(source):
                    target[old_rows[rows]] = source[rows]
                    release(target)
            # A word's rate falls by its count in the old corpora over that in the new one.
            now = np.pad(vocabulary.counts, (0, len(known) - len(vocabulary)))
            before = np.zeros_like(now)
            before[old_rows] = old.saved.vocabulary().counts
            slowing = 1 + before / np.maximum(now, 1)
            if kind in _OF_USERS and old.saved.has_counts:
                slowing **= _ITEMS_SLOWING
                if (past := known.counts - now).any():
                    arrays.noise_ratio[:] = noise_ratio(np.maximum(known.counts, 1), *sampling)
                    trainer.rehearsal = Rehearsal(arrays[:2], past, vocabulary.counts, *sampling)
            arrays.rate_damping[:] = (1 + arrays.rate_damping) * slowing - 1
    if old:
        kept, added = len(known) - len(vocabulary), len(known) - len(old_rows)
        model.word_match = WordMatch(len(old_rows) - kept, added, kept)
    counts = known.counts.tolist()
    lexicon.saved = saved._replace(words=lexicon.saved.words, counts=counts, phrases=known.phrases)
    return model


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
    if may_repeat and np.minimum(counts[rows], old.counts).sum() > _MOSTLY * old.counts.sum():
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
