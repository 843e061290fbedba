"""Trains on a large made-up corpus and on one ten times as large, under one limit on memory."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from ..common.processes import Cost, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.zipf_corpus import write_corpus

MOST_BYTES, MOST_SLOWDOWN = 4_000_000_000, 11
MORE_WORDS = 3  # In ten times the text, by Heaps's law.


def train(corpus: Path, memory: str) -> tuple[Cost, int]:
    """Also returns the most disk that the run takes."""
    with scratch_folder() as folder, ThreadPoolExecutor(1) as thread:
        before = most = shutil.disk_usage(folder).used
        options = "--min-count", 1, "--memory", memory
        running = thread.submit(run_cli, "train", corpus, "-o", folder, *options)
        while not running.done():
            most = max(most, shutil.disk_usage(folder).used)
            time.sleep(0.1)
        return running.result(), most - before


def run(
    tokens: Annotated[int, "of the smaller corpus"] = 64_000_000,
    words: Annotated[int, "of the smaller corpus"] = 160_000,
    memory: Annotated[str, "the limit"] = "4G",
) -> Report:
    table, costs = Table("Tokens", "Words", "Seconds", "Peak GB", "Text GB", "More disk, GB"), []
    with scratch_folder() as folder:
        corpus = write_corpus(folder / "corpus", min(tokens, 1_000_000), min(words, 1000))
        train(corpus, memory)  # Compiles the kernels.
        for sizes in (tokens, words), (10 * tokens, MORE_WORDS * words):
            cost, disk = train(write_corpus(corpus, *sizes), memory)
            gigabytes = (f"{x / 1e9:.2f}" for x in (cost.peak_bytes, corpus.stat().st_size, disk))
            table.add(*(f"{size:,}" for size in sizes), f"{cost.seconds:.1f}", *gigabytes)
            costs.append(cost)
    slowdown = costs[1].seconds / costs[0].seconds
    targets = {
        f"within {MOST_BYTES / 1e9:g} GB": max(cost.peak_bytes for cost in costs) <= MOST_BYTES,
        f"at most {MOST_SLOWDOWN} times the time ({slowdown:.1f})": slowdown <= MOST_SLOWDOWN,
    }
    return Report({"runs": table}, targets)
