"""Measures what checkpoints cost, memory over many epochs, and a corpus that is a single line."""

import time
from pathlib import Path
from typing import Annotated

import keras

import w2v_input

from ..common.options import Corpus
from ..common.processes import Cost, resident_bytes, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.training import fit

MAX_CHECKPOINT_SHARE, MAX_GROWTH, MAX_MEMORY = 0.05, 0.05, 2e9
FEW_ROWS, SETTLED_EPOCH = 32, 5


class TimedCheckpoint(w2v_input.Checkpoint):
    """Timed from within: two whole runs differ by more than the saves take."""

    seconds = 0.0

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.seconds -= time.perf_counter()
        super().on_train_batch_end(batch, logs)
        self.seconds += time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self.seconds -= time.perf_counter()
        super().on_epoch_end(epoch, logs)
        self.seconds += time.perf_counter()


def memory_by_epoch(corpus: Path, work: Path, epochs: int) -> list[int]:
    sizes: list[int] = []
    gauge = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: sizes.append(resident_bytes()))
    staged = w2v_input.stage(corpus, work / "short", rows=FEW_ROWS)
    fit(staged, epochs, callbacks=[gauge, w2v_input.Checkpoint(work / "short-run")])
    return sizes


def checkpoint_share(corpus: Path, work: Path) -> float:
    checkpoint = TimedCheckpoint(work / "run")
    _, seconds = fit(w2v_input.stage(corpus, work / "staged"), callbacks=[checkpoint])
    return checkpoint.seconds / seconds


def one_line_cost(corpus: Path, work: Path, size: float) -> Cost:
    """The corpus with spaces for its line ends, begun again until it has `size` bytes."""
    with (work / "line.txt").open("wb") as line:
        while line.tell() < size:
            with corpus.open("rb") as paragraphs:
                for paragraph in paragraphs:
                    line.write(paragraph.rstrip() + b" ")
                    if line.tell() >= size:
                        break
    return run_cli("train", line.name, "-o", work / "line")


def run(
    corpus: Corpus,
    epochs: Annotated[int, "over which memory is watched"] = 30,
    line_mb: Annotated[float, "the size of the single line"] = 100,
) -> Report:
    with scratch_folder() as folder:
        line = one_line_cost(corpus, folder, line_mb * 1e6)
        sizes = memory_by_epoch(corpus, folder, epochs)
        share = checkpoint_share(corpus, folder)
    early, late = max(sizes[:SETTLED_EPOCH]), max(sizes)

    table = Table("What", "Measured")
    table.add("Checkpoints, as a share of `fit`", f"{share:.1%}")
    table.add(f"Most memory after any of the first {SETTLED_EPOCH} epochs", f"{early / 1e9:.2f} GB")
    table.add(f"The same, of all {epochs}", f"{late / 1e9:.2f} GB")
    table.add(
        f"`train` on one line of {line_mb:g} MB",
        f"{line.seconds:.1f} seconds, {line.peak_bytes / 1e9:.2f} GB at most",
    )
    targets = {
        f"checkpoints under {MAX_CHECKPOINT_SHARE:.0%}": share < MAX_CHECKPOINT_SHARE,
        f"memory grows by under {MAX_GROWTH:.0%}": late < (1 + MAX_GROWTH) * early,
        f"one line in under {MAX_MEMORY / 1e9:g} GB": line.peak_bytes < MAX_MEMORY,
    }
    return Report({"costs": table}, targets)
