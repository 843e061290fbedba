"""Serves look-ups from a table of 4 times the memory allowed, and checks every vector.

The limit is a Linux control group's, which counts the page cache too.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import numpy as np

from ..common.cgroups import limited_group
from ..common.options import Cgroup
from ..common.processes import scratch_folder
from ..common.rates import evict
from ..common.report import Report, Table

LIMIT, TIMES = 512 << 20, 4
WIDTH, CANDIDATES, K, BATCH = 256, 30, 8, 256
ID_STEP = 1009


def vectors_of(rows: np.ndarray) -> np.ndarray:
    return (rows[..., None] + np.arange(WIDTH)).astype(np.float32)


def candidates_of(example: np.ndarray, rows: int) -> np.ndarray:
    return (example[..., None] * 7919 + np.arange(CANDIDATES) * 65_537) % rows


def serve(folder: Path, members: Path, rows: int, examples: int) -> tuple[list[float], int]:
    """Returns the seconds to write, to index and to serve, and the examples that were right."""
    members.write_text(str(os.getpid()))
    import w2v_input  # Only now, so that the group counts it.

    times = [time.perf_counter()]
    w2v_input.write_table(((ID_STEP * r, vectors_of(np.array(r))) for r in range(rows)), folder)
    with (folder / "lists.txt").open("w") as file:
        for example in range(examples):
            ids = ID_STEP * candidates_of(np.array(example), rows)
            print(ID_STEP * example, "|", ", ".join(map(str, ids)), file=file)
    times.append(time.perf_counter())
    lookups = w2v_input.SampledLookups(
        folder / "lists.txt", folder, k=K, batch_size=BATCH, cache_dir=folder
    )
    evict([folder / "vectors.npy"])
    times.append(time.perf_counter())

    is_right = np.zeros(examples, int)
    for inputs, targets in lookups:
        served, chosen = targets[:, 0].astype(int), inputs[:, :, 0].astype(int)
        drawn = (chosen[:, :, None] == candidates_of(served, rows)[:, None]).any(axis=1).sum(axis=1)
        is_whole = (inputs == vectors_of(chosen)).all((1, 2))
        is_whole &= (targets == vectors_of(served)).all(1)
        np.add.at(is_right, served, is_whole & (drawn == K))
    times.append(time.perf_counter())
    return np.diff(times).tolist(), int((is_right == 1).sum())


def run(
    cgroup: Cgroup,
    rows: Annotated[int, "vectors in the table"] = TIMES * LIMIT // (4 * WIDTH),
    examples: Annotated[int, "in the epoch, at most --rows"] = 100_000,
) -> Report:
    with scratch_folder() as folder, limited_group(cgroup, LIMIT) as (members, peak_file):
        # Unlike a `Pool`, it notices when the system kills its process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, right = pool.submit(serve, folder, members, rows, examples).result()
        size, peak = (folder / "vectors.npy").stat().st_size, int(peak_file.read_text())

    writing, indexing, serving = seconds
    table = Table("What", "Measured")
    table.add("The table", f"{size / 1e6:,.0f} MB")
    table.add("The limit, and the most that was used", f"{LIMIT / 1e6:.0f} and {peak / 1e6:.0f} MB")
    table.add("Writing the table from an iterable, and the lists", f"{writing:.0f} seconds")
    table.add("Indexing the lists", f"{indexing:.1f} seconds")
    table.add("One epoch from a cold cache", f"{examples / serving:,.0f} examples a second")
    table.add("Examples served once and right", f"{right:,} of {examples:,}")
    is_met = right == examples and size >= TIMES * LIMIT
    return Report({"costs": table}, {f"correct on {TIMES} times the memory": is_met})
