"""Hashes words' character n-grams into buckets, by fastText's rules, so its files can hold them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled

_LINE_END = b"</s>"  # fastText's word for it, which has no n-grams.
_FNV_START, _FNV_PRIME = 2166136261, 16777619


class Ngrams(NamedTuple):
    """Word i has `buckets[edges[i] : edges[i + 1]]`."""

    buckets: NDArray[np.uint32]
    edges: NDArray[np.int64]


def hash_ngrams(words: Sequence[bytes], lengths: tuple[int, int], bucket_count: int) -> Ngrams:
    """Hashes each run of `lengths[0]` to `lengths[1]` characters in "<word>"."""
    marked = [b"" if word == _LINE_END else b"<%s>" % word for word in words]
    letters = np.frombuffer(bytearray().join(marked), np.int8)
    cuts = np.cumsum([0, *map(len, marked)], dtype=np.int64)
    buckets = np.empty(len(letters) * max(0, lengths[1] - lengths[0] + 1), np.uint32)
    edges = np.zeros(len(words) + 1, np.int64)
    _hash(letters, cuts, *lengths, bucket_count, buckets, edges)
    return Ngrams(buckets[: edges[-1]], edges)


@compiled
def _hash(
    letters: NDArray,  # Taken for UTF-8. Signed, as fastText's FNV-1a extends each byte's sign.
    cuts: NDArray,
    shortest: int,
    longest: int,
    bucket_count: int,
    buckets: NDArray,
    edges: NDArray,
) -> None:
    count = 0
    for word in range(len(cuts) - 1):
        first, last = cuts[word], cuts[word + 1] - 1
        for start in range(first, last + 1):
            if letters[start] & 0xC0 == 0x80:  # Inside a character.
                continue
            bits, length = _FNV_START, 0
            for at in range(start, last + 1):
                bits = (bits ^ letters[at]) * _FNV_PRIME & 0xFFFFFFFF
                if at < last and letters[at + 1] & 0xC0 == 0x80:
                    continue
                length += 1
                if length > longest:
                    break
                if length >= shortest and (length > 1 or first < start < last):
                    buckets[count] = bits % bucket_count
                    count += 1
        edges[word + 1] = count
