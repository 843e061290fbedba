"""Measures `ChunkedFiles`: its speed, its memory and how well it shuffles."""

import itertools
import multiprocessing
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import soundfile

import w2v_input

from ..common.options import Corpus, Rounds
from ..common.processes import resident_bytes, scratch_folder
from ..common.rates import count_samples, drained_in_graph, evict, median_rates
from ..common.report import Report, Table

SPEEDUP, SHARE = 20, 0.7
OURS = ("NumPy", "`loader()`", "`dataset()`")
WIDTH, WINDOW = 256, 16_000
BATCHES = {"text": [1024], "npy": [256, 2048], "wav": [32]}
PER_SAMPLE_READS = 4


def write_files(kind: str, folder: Path, text: Path, count: int, size: int) -> list[Path]:
    rng = np.random.default_rng(0)
    paths = [folder / f"{index:02}.{kind}" for index in range(count)]
    with text.open("rb") as corpus:
        lines = b"".join(corpus.readlines(size))
    for path in paths:
        if kind == "text":
            path.write_bytes(lines)
        elif kind == "npy":
            np.save(path, rng.random((size // (4 * WIDTH), WIDTH), np.float32))
        else:
            frames = size // (2 * WINDOW) * WINDOW
            soundfile.write(path, rng.integers(-9000, 9000, frames, np.int16), 16_000)
    return paths


def open_files(kind: str, paths: list[Path], batch: int, buffer: int) -> w2v_input.ChunkedFiles:
    options: dict[str, Any] = {"window": WINDOW} if kind == "wav" else {}
    return w2v_input.ChunkedFiles(
        paths, kind, batch_size=batch, buffer_bytes=buffer, cache_dir=paths[0].parent, **options
    )


def read_in_order(files: w2v_input.ChunkedFiles) -> Iterator[Sized]:
    """The same reader over the same chunks, with no batches, threads or shuffling."""
    source: Any = files._source
    for file, chunk, _ in source._chunks:
        samples = source.read.reader.read(file.path, chunk.start, chunk.stop, np.empty)
        if not isinstance(samples, np.ndarray):  # Lines are still bytes, and a user needs strings.
            samples = str(samples.data.data, "utf-8").split("\n")[:-1]
        yield samples


def load_for_each_sample(kind: str, paths: list[Path]) -> int:
    load: Callable = {
        "text": lambda path: path.read_text("utf-8").splitlines(),
        "npy": np.load,
        "wav": lambda path: soundfile.read(path, dtype="float32")[0].reshape(-1, WINDOW),
    }[kind]
    rng = np.random.default_rng()
    for index in rng.integers(len(paths), size=PER_SAMPLE_READS):
        samples = load(paths[index])
        samples[rng.integers(len(samples))]
    return PER_SAMPLE_READS


def memory_of_two_epochs(kind: str, paths: list[Path], batch: int, buffer: int) -> int:
    """What they add at most to a process that has loaded the code."""
    count_samples(open_files(kind, paths[:1], 16, buffer=4_000_000))
    files = open_files(kind, paths, batch, buffer)
    before = resident_bytes()
    count_samples(itertools.chain(files, files))
    return resident_bytes(peak=True) - before


def measure(
    kind: str, paths: list[Path], batch: int, buffer: int, rounds: int
) -> tuple[dict[str, dict[str, float]], int]:
    """Returns the rates from disk and from the page cache, and the memory."""
    files = open_files(kind, paths, batch, buffer)
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        memory = fresh.apply(memory_of_two_epochs, (kind, paths, batch, buffer))
    runs: dict[str, Callable[[], int]] = {
        "in order": lambda: sum(map(len, read_in_order(files))),
        "for each sample": partial(load_for_each_sample, kind, paths),
        "NumPy": partial(count_samples, files),
        "`loader()`": partial(count_samples, files.loader()),
        "`dataset()`": drained_in_graph(files.dataset()),
    }
    from_disk = median_rates(runs, rounds, partial(evict, paths))
    return {"from disk": from_disk, "cached": median_rates(runs, rounds)}, memory


def shuffle_quality(order: np.ndarray, batch: int, file_count: int) -> tuple[float, float, float]:
    """Of samples that are numbered through all files."""
    batches = order[: len(order) // batch * batch].reshape(-1, batch) * file_count // len(order)
    files = (np.diff(np.sort(batches), axis=1) != 0).sum(axis=1) + 1
    when = np.argsort(order)
    return files.mean(), files.min(), np.median(np.abs(np.diff(when))) / batch


def shuffles_table(paths: list[Path], buffer: int) -> Table:
    rows, batch = len(np.load(paths[0], mmap_mode="r")), BATCHES["npy"][0]
    for index, path in enumerate(paths):
        numbered = np.load(path, mmap_mode="r+")
        numbered[:, 0] = np.arange(index * rows, (index + 1) * rows)
        numbered.flush()
    rng, count = np.random.default_rng(0), len(paths) * rows
    by_file = np.concatenate([f * rows + np.arange(rows) for f in rng.permutation(len(paths))])
    served = [each[:, 0].astype(int) for each in open_files("npy", paths, batch, buffer)]
    orders = {
        "`ChunkedFiles`": np.concatenate(served),
        "Shuffled files, then a shuffle buffer as large": np.fromiter(
            through_buffer(by_file.tolist(), buffer // (4 * WIDTH), rng), int
        ),
        "A full shuffle": rng.permutation(count),
    }
    table = Table("Order", "Files in a batch", "At the least", "Steps between neighbours")
    for name, order in orders.items():
        mean, least, gap = shuffle_quality(order, batch, len(paths))
        table.add(name, f"{mean:.1f}", f"{least}", f"{gap:,.0f}")
    return table


def through_buffer(items: list[int], size: int, rng: np.random.Generator) -> Iterator[int]:
    """As `tf.data.Dataset.shuffle` does it."""
    buffer, rest = items[:size], items[size:]
    for item, slot in zip(rest, rng.integers(size, size=len(rest)), strict=True):
        yield buffer[slot]
        buffer[slot] = item
    yield from rng.permutation(buffer)


def run(
    corpus: Corpus,
    kinds: Annotated[Sequence[Literal["text", "npy", "wav"]], "of files"] = ("text", "npy", "wav"),
    files: Annotated[int, "how many of each kind"] = 24,
    file_mb: Annotated[int, "the size of each"] = 64,
    buffer_mb: Annotated[int, "the size of the buffer"] = 256,
    rounds: Rounds = 5,
) -> Report:
    table = Table("Files", "In order, a second", *OURS, "Speed-up", "Peak MB")
    tables, targets, buffer = {"rates": table}, {}, buffer_mb * 10**6
    for kind in kinds:
        with scratch_folder() as folder:
            paths = write_files(kind, folder, corpus, files, file_mb * 10**6)
            results = {n: measure(kind, paths, n, buffer, rounds) for n in BATCHES[kind]}
            if kind == "npy":
                tables["shuffles"] = shuffles_table(paths, buffer)
        for batch, (rates, memory) in results.items():
            for cache, rate in rates.items():
                case, in_order = f"{kind} by {batch:,}, {cache}", rate["in order"]
                slowest = min(rate[name] for name in OURS)
                speedup = slowest / rate["for each sample"]
                shares = (f"{rate[name] / in_order:.0%}" for name in OURS)
                cells = f"{in_order:,.0f}", *shares, f"{speedup:,.0f}", f"{memory / 1e6:.0f}"
                table.add(case, *cells)
                targets[f"{case}: {SPEEDUP} times a load a sample"] = speedup >= SPEEDUP
                targets[f"{case}: {SHARE:.0%} of in order"] = slowest >= SHARE * in_order
            targets[f"{kind} by {batch:,}: memory within the buffer"] = memory <= buffer
    return Report(tables, targets)
