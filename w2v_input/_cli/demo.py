"""`w2v-input demo`."""

import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from .._cluster.cluster import Cluster
from .._cluster.strategies import Place
from .._reading.docstrings import paragraphs
from .._training import train
from .._util.progress import progress_bar
from .._util.storage.names import VECTORS
from .._util.storage.paths import local_folder
from .._vectors.vectors import Vectors

_MAX_WORDS = 4_000_000  # Keeps it to about a minute, however much is installed.
_WORDS_SHOWN = ("file", "error", "three", "integer", "larger", "quickly", "thread", "matrix")


def run(output: str | None = None, overwrite: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "docstrings.txt")
        print("reading the docstrings of Python and its installed packages", flush=True)
        with (
            corpus.open("w", encoding="utf-8") as file,
            progress_bar("collecting", None, " paragraphs", sys.stderr.isatty()) as bar,
        ):
            for paragraph in paragraphs(_MAX_WORDS):
                print(paragraph, file=file)
                bar.update()
        folder = str(Path(scratch, "demo")) if output is None else local_folder(output, "demo")
        train.write_result(
            [str(corpus)], folder, nullcontext(), Cluster(Place()), overwrite=overwrite
        )
        vectors = Vectors.load(Path(folder, VECTORS))
    print("\nnearest neighbours:")
    for word in filter(vectors.__contains__, _WORDS_SHOWN):
        print(f"{word:>9}: {', '.join(other for other, _ in vectors.most_similar(word, topn=6))}")
