"""Compares `SampledLookups` with a per-sample PyTorch `Dataset` over the same memory map."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import w2v_input

from ..common.options import Rounds
from ..common.processes import core_count, scratch_folder
from ..common.rates import count_samples, drained_in_graph, median_rates
from ..common.report import Report, Table

SPEEDUP, SHARE_OF_NUMPY = 10, 0.8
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


def epochs(
    folder: Path, lists: list[list[int]], mean: bool, k: int, batch: int
) -> dict[str, Callable[[], int]]:
    """Returns, for each input, a function that reads one epoch and counts its examples."""
    lookups = w2v_input.SampledLookups(
        folder / "lists.txt", folder, k=k, batch_size=batch, mean=mean, cache_dir=folder
    )
    dataset = PerSample(folder / "vectors.npy", lists, k, mean)
    workers: dict[str, Any] = {"num_workers": core_count(), "persistent_workers": True}
    inputs = {
        BASELINE: DataLoader(dataset, batch, shuffle=True, **workers),
        "NumPy": lookups,
        "`loader()`": lookups.loader(),
        "`loader(num_workers=2)`": lookups.loader(**workers),
    }
    runs = {name: partial(count_samples, batches) for name, batches in inputs.items()}
    return {**runs, "`dataset()`": drained_in_graph(lookups.dataset())}


def run(
    rows: Annotated[int, "vectors in the table"] = 1_000_000,
    width: Annotated[int, "floats in a vector"] = 128,
    examples: Annotated[int, "in an epoch"] = 200_000,
    k: Annotated[int, "candidates drawn for each example"] = 8,
    batch: Annotated[int, "examples in a batch"] = 256,
    rounds: Rounds = 7,
) -> Report:
    with scratch_folder() as folder:
        lists = write_data(folder, rows, width, examples)
        rates = {
            form: median_rates(epochs(folder, lists, form == "means", k, batch), rounds)
            for form in ("means", "stacks")
        }
    table = Table("Input", "Means a second", "Speed-up", "Stacks a second", "Speed-up")
    for name in rates["means"]:
        pairs = ((f"{r[name]:,.0f}", f"{r[name] / r[BASELINE]:.1f}") for r in rates.values())
        table.add(name, *(cell for pair in pairs for cell in pair))
    targets = {
        f"{name} serves {form} {SPEEDUP} times as fast": rate[name] >= SPEEDUP * rate[BASELINE]
        for name in ("`loader()`", "`loader(num_workers=2)`", "`dataset()`")
        for form, rate in rates.items()
    }
    targets[f"`dataset()` reaches {SHARE_OF_NUMPY:.0%} of NumPy's rate"] = all(
        rate["`dataset()`"] >= SHARE_OF_NUMPY * rate["NumPy"] for rate in rates.values()
    )
    return Report({"rates": table}, targets)
