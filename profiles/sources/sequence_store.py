"""Compares `SequenceStore` with one packed HDF5 table and an index table.

It holds 8 GB at a time, which should fit in memory as well as on disk.
"""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import h5py
import numpy as np

import w2v_input

from ..common.options import Rounds
from ..common.processes import scratch_folder
from ..common.rates import count_samples, median_rates
from ..common.report import Report, Table

WIDTH, BATCH = 5, 64
READ_SHARE, MAX_SIZE, SAME_COST = 0.9, 1.1, 0.8
LONG, SHORT = (100, 10_000), (100, 1000)
UNSYNCED = partial(w2v_input.SequenceStore, sync=False)  # As HDF5's flush is.


class PackedTable:
    """Every append is flushed. With no chunk cache, it reads just the rows that are asked for."""

    def __init__(self, path: Path) -> None:
        self.file = h5py.File(path, "w", rdcc_nbytes=0)
        self.values = self.file.create_dataset(
            "values", (0, WIDTH), "f4", maxshape=(None, WIDTH), chunks=(16384, WIDTH)
        )
        entry = [("start", "i8"), ("stop", "i8"), ("label", "i8"), ("reward", "f8")]
        self.index = self.file.create_dataset("index", (0,), entry, maxshape=(None,), chunks=(256,))
        self.ranges: list[tuple[int, int]] = []

    def append(self, array: np.ndarray, label: int, reward: float) -> None:
        start = self.ranges[-1][1] if self.ranges else 0
        self.ranges.append((start, start + len(array)))
        self.values.resize(start + len(array), axis=0)
        self.values[start:] = array
        self.index.resize(len(self.ranges), axis=0)
        self.index[-1] = (*self.ranges[-1], label, reward)
        self.file.flush()


class Result(NamedTuple):
    appends: float
    reads: float
    size: float


def sequences(lengths: tuple[int, int]) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((100_000, WIDTH), np.float32)
    while True:
        start = rng.integers(len(rows) - lengths[1])
        yield rows[start : start + rng.integers(lengths[0], lengths[1] + 1)]


def packed_reads(path: Path) -> Callable[[], int]:
    file = h5py.File(path, "r", rdcc_nbytes=0)  # Only a read-only file gets h5py's fast reader.
    values, index, rng = file["values"], file["index"][:], np.random.default_rng()

    def batches() -> Iterator[tuple]:
        for chosen in np.split(rng.permutation(len(index)), range(BATCH, len(index), BATCH)):
            parts = [values[start:stop] for start, stop, *_ in index[chosen].tolist()]
            yield np.concatenate(parts), index["label"][chosen]

    return lambda: count_samples(batches())


def store_reads(store: w2v_input.SequenceStore) -> Callable[[], int]:
    batches = store.select().batches(BATCH, "ragged", fields=("values", "label"))
    return lambda: count_samples(batches)


