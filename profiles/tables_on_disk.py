"""Trains tables of twice the memory allowed, and compares that with training them in memory.

The limit is a Linux control group's, which counts the page cache too. It needs write access to
the group that is given, and makes one of its own inside it for the time of the run.
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from cgroups import limited_group
from processes import measure, pin_to_cores
from rates import evict
from tables import print_header, print_row, print_setting, verdict
from zipf_corpus import write_corpus

CORES, LIMIT = 2, 2_000_000_000
TOKENS, WORDS, WIDTH, ROWS = 16_000_000, 1_000_000, 512, 8
STEPS_AN_EPOCH = ROWS // 2
PROGRAM = [sys.executable, "-m", "w2v_input"]


class Result(NamedTuple):
    step: float
    whole: float
    similar: float
    checksum: str


def train(staged: Path, out: Path, launcher: list, *flags: str) -> Result:
    """A step is timed in the second epoch. The one checkpoint comes after that."""
    options = ["--vector-size", str(WIDTH), "--epochs", "2", "--checkpoint-every", "1e9", *flags]
    evict(staged.iterdir())
    start = time.perf_counter()
    command = [*launcher, *PROGRAM, "train", staged, "-o", out, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        ends = [time.perf_counter() for line in process.stdout if line.startswith("epoch")]
    if process.returncode:
        sys.exit(f"train ended with {process.returncode}")
    whole = time.perf_counter() - start
    evict(out.iterdir())
    similar = measure([*launcher, *PROGRAM, "similar", out, "zzz"]).seconds
    digest = hashlib.sha256()
    with (out / "vectors.bin").open("rb") as file:
        while block := file.read(1 << 24):
            digest.update(block)
    shutil.rmtree(out)
    return Result((ends[1] - ends[0]) / STEPS_AN_EPOCH, whole, similar, digest.hexdigest())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cgroup", type=Path, help="a folder under /sys/fs/cgroup")
    parent = parser.parse_args().cgroup
    pin_to_cores(CORES)
    tables = 2 * 4 * WORDS * WIDTH
    print_setting(f"Tables of {tables / 1e9:.1f} GB", CORES, "tensorflow", "numba")
    print_header("Tables", "Seconds a step", "Slowdown", "All of `train`", "`similar`")
    with tempfile.TemporaryDirectory() as name, limited_group(parent, LIMIT) as (members, _):
        corpus = write_corpus(Path(name, "corpus"), TOKENS, WORDS)
        staged, out = Path(name, "staged"), Path(name, "out")
        measure([*PROGRAM, "stage", corpus, "-o", staged, "--min-count", 1, "--rows", ROWS])
        limited = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', members]
        results = []
        for label, arguments in {
            "in memory": ([],),
            "on disk, no limit": ([], "--tables-on-disk"),
            f"on disk, in {LIMIT / 1e9:.0f} GB": (limited, "--tables-on-disk"),
        }.items():
            results.append(result := train(staged, out, *arguments))
            seconds = (result.step, result.step / results[0].step, result.whole, result.similar)
            print_row(label, *(f"{each:.1f}" for each in seconds))
    print()
    is_same = len({result.checksum for result in results}) == 1
    return verdict({"the same vectors in half the tables' size": is_same and tables >= 2 * LIMIT})


if __name__ == "__main__":
    sys.exit(main())
