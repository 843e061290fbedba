"""`w2v-input similar`."""

from pathlib import Path
from typing import Any

from .._storage.names import VECTORS
from .._text.spelling import normalize
from .._vectors.vectors import Vectors


def run(path: str, word: str, **options: Any) -> None:
    location = Path(path).expanduser()
    vectors = Vectors.load(location / VECTORS if location.is_dir() else location, mmap=True)
    if word not in vectors and normalize(word) in vectors:
        word = normalize(word)
    for neighbour, cosine in vectors.most_similar(word, **options):
        print(f"{neighbour}\t{cosine:.3f}")
