"""`w2v-input similar`."""

from typing import Any

from .querying import known_spelling, open_vectors


def run(path: str, word: str, **options: Any) -> None:
    vectors = open_vectors(path, options)
    for neighbour, cosine in vectors.most_similar(known_spelling(word, vectors), **options):
        print(f"{neighbour}\t{cosine:.3f}")
