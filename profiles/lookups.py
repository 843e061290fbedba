"""Compares `SampledLookups` with a per-sample PyTorch `Dataset` over the same memory map.

Prints Markdown, and exits with 1 if a target is missed. Run nothing else meanwhile.
"""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from processes import pin_to_cores
from rates import count_samples, drained_in_graph, median_rates
from tables import print_header, print_row, print_setting, verdict
from torch.utils.data import DataLoader, Dataset

import w2v_input

CORES, SPEEDUP = 2, 10
FEWEST, MOST = 10, 50  # Candidates in a list.
BASELINE = "per-sample `Dataset`, 2 workers"


class PerSample(Dataset):
    """It has a head start: the lists are in memory, with their ids already turned into rows."""

    def __init__(self, table: Path, lists: list[list[int]], k: int, mean: bool) -> None:
        self.vectors = np.load(table, mmap_mode="r")
        self.lists, self.k, self.mean = lists, k, mean

    def __len__(self) -> int:
        return len(self.lists)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        target, *candidates = self.lists[index]
        inputs = self.vectors[random.sample(candidates, self.k)]
        inputs = inputs.mean(axis=0) if self.mean else inputs
        return torch.from_numpy(inputs), torch.from_numpy(np.array(self.vectors[target]))


def write_data(folder: Path, rows: int, width: int, examples: int) -> list[list[int]]:
    rng = np.random.default_rng(0)
    ids = rng.choice(1000 * rows, rows, replace=False)
    np.save(folder / "ids.npy", ids)
    np.save(folder / "vectors.npy", rng.random((rows, width), np.float32))
    lists = [rng.integers(rows, size=1 + n) for n in rng.integers(FEWEST, MOST + 1, examples)]
    with (folder / "lists.txt").open("w") as file:
        for each in lists:
            print(ids[each[0]], "|", ", ".join(map(str, ids[each[1:]])), file=file)
    return [each.tolist() for each in lists]


def compare(folder: Path, lists: list, mean: bool, given: argparse.Namespace) -> dict[str, float]:
    lookups = w2v_input.SampledLookups(
        folder / "lists.txt", folder, k=given.k, batch_size=given.batch, mean=mean, cache_dir=folder
    )
    dataset = PerSample(folder / "vectors.npy", lists, given.k, mean)
    workers = {"num_workers": CORES, "persistent_workers": True}
    inputs = {
        BASELINE: DataLoader(dataset, given.batch, shuffle=True, **workers),
        "NumPy": lookups,
        "`loader()`": lookups.loader(),
        "`loader(num_workers=2)`": lookups.loader(**workers),
    }
    runs = {name: partial(count_samples, batches) for name, batches in inputs.items()}
    return median_rates(runs | {"`dataset()`": drained_in_graph(lookups.dataset())}, given.rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"rows": 1_000_000, "width": 128, "examples": 200_000, "k": 8, "batch": 256}
    for name, default in (sizes | {"rounds": 7}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    given = parser.parse_args()
    pin_to_cores(CORES)
    with tempfile.TemporaryDirectory() as folder:
        lists = write_data(Path(folder), given.rows, given.width, given.examples)
        means, stacks = (compare(Path(folder), lists, mean, given) for mean in (True, False))

    subject = ", ".join(f"{name} {getattr(given, name):,}" for name in sizes)
    print_setting(subject, CORES, "tensorflow", "torch", "numba")
    print_header("Input", "Means a second", "Speed-up", "Stacks a second", "Speed-up")
    for name in means:
        pairs = ((f"{r[name]:,.0f}", f"{r[name] / r[BASELINE]:.1f}") for r in (means, stacks))
        print_row(name, *(cell for pair in pairs for cell in pair))
    print()
    return verdict(
        {
            f"{name} serves {form} {SPEEDUP} times as fast": rate[name] >= SPEEDUP * rate[BASELINE]
            for name in ("`loader()`", "`loader(num_workers=2)`", "`dataset()`")
            for form, rate in {"means": means, "stacks": stacks}.items()
        }
    )


if __name__ == "__main__":
    sys.exit(main())
