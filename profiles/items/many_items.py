"""Trains on a generated graph and on generated baskets of a million names, with the defaults."""

from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np

from w2v_input import Vectors

from ..common.processes import run_cli, scratch_folder
from ..common.report import Report, Table

GROUP, STRAY_SHARE, LINES_PER_NAME = 100, 0.2, {"edges": 4, "baskets": 2}
NAMES_IN_A_LINE, QUERIES, PURITY = {"edges": 2, "baskets": 5}, 200, 0.8


def write_lines(path: Path, format: str, names: int) -> None:
    """A line's names are of one group, but for some strays from anywhere."""
    rng = np.random.default_rng(0)
    shape = names * LINES_PER_NAME[format], NAMES_IN_A_LINE[format]
    groups = rng.integers(names // GROUP, size=(shape[0], 1))
    cells = GROUP * groups + rng.integers(GROUP, size=shape)
    strays = rng.random(shape) < STRAY_SHARE
    strays[:, 0] = False
    cells[strays] = rng.integers(names, size=strays.sum())
    np.savetxt(path, cells, "%d", ",")


def purity(vectors: Vectors) -> float:
    """The share of ten nearest neighbours that are of a name's own group."""
    asked = np.random.default_rng(0).choice(len(vectors), QUERIES, replace=False)
    return fmean(
        [
            int(other) // GROUP == int(name) // GROUP
            for name in map(vectors.index_to_key.__getitem__, asked)
            for other, _ in vectors.most_similar(name)
        ]
    )


def run(names: Annotated[int, f"in groups of {GROUP}"] = 1_000_000) -> Report:
    table = Table("Format", "Lines", "Vectors", "Seconds", "Peak GB", "Neighbours in the group")
    targets = {}
    for format, share in LINES_PER_NAME.items():
        with scratch_folder() as folder:
            write_lines(lines := folder / "lines.csv", format, names)
            cost = run_cli("train", lines, "--format", format, "-o", folder / "out")
            found = purity(vectors := Vectors.load(folder / "out"))
        costs = f"{cost.seconds:.0f}", f"{cost.peak_bytes / 1e9:.1f}"
        table.add(format, f"{share * names:,}", f"{len(vectors):,}", *costs, f"{found:.3f}")
        targets[f"{PURITY:.0%} of the neighbours from {format} are right"] = found >= PURITY
    return Report({"runs": table}, targets)
