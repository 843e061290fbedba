"""Scores the vectors of the TensorFlow step, under XLA, against those of the CPU kernel."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from gensim.models import KeyedVectors
from processes import pin_to_cores
from scoring import score
from tables import print_header, print_row, print_setting, verdict

import w2v_input

CORES, MARGIN = 2, 0.02


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--pairs", type=Path, nargs="*", default=[], help="more word-pair sets")
    given = parser.parse_args()
    pin_to_cores(CORES)
    print_setting(given.corpus.name, CORES, "tensorflow", "numba")
    print_header("Step", "Seconds in `fit`", "Similarity", "Analogy")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        staged = w2v_input.stage(given.corpus, Path(folder, "staged"))
        for step in ("numba", "tensorflow"):
            model = w2v_input.Word2Vec.for_shards(staged)
            model.compile(step=step, jit_compile=step == "tensorflow")
            dataset, start = w2v_input.from_shards(staged, rows_per_step=6), time.perf_counter()
            model.fit(dataset, epochs=2, verbose=0)
            seconds = time.perf_counter() - start
            model.vectors.save(file := Path(folder, step))
            scores = score(KeyedVectors.load_word2vec_format(file, binary=True), given.pairs, [])
            results.append((scores.similarity, scores.analogy))
            print_row(step, f"{seconds:.0f}", *(f"{each:.3f}" for each in results[-1]))
    print()
    is_close = all(ops >= kernel - MARGIN for kernel, ops in zip(*results, strict=True))
    return verdict({f"both scores within {MARGIN}": is_close})


if __name__ == "__main__":
    sys.exit(main())
