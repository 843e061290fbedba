"""`Word2Vec.for_shards`: makes a model with a staged folder's words and noise distribution."""

import os
from typing import Any

import numpy as np

from .._corpus.files import has_capitals
from .._io.defaults import DEFAULT_VECTOR_SIZE, RECIPES, kind_in
from .._io.errors import InputError
from .._io.files import PathLike
from .._io.paths import folder_name
from .._kernel.step import inertia_of
from .._staging.manifest import read_manifest
from .._staging.plan import noise_ratio
from .._staging.shards import read_vocabulary
from .._vectors.model_file import SavedWords, tokenizer_in
from .._vectors.vectors import Vectors
from .continuing import Merged, as_start, carry_over, check_same_size, merge, words_and_options_of
from .from_vectors import place_vectors

_TEXT_NEGATIVE_WEIGHT = 5


def model_for_shards(
    model_class: Any,
    path: PathLike,
    vector_size: int | None,
    start_from: Any,
    options: dict[str, Any],
    is_tokenizer_chosen: bool = False,
) -> Any:
    """`model_class` is `Word2Vec` or a subclass."""
    folder = folder_name(path)
    manifest = read_manifest(folder)
    vocabulary, layout = read_vocabulary(folder, manifest)
    size = DEFAULT_VECTOR_SIZE if vector_size is None else vector_size
    if not manifest.is_from_corpus:
        if start_from is not None:
            raise InputError(f"start_from needs a folder from stage, and {folder!r} is not one")
        options = {"words": vocabulary.words, "context_size": manifest.context_size, **options}
        return model_class(len(vocabulary), size, **options)

    if options.get("context_size") is not None:
        raise InputError(f"the contexts in {folder!r} are its words, so it has no context_size")
    settings, old = manifest.settings, None
    defaults: dict[str, Any] = {"negative_weight": _TEXT_NEGATIVE_WEIGHT}
    defaults["average_tables"] = RECIPES[kind_in(settings)].average_tables
    ratio = noise_ratio(vocabulary.counts, settings["sample"], settings["ns_exponent"])
    saved = SavedWords([], tokenizer=tokenizer_in(settings))
    if start_from is not None:
        old = _to_start_from(as_start(start_from), vector_size, options.get("table_dir"))
        before, inherited = words_and_options_of(old)
        if saved.tokenizer == "words" and not is_tokenizer_chosen:
            _check_same_spelling(folder, before, vocabulary.words)
        merged = merge(before.vocabulary(), vocabulary)
        vocabulary, size, defaults = merged.vocabulary, old.vector_size, defaults | inherited
        saved = before._replace(tokenizer=saved.tokenizer)

    model = model_class(len(vocabulary), size, **{**defaults, "words": vocabulary.words, **options})
    model._symmetric = True
    kept = 0, len(vocabulary) - len(ratio)
    model._tables.noise_ratio.assign(np.pad(ratio, kept, constant_values=1).astype("float32"))
    model._tables.inertia.assign(np.pad(inertia_of(layout.columns), kept))
    if old is not None:
        saved = saved._replace(placement=_start(model, old, merged) or saved.placement)
    counts, phrases = vocabulary.counts.tolist(), vocabulary.phrases
    saved = saved._replace(words=model._words(), counts=counts, phrases=phrases)
    model._save_words(saved._replace(kind=kind_in(settings)))
    return model


def _to_start_from(given: Any, vector_size: int | None, table_dir: PathLike | None) -> Any:
    from .word2vec import Word2Vec  # Not the subclass, whose constructor may need more.

    is_path = isinstance(given, str | os.PathLike)
    old = Word2Vec.load(given, table_dir=table_dir) if is_path else given
    check_same_size(old.vector_size, vector_size)
    if not (isinstance(old, Vectors) or old._contexts_are_words):
        raise InputError("start_from has contexts with ids of their own, which have no names")
    return old


def _start(model: Any, old: Any, merged: Merged) -> dict[str, Any] | None:
    """Gives the model the old vectors. For those from elsewhere, returns their placement."""
    model.word_match = merged.match
    if not isinstance(old, Vectors):
        carry_over(old._tables, model._tables, merged)
        return None
    model._word_rates = np.ones(model.vocab_size, np.float32)
    model._word_rates[merged.rows_of_old] = 0
    return place_vectors(old, model._tables, merged)


def _check_same_spelling(folder: str, before: SavedWords, words: list[str]) -> None:
    """Token lists also count as cut by "words", so only the words themselves show lower-casing."""
    has_own_rule = before.tokenizer in ("whitespace", "callable")
    if has_own_rule and has_capitals(before.words) and not has_capitals(words):
        raise InputError(
            f"start_from had the tokenizer {before.tokenizer!r}, and {folder!r} was staged with "
            "'words', which lower-cases; stage it with the same tokenizer"
        )
