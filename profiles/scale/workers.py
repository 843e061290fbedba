"""Times two workers against one, each on its own core, and counts the bytes that workers trade.

The workers meet on loopback, but TensorFlow's servers listen on every network interface.
"""

import json
import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from w2v_input._io.defaults import TEXT_ROWS_PER_STEP

from ..common.options import Corpus, Rounds
from ..common.processes import VECTORS, Process, checksum, core_count, run_cli, scratch_folder
from ..common.report import Report, Table

SPEEDUP = 1.7
OPTIONS = "--epochs", 2, "--checkpoint-every", 10**6, "--overwrite"
ONE, TWO, THREADS = "1 worker", "2 workers", "1 process with 2 threads"
SETUPS = {ONE: (1, 1), TWO: (2, 1), THREADS: (1, 2)}  # Workers, and the threads of each.


class Run(NamedTuple):
    seconds: NDArray  # Of each epoch, and of the whole processes.
    sent: NDArray  # The bytes on loopback in each epoch.
    checksum: str


def train(staged: Path, out: Path, workers: int, threads: int) -> Run:
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
    cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    for server in servers:
        server.close()
    command = "train", staged, "-o", out, "--threads", threads, *OPTIONS
    cores, processes, marks = sorted(os.sched_getaffinity(0)), [], []
    for index in range(workers):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        launcher = ("taskset", "-c", cores[index % core_count()]) if threads == 1 else ()
        processes.append(Process("w2v_input", *command, launcher=launcher, TF_CONFIG=config))

    def mark(line: bytes) -> None:
        if line.startswith((b"training by", b"epoch")):
            marks.append((time.perf_counter(), psutil.net_io_counters(True)["lo"].bytes_sent))

    costs = [processes[0].wait(mark), *(process.wait() for process in processes[1:])]
    seconds, sent = np.diff(marks, axis=0).T
    return Run(np.append(seconds, max(c.seconds for c in costs)), sent, checksum(out / VECTORS))


def run(
    corpus: Corpus,
    rounds: Rounds = 3,
    more: Annotated[Sequence[int], "larger numbers of workers, to count their bytes"] = (4, 8),
) -> Report:
    with scratch_folder() as folder:
        staged, out = folder / "staged", folder / "out"
        run_cli("stage", corpus, "-o", staged)
        manifest = json.loads((staged / "manifest.json").read_text())
        turns = [{n: train(staged, out, *how) for n, how in SETUPS.items()} for _ in range(rounds)]
        clusters = {2: turns[0][TWO]} | {
            size: train(staged, out, size, 1) for size in more if size > 2
        }

    times = Table("Trainer", "First epoch, s", "Second epoch, s", "Whole processes, s")
    speedups = {}
    for name in SETUPS:
        seconds = np.median([turn[name].seconds for turn in turns], axis=0)
        ratios = (turn[ONE].seconds / turn[name].seconds for turn in turns)
        speedups[name] = [*map(median, zip(*ratios, strict=True))]
        times.add(name, *map("{:.1f} ({:.2f}x)".format, seconds, speedups[name]))

    rows = sum(manifest[matrix]["shape"][0] for matrix in ("positive", "negative"))
    steps, alone = -(-rows // TEXT_ROWS_PER_STEP), turns[0][ONE].checksum
    traffic = Table("Workers", "First epoch, MB a step", "Second epoch", "Same vectors as one")
    for size, each in clusters.items():
        megabytes = (f"{sent / steps / 1e6:.1f}" for sent in each.sent)
        traffic.add(str(size), *megabytes, "yes" if each.checksum == alone else "no")
    runs = [*clusters.values(), *(each for turn in turns for each in turn.values())]
    targets = {
        f"two workers {SPEEDUP} times as fast in the first epoch": speedups[TWO][0] >= SPEEDUP,
        "the same vectors": all(each.checksum == alone for each in runs),
    }
    return Report({"times": times, "traffic": traffic}, targets)
