"""Measures `ChunkedFiles`: its speed, its memory and how well it shuffles.

Prints Markdown, and exits with 1 if a target is missed. Run nothing else meanwhile.
"""

import argparse
import itertools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator, Sized
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from processes import pin_to_cores, resident_bytes
from rates import count_samples, drained_in_graph, evict, median_rates
from tables import print_header, print_row, print_setting, verdict

import w2v_input

CORES, SPEEDUP, SHARE = 2, 20, 0.7
FILES, FILE_BYTES, BUFFER_BYTES = 24, 64_000_000, 256_000_000
WIDTH, WINDOW = 256, 16_000
BATCHES = {"text": [1024], "npy": [256, 2048], "wav": [32]}
PER_SAMPLE_READS = 4


def write_files(kind: str, folder: Path, text: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    paths = [folder / f"{index:02}.{kind}" for index in range(FILES)]
    with text.open("rb") as corpus:
        lines = b"".join(corpus.readlines(FILE_BYTES))
    for path in paths:
        if kind == "text":
            path.write_bytes(lines)
        elif kind == "npy":
            np.save(path, rng.random((FILE_BYTES // (4 * WIDTH), WIDTH), np.float32))
        else:
            soundfile.write(path, rng.integers(-9000, 9000, FILE_BYTES // 2, np.int16), 16_000)
    return paths


def open_files(
    kind: str, paths: list[Path], batch: int, buffer_bytes: int = BUFFER_BYTES
) -> w2v_input.ChunkedFiles:
    return w2v_input.ChunkedFiles(
        paths,
        kind,
        batch_size=batch,
        buffer_bytes=buffer_bytes,
        cache_dir=paths[0].parent,
        **({"window": WINDOW} if kind == "wav" else {}),
    )


def read_in_order(files: w2v_input.ChunkedFiles) -> Iterator[Sized]:
    """The same reader over the same chunks, with no batches, threads or shuffling."""
    source = files._source
    for file, chunk, _ in source._parts:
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


def memory_of_two_epochs(kind: str, paths: list[Path], batch: int) -> int:
    """What they add at most to a process that has loaded the code."""
    count_samples(open_files(kind, paths[:1], 16, buffer_bytes=4_000_000))
    files = open_files(kind, paths, batch)
    before = resident_bytes()
    count_samples(itertools.chain(files, files))
    return resident_bytes(peak=True) - before


def measure(kind: str, paths: list[Path], batch: int, rounds: int) -> tuple[dict, dict, int]:
    files = open_files(kind, paths, batch)
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        memory = fresh.apply(memory_of_two_epochs, (kind, paths, batch))
    runs = {
        "in order": lambda: sum(map(len, read_in_order(files))),
        "for each sample": partial(load_for_each_sample, kind, paths),
        "NumPy": partial(count_samples, files),
        "loader": partial(count_samples, files.loader()),
        "dataset": drained_in_graph(files.dataset()),
    }
    return median_rates(runs, rounds, partial(evict, paths)), median_rates(runs, rounds), memory


def shuffle_quality(order: np.ndarray, batch: int) -> tuple[float, float, float]:
    """Of samples that are numbered through all files."""
    batches = order[: len(order) // batch * batch].reshape(-1, batch) * FILES // len(order)
    files = (np.diff(np.sort(batches), axis=1) != 0).sum(axis=1) + 1
    when = np.argsort(order)
    return files.mean(), files.min(), np.median(np.abs(np.diff(when))) / batch


def print_shuffles(paths: list[Path]) -> None:
    rows, batch = FILE_BYTES // (4 * WIDTH), BATCHES["npy"][0]
    for index, path in enumerate(paths):
        numbered = np.load(path, mmap_mode="r+")
        numbered[:, 0] = np.arange(index * rows, (index + 1) * rows)
        numbered.flush()
    rng, count = np.random.default_rng(0), FILES * rows
    by_file = np.concatenate([f * rows + np.arange(rows) for f in rng.permutation(FILES)])
    served = [each[:, 0].astype(int) for each in open_files("npy", paths, batch)]
    orders = {
        "`ChunkedFiles`": np.concatenate(served),
        "Shuffled files, then a shuffle buffer as large": np.fromiter(
            through_buffer(by_file.tolist(), BUFFER_BYTES // (4 * WIDTH), rng), int
        ),
        "A full shuffle": rng.permutation(count),
    }
    print_header("Order", "Files in a batch", "At the least", "Steps between neighbours")
    for name, order in orders.items():
        mean, least, gap = shuffle_quality(order, batch)
        print_row(name, f"{mean:.1f}", f"{least}", f"{gap:,.0f}")


def through_buffer(items: list[int], size: int, rng: np.random.Generator) -> Iterator[int]:
    """As `tf.data.Dataset.shuffle` does it."""
    buffer = items[:size]
    for item, slot in zip(items[size:], rng.integers(size, size=len(items) - size), strict=True):
        yield buffer[slot]
        buffer[slot] = item
    yield from rng.permutation(buffer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="plain UTF-8, not compressed")
    parser.add_argument("--kinds", nargs="+", choices=BATCHES, default=[*BATCHES])
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    pin_to_cores(CORES)
    subject = f"{FILES} files of {FILE_BYTES / 1e6:g} MB, a buffer of {BUFFER_BYTES / 1e6:g} MB"
    print_setting(subject, CORES, "tensorflow", "torch", "numpy", "soundfile")

    results = {}
    for kind in given.kinds:
        with tempfile.TemporaryDirectory() as folder:
            paths = write_files(kind, Path(folder), given.text)
            for batch in BATCHES[kind]:
                results[f"{kind} by {batch:,}"] = measure(kind, paths, batch, given.rounds)
            if kind == "npy":
                print_shuffles(paths)

    print()
    ours, targets = ("NumPy", "loader", "dataset"), {}
    print_header(
        "Files", "In order, a second", "NumPy", "`loader()`", "`dataset()`", "Speed-up", "Peak MB"
    )
    for kind, (*caches, memory) in results.items():
        for cache, rate in zip(("from disk", "cached"), caches, strict=True):
            slowest = min(rate[name] for name in ours)
            speedup = slowest / rate["for each sample"]
            shares = (f"{rate[name] / rate['in order']:.0%}" for name in ours)
            cells = f"{rate['in order']:,.0f}", *shares, f"{speedup:,.0f}", f"{memory / 1e6:.0f}"
            print_row(f"{kind}, {cache}", *cells)
            targets[f"{kind}, {cache}: {SPEEDUP} times a load a sample"] = speedup >= SPEEDUP
            targets[f"{kind}, {cache}: {SHARE:.0%} of in order"] = (
                slowest >= SHARE * rate["in order"]
            )
        targets[f"{kind}: memory within the buffer"] = memory <= BUFFER_BYTES
    print()
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
