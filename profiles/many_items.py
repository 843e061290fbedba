"""Trains on a generated graph and on generated baskets of a million names, with the defaults."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import measure
from tables import print_header, print_row, print_setting, verdict

from w2v_input import Vectors

GROUP, STRAY_SHARE, LINES_PER_NAME = 100, 0.2, {"edges": 4, "baskets": 2}
NAMES_IN_A_LINE, QUERIES, PURITY = {"edges": 2, "baskets": 5}, 200, 0.8


def write_lines(path: Path, format: str, names: int) -> None:
    """A line's names are of one group, but for some strays from anywhere."""
    rng = np.random.default_rng(0)
    shape = names * LINES_PER_NAME[format], NAMES_IN_A_LINE[format]
    cells = GROUP * rng.integers(names // GROUP, size=(shape[0], 1)) + rng.integers(
        GROUP, size=shape
    )
    strays = rng.random(shape) < STRAY_SHARE
    strays[:, 0] = False
    cells[strays] = rng.integers(names, size=strays.sum())
    np.savetxt(path, cells, "%d", ",")


def purity(vectors: Vectors) -> float:
    """The share of ten nearest neighbours that are of a name's own group."""
    asked = np.random.default_rng(0).choice(len(vectors), QUERIES, replace=False)
    return np.mean(
        [
            int(other) // GROUP == int(name) // GROUP
            for name in map(vectors.index_to_key.__getitem__, asked)
            for other, _ in vectors.most_similar(name)
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, default=1_000_000)
    names = parser.parse_args().names
    print_setting(f"{names:,} names", 2, "tensorflow", "numba")
    print_header("Format", "Lines", "Vectors", "Seconds", "Peak GB", "Neighbours in the group")
    targets = {}
    for format, share in LINES_PER_NAME.items():
        with tempfile.TemporaryDirectory() as folder:
            write_lines(lines := Path(folder, "lines.csv"), format, names)
            out = Path(folder, "out")
            cost = measure(
                [sys.executable, "-m", "w2v_input", "train", lines, "--format", format, "-o", out]
            )
            found = purity(vectors := Vectors.load(out))
        costs = f"{cost.seconds:.0f}", f"{cost.peak_bytes / 1e9:.1f}"
        print_row(format, f"{share * names:,}", f"{len(vectors):,}", *costs, f"{found:.3f}")
        targets[f"{PURITY:.0%} of the neighbours from {format} are right"] = found >= PURITY
    print()
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
