"""Builds a table of 4 times the memory allowed, serves an epoch from it, and checks every vector.

The limit is a Linux control group's, which counts the page cache too. It needs write access to
the group that is given, and makes one of its own inside it for the time of the run.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from cgroups import limited_group
from processes import pin_to_cores
from rates import evict
from tables import print_header, print_row, print_setting, verdict

CORES, LIMIT, TIMES = 2, 512 << 20, 4
WIDTH, EXAMPLES, CANDIDATES, K, BATCH = 256, 100_000, 30, 8, 256
ROWS = TIMES * LIMIT // (4 * WIDTH)
ID_STEP = 1009


def vectors_of(rows: np.ndarray) -> np.ndarray:
    return (rows[..., None] + np.arange(WIDTH)).astype(np.float32)


def candidates_of(example: np.ndarray) -> np.ndarray:
    return (example[..., None] * 7919 + np.arange(CANDIDATES) * 65_537) % ROWS


def run(folder: Path, members: Path) -> tuple[float, float, float, int]:
    members.write_text(str(os.getpid()))
    import w2v_input  # Only now, so that the group counts it.

    times = [time.perf_counter()]
    w2v_input.write_table(((ID_STEP * r, vectors_of(np.array(r))) for r in range(ROWS)), folder)
    with (folder / "lists.txt").open("w") as file:
        for example in range(EXAMPLES):
            ids = ID_STEP * candidates_of(np.array(example))
            print(ID_STEP * example, "|", ", ".join(map(str, ids)), file=file)
    times.append(time.perf_counter())
    lookups = w2v_input.SampledLookups(
        folder / "lists.txt", folder, k=K, batch_size=BATCH, cache_dir=folder
    )
    evict([folder / "vectors.npy"])
    times.append(time.perf_counter())

    is_right = np.zeros(EXAMPLES, int)
    for inputs, targets in lookups:
        examples, rows = targets[:, 0].astype(int), inputs[:, :, 0].astype(int)
        drawn = (rows[:, :, None] == candidates_of(examples)[:, None]).any(axis=1).sum(axis=1)
        is_whole = (inputs == vectors_of(rows)).all((1, 2)) & (targets == vectors_of(examples)).all(
            1
        )
        np.add.at(is_right, examples, is_whole & (drawn == K))
    times.append(time.perf_counter())
    return *np.diff(times).tolist(), int((is_right == 1).sum())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cgroup", type=Path, help="a folder under /sys/fs/cgroup")
    parent = parser.parse_args().cgroup
    pin_to_cores(CORES)
    with (
        tempfile.TemporaryDirectory() as folder,
        limited_group(parent, LIMIT) as (members, peak_file),
    ):
        # Unlike a `Pool`, it notices when the system kills its process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            writing, indexing, serving, right = pool.submit(run, Path(folder), members).result()
        size, peak = Path(folder, "vectors.npy").stat().st_size, int(peak_file.read_text())

    print_setting(f"{ROWS:,} vectors of {WIDTH} floats, k {K}", CORES, "numpy", "numba")
    print_header("What", "Measured")
    print_row("The table", f"{size / 1e6:,.0f} MB")
    print_row("The limit, and the most that was used", f"{LIMIT / 1e6:.0f} and {peak / 1e6:.0f} MB")
    print_row("Writing the table from an iterable, and the lists", f"{writing:.0f} seconds")
    print_row("Indexing the lists", f"{indexing:.1f} seconds")
    print_row("One epoch from a cold cache", f"{EXAMPLES / serving:,.0f} examples a second")
    print_row("Examples served once and right", f"{right:,} of {EXAMPLES:,}")
    print()
    return verdict(
        {f"correct on {TIMES} times the memory": right == EXAMPLES and size >= TIMES * LIMIT}
    )


if __name__ == "__main__":
    sys.exit(main())
