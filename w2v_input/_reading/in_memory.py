"""Reads a corpus of Python objects: texts, token lists, a DataFrame, baskets or a graph."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._util.errors import InputError
from .._util.progress import progress_bar
from .decoding import as_chunks
from .fields import checked_text, column_texts
from .items.baskets import as_sentences
from .items.records import edges_in_objects, records_in
from .items.walks import random_walks
from .options import ReadingOptions
from .summary import Summary
from .tables.cells import as_cell, is_missing
from .tables.frames import read_frame
from .tokenizers import SpacesCheck, tokenize
from .tokens import Tokens, batched


def item_tokens(records: Iterable, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    if options.is_graph:
        return random_walks(records, options, summary)
    return batched(as_sentences(records, summary))


def frame_tokens(frame: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    table = read_frame("DataFrame", frame, options)
    if not options.is_text:
        return item_tokens(records_in(table, options, summary), options, summary)
    first = next((row[0] for row in table.sample if not is_missing(row[0])), "")
    if isinstance(first, Iterable) and not isinstance(first, str) and options.format != "documents":
        return list_tokens((each for _, cells in table.rows for each in cells), options, summary)
    return _tokens_of(table.name, column_texts(table, summary), options)


def document_tokens(texts: Iterable, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    present = _numbered(texts, "texts", options, summary)
    checked = (checked_text(text, f"text {number:,}") for number, text in present)
    return _tokens_of("the corpus", checked, options)


def _tokens_of(name: str, texts: Iterable[str], options: ReadingOptions) -> Iterator[Tokens]:
    spaces = SpacesCheck(name, options)
    yield from tokenize(name, spaces.watch(as_chunks(texts)), options.tokenizer)
    spaces.finish()


def list_tokens(lists: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    if callable(options.tokenizer) and "tokenizer" in options.given:
        raise InputError("a tokenizer applies to texts, and the corpus is already token lists")
    if options.is_graph:
        return item_tokens(edges_in_objects(lists, options, summary), options, summary)
    numbered = _numbered(lists, "lists", options, summary)
    sentences = (checked_tokens(each, number, not options.is_text) for number, each in numbered)
    if not options.is_text:
        return item_tokens(sentences, options, summary)
    return batched(_without_empty(each, summary) for each in sentences)


def _without_empty(tokens: list[str], summary: Summary) -> list[str]:
    """`split(" ")` gives those, for spaces in a row."""
    if all(tokens):
        return tokens
    summary.left_out["empty tokens"] += tokens.count("")
    return list(filter(None, tokens))


def _numbered(
    items: Iterable[Any], unit: str, options: ReadingOptions, summary: Summary
) -> Iterator[tuple[int, Any]]:
    """Yields the items that are not missing, each with its position from 1."""
    total = operator.length_hint(items) or None
    with progress_bar("reading", total, f" {unit}", options.progress) as bar:
        for number, item in enumerate(items, 1):
            if is_missing(item):
                summary.left_out[f"missing {unit}"] += 1
            else:
                yield number, item
            bar.update()


def checked_tokens(sentence: object, number: int, is_basket: bool) -> list[str]:
    if isinstance(sentence, str | bytes | Mapping) or not isinstance(sentence, Iterable):
        raise InputError(f"sentence {number} must be a list of tokens, got {sentence!r:.60}")
    as_lists = "OTUf" if is_basket else "OTU"  # Objects and strings, and floats with gaps.
    if isinstance(sentence, np.ndarray) and sentence.dtype.kind not in as_lists:
        if sentence.dtype.kind not in "iu" or sentence.shape[1:] not in ((), (1,)):
            raise InputError(
                f"an array of tokens must hold one integer id a row, but sentence {number} has "
                f"{sentence.dtype} of shape {sentence.shape}"
            )
        return list(map(str, sentence.ravel().tolist()))
    tokens = list(sentence)
    kinds = set(map(type, tokens))
    if all(issubclass(kind, str) for kind in kinds):
        return tokens
    if all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        return list(map(str, tokens))
    if is_basket and all(isinstance(each, str | Real) or is_missing(each) for each in tokens):
        return list(map(as_cell, tokens))
    wrong = min(tokens, key=lambda token: (isinstance(token, str), isinstance(token, Integral)))
    raise InputError(
        f"tokens must be strings, or all be integers, but sentence {number} holds {wrong!r:.60}"
    )
