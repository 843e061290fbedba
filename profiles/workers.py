"""Times two workers against one, each with one thread on its own core, and estimates more.

The workers meet on loopback, but TensorFlow's servers listen on every network interface.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from gensim.models import KeyedVectors
from processes import measure
from scoring import score
from tables import print_header, print_row, print_setting, verdict

SPEEDUP, ROWS_PER_STEP, WIDTH = 1.5, (6, 48, 96), 100
PROGRAM = [sys.executable, "-m", "w2v_input"]
TREE_CHILDREN = 2  # From three workers on, a worker passes each piece on to two others.


class Run(NamedTuple):
    epoch: float  # In seconds, after the first.
    whole: float
    vectors: bytes


def train(staged: Path, out: Path, workers: int, rows: int) -> Run:
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
    cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    for server in servers:
        server.close()
    options = ["-o", out, "--overwrite", "--threads", "1", "--rows-per-step", str(rows)]
    start, processes = time.perf_counter(), []
    for index, core in zip(range(workers), sorted(os.sched_getaffinity(0)), strict=False):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = ["taskset", "-c", str(core), *PROGRAM, "train", staged, *options]
        environment = os.environ | {"TF_CONFIG": config}
        processes.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
    ends = [time.perf_counter() for line in processes[0].stdout if line.startswith(b"epoch")]
    if any(process.wait() for process in processes):
        sys.exit("a worker has failed")
    epoch, whole = (ends[-1] - ends[0]) / (len(ends) - 1), time.perf_counter() - start
    return Run(epoch, whole, (out / "vectors.bin").read_bytes())


def print_estimates(steps: dict[int, tuple[float, float]], traded: int) -> None:
    """What two workers lose against half of one's step is put down to the exchange."""
    print(f"A step trades {traded / 1e6:.0f} MB. Estimated from the table:\n")
    times = "Compute, ms", "Exchange, ms"
    print_header("Rows a step", *times, "Speed-up with 4 workers", "16", "64", "Gains fade past")
    for rows, (compute, with_two) in steps.items():
        exchange = with_two - compute / 2
        floor = TREE_CHILDREN * exchange
        speedups = (f"{compute / (compute / n + floor):.1f}" for n in (4, 16, 64))
        knee = f"{max(1, round(compute / floor))}"  # Where a step is half exchange.
        print_row(str(rows), f"{compute * 1e3:.0f}", f"{exchange * 1e3:.0f}", *speedups, knee)
    print()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--pairs", type=Path, nargs="*", default=[], help="more word-pair sets")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS_PER_STEP, help="in a step")
    given = parser.parse_args()
    print_setting(given.corpus.name, 2, "tensorflow", "numba")
    names = "1 worker, s an epoch", "2 workers", "Speed-up", "Whole processes"
    print_header("Rows a step", *names, "Similarity", "Analogy")
    steps, targets = {}, {}
    with tempfile.TemporaryDirectory() as name:
        staged, out = Path(name, "staged"), Path(name, "out")
        measure([*PROGRAM, "stage", given.corpus, "-o", staged])
        manifest = json.loads((staged / "manifest.json").read_text())
        total_rows = sum(manifest[matrix]["shape"][0] for matrix in ("positive", "negative"))
        for rows in given.rows:
            pairs = [[train(staged, out, n, rows) for n in (1, 2)] for _ in range(given.rounds)]
            one, two = (statistics.median(pair[n].epoch for pair in pairs) for n in (0, 1))
            whole = statistics.median(alone.whole / both.whole for alone, both in pairs)
            vectors = KeyedVectors.load_word2vec_format(out / "vectors.bin", binary=True)
            scores = score(vectors, given.pairs, [])
            times = f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", f"{whole:.2f}"
            print_row(str(rows), *times, f"{scores.similarity:.3f}", f"{scores.analogy:.3f}")
            steps[rows] = one * rows / total_rows, two * rows / total_rows
            targets[f"{SPEEDUP} times as fast with {rows} rows a step"] = one >= SPEEDUP * two
            targets[f"the same vectors with {rows} rows a step"] = (
                len({run.vectors for pair in pairs for run in pair}) == 1
            )
    print()
    print_estimates(steps, traded=2 * 4 * manifest["vocab_size"] * WIDTH)
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