def compare(
    folder: Path, cases: list[tuple], timed: int, turns: int, rounds: int
) -> dict[tuple, Result]:
    """Each store is filled by single appends. The last `timed` are timed, in `turns` turns."""
    stores: dict[tuple, Any] = {}
    feeds, raw = {}, {}
    for number, (lengths, count) in enumerate(cases):
        for name, kind in {"HDF5": PackedTable, "SequenceStore": UNSYNCED}.items():
            key = lengths, count, name
            stores[key] = kind(folder / f"{number}.{name}")
            feeds[key] = itertools.islice(sequences(lengths), count)
            raw[key] = sum(each.nbytes for each in itertools.islice(sequences(lengths), count))

    def append(key: tuple, count: int) -> float:
        arrays = list(itertools.islice(feeds[key], count))
        time.sleep(0.2)  # For the last store's work in the background.
        os.sync()  # Or one store would wait for the disk to take what another wrote.
        start = time.perf_counter()
        for label, array in enumerate(arrays):
            stores[key].append(array, label=label % 10, reward=0.5)
        return len(arrays) / (time.perf_counter() - start)

    for key in stores:
        append(key, key[1] - timed)
    rates = [{key: append(key, timed // turns) for key in stores} for _ in range(turns)]

    reads, sizes = {}, {}
    for number, (key, store) in enumerate(stores.items()):
        path = folder / f"{number // 2}.{key[2]}"
        (store.file if key[2] == "HDF5" else store).close()
        sizes[key] = path.stat().st_size / raw[key]
        reads[key] = packed_reads(path) if key[2] == "HDF5" else store_reads(store)
    read_rates = median_rates(reads, rounds)
    return {
        key: Result(statistics.median(turn[key] for turn in rates), read_rates[key], sizes[key])
        for key in stores
    }


def cost_of_syncing(count: int, turns: int) -> Table:
    """Times short sequences, one at a time and all in one `extend`."""
    arrays = list(itertools.islice(sequences(SHORT), count))

    def rate(store: w2v_input.SequenceStore, is_bulk: bool) -> float:
        os.sync()
        start = time.perf_counter()
        ids = store.extend(arrays) if is_bulk else list(map(store.append, arrays))
        return len(ids) / (time.perf_counter() - start)

    with (
        scratch_folder() as folder,
        w2v_input.SequenceStore(folder / "synced") as synced,
        UNSYNCED(folder / "unsynced") as unsynced,
    ):
        stores = {"The default": synced, "`sync=False`": unsynced}
        cases = list(itertools.product(stores, (False, True)))
        rates = [{case: rate(stores[case[0]], case[1]) for case in cases} for _ in range(turns)]
    table = Table("Store", "Sequences a second by `append`", "By `extend`")
    for name in stores:
        medians = (statistics.median(turn[name, bulk] for turn in rates) for bulk in (False, True))
        table.add(name, *(f"{each:,.0f}" for each in medians))
    return table


def run(
    few: Annotated[int, "sequences in the small stores, and timed appends in all"] = 5000,
    many_long: Annotated[int, "long sequences, past the 2 GB that SQLite maps"] = 40_000,
    many_short: Annotated[int, "short sequences"] = 200_000,
    turns: Annotated[int, "into which the timed appends are split"] = 5,
    rounds: Rounds = 9,
) -> Report:
    cases = [(LONG, few), (LONG, many_long), (SHORT, few), (SHORT, many_short)]
    results: dict[tuple, Result] = {}
    for together in (cases[:1], cases[1:2], cases[2:]):
        with scratch_folder() as folder:
            results |= compare(folder, together, few, turns, rounds)

    rates = "Appends a second", "Reads a second"
    table, targets = Table("Sequences", "Rows", "Store", *rates, "Size over raw"), {}
    for ((fewest, most), count, name), (appends, reads, size) in results.items():
        figures = f"{appends:,.0f}", f"{reads:,.0f}", f"{size:.3f}"
        table.add(f"{count:,}", f"{fewest:,} to {most:,}", name, *figures)
    for case in cases:
        ours, theirs = results[(*case, "SequenceStore")], results[(*case, "HDF5")]
        name = f"{case[1]:,} of up to {case[0][1]:,} rows"
        targets[f"{name}: faster appends"] = ours.appends > theirs.appends
        targets[f"{name}: reads at {READ_SHARE}"] = ours.reads >= READ_SHARE * theirs.reads
        targets[f"{name}: size within {MAX_SIZE}"] = ours.size <= MAX_SIZE
    small, large = (results[(*case, "SequenceStore")] for case in cases[-2:])
    targets[f"at {many_short:,}, rates of {SAME_COST} of those at {few:,}"] = (
        large.appends >= SAME_COST * small.appends and large.reads >= SAME_COST * small.reads
    )
    return Report({"rates": table, "syncing": cost_of_syncing(few // turns, turns)}, targets)
