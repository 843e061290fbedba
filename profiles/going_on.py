"""Trains on the start of a corpus, goes on with what follows, and compares with starting afresh."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gensim.models import KeyedVectors
from processes import measure
from scoring import score
from tables import print_header, print_row, print_setting, verdict

FIRST_TOKENS, LATER_TOKENS, MARGIN = 4_000_000, (250_000, 4_000_000), 0.02


def take(lines: Iterator[str], tokens: int) -> str:
    taken = []
    while tokens > 0 and (line := next(lines, "")):
        taken.append(line)
        tokens -= len(line.split())
    return "".join(taken)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--pairs", type=Path, nargs="*", default=[], help="more word-pair sets")
    given = parser.parse_args()
    print_setting(given.corpus.name, 2, "tensorflow", "numba")
    print_header("Trained on", "Words", "Seconds", "Similarity", "Analogy")
    targets = {}
    with tempfile.TemporaryDirectory() as name, given.corpus.open() as lines:
        folder, first = Path(name), take(lines, FIRST_TOKENS)
        rest = take(lines, max(LATER_TOKENS)).splitlines(keepends=True)

        def train(label: str, text: str, output: str, *options: object) -> tuple[float, float]:
            (corpus := folder / "corpus.txt").write_text(text)
            command = ["train", corpus, "-o", folder / output, "--overwrite", *options]
            seconds = measure([sys.executable, "-m", "w2v_input", *command]).seconds
            vectors = KeyedVectors.load_word2vec_format(
                folder / output / "vectors.bin", binary=True
            )
            scores = score(vectors, given.pairs, [])
            both = scores.similarity, scores.analogy
            print_row(label, f"{len(vectors):,}", f"{seconds:.0f}", *(f"{x:.3f}" for x in both))
            return both

        before = train(f"The first {FIRST_TOKENS / 1e6:g}M tokens", first, "first")
        for tokens in LATER_TOKENS:
            later, size = take(iter(rest), tokens), f"{tokens / 1e6:g}M"
            after = train(f"Then the next {size}", later, "out", "--start-from", folder / "first")
            train("Both at once, afresh", first + later, "out")
            targets[f"going on with {size} tokens loses at most {MARGIN}"] = all(
                new >= old - MARGIN for old, new in zip(before, after, strict=True)
            )
    print()
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
