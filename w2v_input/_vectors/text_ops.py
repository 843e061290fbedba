"""Cuts texts into words with TensorFlow's own ops, as `documents.Splitter` does in Python.

All tables are constants. A SavedModel then needs no assets, and Keras cannot lose track of one.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from .._corpus.phrases import PHRASE_SEPARATOR
from .._corpus.tokenizers import LINE_END, cutting_rules, listed, word_characters
from .._corpus.vocabulary import Phrase
from .subwords import FNV_PRIME, FNV_START, WITHOUT_NGRAMS

_DOT_ABOVE = 0x307
_PAIR = 1 << 32  # Two numbers make one key.


class Index:
    """Maps strings or integers to integers, by binary search. Strings go by a 63-bit hash."""

    def __init__(self, values: Mapping[Any, int], default: int) -> None:
        keys = _as_keys(tf.constant(list(values)))
        order = tf.argsort(keys)
        self._keys = tf.gather(keys, order)
        self._values = tf.gather(tf.constant(list(values.values()), tf.int64), order)
        self._default = default

    def __call__(self, given: tf.Tensor) -> tf.Tensor:
        keys = _as_keys(given)
        at = tf.searchsorted(self._keys[:-1], keys)
        return tf.where(
            tf.gather(self._keys, at) == keys, tf.gather(self._values, at), self._default
        )


def _as_keys(given: tf.Tensor) -> tf.Tensor:
    if given.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(given, np.iinfo(np.int64).max)
    return tf.cast(given, tf.int64)


class GraphSplitter:
    """Cuts texts by a built-in tokenizer, and then joins their phrases."""

    def __init__(self, tokenizer: str, phrases: Sequence[Phrase]) -> None:
        self._rules = cutting_rules(tokenizer)
        self._normalize = _normalizer() if tokenizer == "words" else None
        self._join = _PhraseJoiner(phrases) if phrases else None

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8") + "\n"  # Mends stray bytes.
        for pattern, replacement in self._rules:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        tokens = tf.strings.split(texts)
        words, owners = tokens.values, tokens.value_rowids()
        if self._normalize:
            distinct, numbers = tf.unique(words)
            words = tf.gather(self._normalize(distinct), numbers)
        if self._join:
            words, starts = self._join(words)
            owners = tf.gather(owners, starts)
        is_word = words != LINE_END
        return tf.RaggedTensor.from_value_rowids(
            words[is_word], owners[is_word], tokens.nrows(), validate=False
        )


class _Normalizer:
    """Lower-cases words and composes them to NFC, for which TensorFlow has no op.

    It takes the steps of Unicode's annex 15: decompose, sort each letter's marks, and compose.
    """

    def __init__(self) -> None:
        nfc, nfd = (partial(unicodedata.normalize, form) for form in ("NFC", "NFD"))
        cased, skipped = listed(r"(?!\p{CI})\p{Cased}"), listed(r"\p{CI}")  # CI: case-ignorable.
        uncased = f"[^{cased[1:-1]}{skipped[1:-1]}]"
        self._final_sigma = f"({cased}{skipped}*)Σ({skipped}*(?:$|{uncased}))"
        letters = word_characters()
        parts = {each: lower for each in letters if (lower := nfd(each.lower())) != each}
        self._row = Index({ord(each): row for row, each in enumerate(parts, 1)}, 0)
        self._parts = tf.constant(["", *parts.values()])
        classes = {ord(each): unicodedata.combining(each) for each in letters}
        self._class = Index({code: rank for code, rank in classes.items() if rank}, 0)
        composites = ((each, nfd(each)) for each in parts if nfc(each) == each != nfd(each))
        pairs = {ord(nfc(x[:-1])) * _PAIR + ord(x[-1]): ord(each) for each, x in composites}
        self._composite = Index(pairs, 0)

    def __call__(self, words: tf.Tensor) -> tf.Tensor:
        text = " " + tf.strings.reduce_join(words, separator=" ")
        text = tf.strings.regex_replace(text, self._final_sigma, r"\1ς\2")
        letters = tf.strings.unicode_split(text, "UTF-8")
        rows = self._row(tf.strings.unicode_decode(text, "UTF-8"))
        text = tf.strings.reduce_join(tf.where(rows > 0, tf.gather(self._parts, rows), letters))
        codes = tf.cast(tf.strings.unicode_decode(text, "UTF-8"), tf.int64)

        classes = self._class(codes)
        ranks = _latest(classes == 0) * 256 + classes
        codes = tf.gather(codes, tf.argsort(ranks, stable=True))
        is_dot = codes == _DOT_ABOVE  # The Turkish İ is lowered to an i with a second dot.
        codes = codes[~is_dot | (tf.gather(codes, _latest(~is_dot)) != ord("i"))]

        codes, _ = tf.while_loop(
            lambda _, has_changed: has_changed,
            self._compose_once,
            [codes, tf.constant(True)],
            shape_invariants=[tf.TensorShape([None]), tf.TensorShape([])],
        )
        return tf.strings.split(tf.strings.unicode_encode(tf.cast(codes, tf.int32), "UTF-8"))

    def _compose_once(self, codes: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor]:
        """Joins each letter with the first of its marks that it has a composite with."""
        classes = self._class(codes)
        before, bases = classes[:-1], _latest(classes == 0)[:-1]
        composites = self._composite(tf.gather(codes, bases) * _PAIR + codes[1:])
        fits = (composites > 0) & ((before == 0) | (before < classes[1:]))
        bases, composites, marks = bases[fits], composites[fits], tf.where(fits)[:, 0] + 1
        is_first = bases > tf.pad(marks, [[1, 0]])[:-1]
        places = tf.concat([bases[is_first], marks[is_first]], 0)
        changes = tf.concat([composites[is_first], 0 * marks[is_first]], 0)
        codes = tf.tensor_scatter_nd_update(codes, places[:, None], changes)
        return [codes[codes > 0], tf.reduce_any(fits)]


@cache
def _normalizer() -> _Normalizer:
    with tf.init_scope():  # It outlives any graph that is being traced.
        return _Normalizer()


def _latest(is_set: tf.Tensor) -> tf.Tensor:
    """Returns for each place the last one up to it that is set. The first must be."""
    return tf.gather(tf.where(is_set)[:, 0], tf.cumsum(tf.cast(is_set, tf.int64)) - 1)


class _PhraseJoiner:
    """Joins phrases from left to right, the longest first."""

    def __init__(self, phrases: Sequence[Phrase]) -> None:
        # A trie, whose nodes are the phrases' beginnings, and whose branches are words.
        starts = dict.fromkeys(each[:size] for each in phrases for size in range(1, len(each) + 1))
        nodes = {start: node for node, start in enumerate([(), *starts])}
        words = {word: number for number, word in enumerate({x[-1]: 0 for x in starts}, 1)}
        branches = {nodes[x[:-1]] * _PAIR + words[x[-1]]: nodes[x] for x in starts}
        self._word, self._branch = Index(words, 0), Index(branches, -1)
        self._phrase = Index({nodes[each]: number for number, each in enumerate(phrases, 1)}, 0)
        self._names = tf.constant(["", *map(PHRASE_SEPARATOR.join, phrases)])
        self._sizes = tf.constant([1, *map(len, phrases)])
        self._longest = max(map(len, phrases))

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the joined words, and the place at which each began."""
        count, numbers = tf.size(words), tf.pad(self._word(words), [[0, self._longest]])
        nodes = found = tf.zeros([count], tf.int64)
        for ahead in range(self._longest):
            nodes = self._branch(nodes * _PAIR + numbers[ahead : ahead + count])
            phrases = self._phrase(nodes)
            found = tf.where(phrases > 0, phrases, found)

        # Each word leads to the one after its phrase. Doubling that jump gives the whole path.
        jumps = tf.concat([tf.range(count) + tf.gather(self._sizes, found), [count]], 0)
        path, _ = tf.while_loop(
            lambda path, _: path[-1] < count,
            lambda path, jumps: [
                tf.concat([path, tf.gather(jumps, path)], 0),
                tf.gather(jumps, jumps),
            ],
            [tf.constant([0]), jumps],
            shape_invariants=[tf.TensorShape([None])] * 2,
        )
        starts = path[path < count]
        joined = tf.where(found > 0, tf.gather(self._names, found), words)
        return tf.gather(joined, starts), starts


def hashed_ngrams(words: tf.Tensor, lengths: Sequence[int], bucket_count: int) -> tf.RaggedTensor:
    """Returns each word's buckets, as `subwords.hash_ngrams` does."""
    shortest, longest = lengths
    marked = tf.where(words == WITHOUT_NGRAMS, "", "<" + words + ">")
    letters = tf.strings.unicode_split(marked, "UTF-8")
    each_length = [
        tf.strings.ngrams(letters, length, "") if length > 1 else letters[:, 1:-1]
        for length in range(max(1, shortest), longest + 1)
    ]
    ngrams = tf.concat([letters[:, :0], *each_length], axis=1)
    sizes, width = tf.strings.length(ngrams.values), 4 * max(1, longest)
    signed = tf.cast(tf.io.decode_raw(ngrams.values, tf.int8, fixed_length=width), tf.int64)
    bits = tf.fill(tf.shape(sizes), np.int64(FNV_START))
    for at in range(width):
        mixed = tf.bitwise.bitwise_xor(bits, signed[:, at]) * FNV_PRIME
        bits = tf.where(at < sizes, tf.bitwise.bitwise_and(mixed, 0xFFFFFFFF), bits)
    return ngrams.with_values(bits % bucket_count)
