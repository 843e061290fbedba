"""Stages a corpus of the usual size and one ten times as large, under one limit on memory."""

import shutil
import sys
import tempfile
from pathlib import Path

from processes import measure, pin_to_cores
from tables import print_header, print_row, print_setting, verdict
from zipf_corpus import write_corpus

CORES, LIMIT = 2, 2_000_000_000
TOKENS, WORDS = 16_000_000, 100_000


def stage(corpus: Path, folder: Path, *options: str) -> tuple[float, int, int, bytes]:
    command = [sys.executable, "-m", "w2v_input", "stage", corpus, "--min-count", "1"]
    cost = measure([*command, "-o", folder, *options])
    size = sum(file.stat().st_size for file in folder.iterdir())
    checksums = (folder / "manifest.json").read_bytes()
    shutil.rmtree(folder)
    return cost.seconds, cost.peak_bytes, size, checksums


def main() -> int:
    pin_to_cores(CORES)
    print_setting("Words by Zipf's law", CORES, "tensorflow", "numba")
    print_header("Tokens", "Words", "`--memory`", "Seconds", "Peak GB", "Text GB", "Shards GB")
    runs, sizes = [], []
    with tempfile.TemporaryDirectory() as name:
        corpus, folder = Path(name, "corpus"), Path(name, "staged")
        stage(write_corpus(corpus, 1_000_000, 1000), folder, "--memory", "2G")  # Compiles.
        for times, limits in ((1, ["2G"]), (10, ["2G", None])):
            text = write_corpus(corpus, times * TOKENS, times * WORDS).stat().st_size
            for limit in limits:
                runs.append(stage(corpus, folder, *["--memory", limit] * bool(limit)))
                seconds, peak, shards, _ = runs[-1]
                sizes.append(text + shards)
                counts = f"{times * TOKENS:,}", f"{times * WORDS:,}", limit or "none"
                gigabytes = (f"{size / 1e9:.2f}" for size in (peak, text, shards))
                print_row(*counts, f"{seconds:.1f}", *gigabytes)
    usual, large, unlimited = runs
    slower, larger = large[0] / usual[0], sizes[1] / sizes[0]
    print(f"\n{slower:.1f} times the time, for {larger:.1f} times the bytes in and out\n")
    return verdict(
        {
            "within the limit": max(usual[1], large[1]) <= LIMIT,
            "time grows no faster than the input and the output": slower <= larger,
            "the same bytes as with no limit": large[3] == unlimited[3],
        }
    )


if __name__ == "__main__":
    sys.exit(main())
