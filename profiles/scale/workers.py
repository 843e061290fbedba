"""Times two workers against one, each with one thread on its own core, and estimates more.

The workers meet on loopback, but TensorFlow's servers listen on every network interface.
"""

import json
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

from ..common.options import Corpus, Pairs, Rounds
from ..common.processes import VECTORS, Process, checksum, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors, score

SPEEDUP, WIDTH = 1.5, 100
TREE_CHILDREN = 2  # From three workers on, a worker passes each piece on to two others.


class Run(NamedTuple):
    epoch: float  # In seconds, after the first.
    whole: float
    checksum: str


def train(staged: Path, out: Path, workers: int, rows: int) -> Run:
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
    cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    for server in servers:
        server.close()
    options = "--threads", 1, "--epochs", 2, "--rows-per-step", rows
    command = "train", staged, "-o", out, "--overwrite", *options
    cores, processes = sorted(os.sched_getaffinity(0)), []
    for index in range(workers):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        launcher = "taskset", "-c", cores[index]
        processes.append(Process("w2v_input", *command, launcher=launcher, TF_CONFIG=config))
    costs = [process.wait() for process in processes]
    return Run(costs[0].epoch_seconds, max(c.seconds for c in costs), checksum(out / VECTORS))


def estimates_table(steps: dict[int, tuple[float, float]]) -> Table:
    """What two workers lose against half of one's step is put down to the exchange."""
    times = "Compute, ms", "Exchange, ms"
    table = Table("Rows a step", *times, "Speed-up with 4 workers", "16", "64", "Gains fade past")
    for rows, (compute, with_two) in steps.items():
        exchange = with_two - compute / 2
        floor = TREE_CHILDREN * exchange
        speedups = (f"{compute / (compute / n + floor):.1f}" for n in (4, 16, 64))
        knee = f"{max(1, round(compute / floor))}"  # Where a step is half exchange.
        table.add(str(rows), f"{compute * 1e3:.0f}", f"{exchange * 1e3:.0f}", *speedups, knee)
    return table


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    rounds: Rounds = 3,
    rows: Annotated[Sequence[int], "in a step"] = (6, 48, 96),
) -> Report:
    names = "1 worker, s an epoch", "2 workers", "Speed-up", "Whole processes"
    table, steps, targets = Table("Rows a step", *names, "Similarity", "Analogy"), {}, {}
    with scratch_folder() as folder:
        staged, out = folder / "staged", folder / "out"
        run_cli("stage", corpus, "-o", staged)
        manifest = json.loads((staged / "manifest.json").read_text())
        total_rows = sum(manifest[matrix]["shape"][0] for matrix in ("positive", "negative"))
        for size in rows:
            turns = [[train(staged, out, n, size) for n in (1, 2)] for _ in range(rounds)]
            one, two = (median(turn[n].epoch for turn in turns) for n in (0, 1))
            whole = median(alone.whole / both.whole for alone, both in turns)
            times = f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", f"{whole:.2f}"
            table.add(str(size), *times, *score(load_vectors(out), pairs).cells())
            steps[size] = one * size / total_rows, two * size / total_rows
            targets[f"{SPEEDUP} times as fast with {size} rows a step"] = one >= SPEEDUP * two
            targets[f"the same vectors with {size} rows a step"] = (
                len({each.checksum for turn in turns for each in turn}) == 1
            )
    traded = Table("A step trades, MB").add(f"{2 * 4 * manifest['vocab_size'] * WIDTH / 1e6:.0f}")
    return Report({"runs": table, "traded": traded, "estimates": estimates_table(steps)}, targets)
