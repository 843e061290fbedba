"""Measures what checkpoints cost, memory over many epochs, and a corpus that is a single line.

Prints Markdown, and exits with 1 if a target is missed. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import keras
import psutil
from processes import Cost, measure, pin_to_cores
from tables import print_header, print_row, print_setting, verdict

import w2v_input

CORES = 2
MAX_CHECKPOINT_SHARE = 0.05
MANY_EPOCHS, FEW_ROWS, SETTLED_EPOCH, MAX_GROWTH = 30, 32, 5, 0.05
LINE_BYTES, MAX_MEMORY = 100e6, 2e9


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


def fit(staged: str, epochs: int, *callbacks: keras.callbacks.Callback) -> float:
    model = w2v_input.Word2Vec.for_shards(staged)
    model.compile()
    dataset = w2v_input.from_shards(staged, rows_per_step=6)
    start = time.perf_counter()
    model.fit(dataset, epochs=epochs, verbose=0, callbacks=list(callbacks))
    return time.perf_counter() - start


def memory_by_epoch(corpus: Path, work: Path) -> list[int]:
    sizes: list[int] = []
    gauge = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: sizes.append(psutil.Process().memory_info().rss)
    )
    staged = w2v_input.stage(corpus, work / "short", rows=FEW_ROWS)
    fit(staged, MANY_EPOCHS, gauge, w2v_input.Checkpoint(work / "short-run"))
    return sizes


def checkpoint_share(corpus: Path, work: Path) -> float:
    checkpoint = TimedCheckpoint(work / "run")
    seconds = fit(w2v_input.stage(corpus, work / "staged"), 2, checkpoint)
    return checkpoint.seconds / seconds


def one_line_cost(corpus: Path, work: Path) -> Cost:
    """The corpus with spaces for its line ends, begun again until it is long enough."""
    with (work / "line.txt").open("wb") as line:
        while line.tell() < LINE_BYTES:
            with corpus.open("rb") as paragraphs:
                for paragraph in paragraphs:
                    line.write(paragraph.rstrip() + b" ")
                    if line.tell() >= LINE_BYTES:
                        break
    return measure([sys.executable, "-m", "w2v_input", "train", line.name, "-o", work / "line"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="plain text, not compressed")
    corpus = parser.parse_args().corpus
    if not corpus.is_file() or not corpus.stat().st_size:
        parser.error(f"no text in {corpus}")
    pin_to_cores(CORES)
    with tempfile.TemporaryDirectory() as folder:
        line = one_line_cost(corpus, Path(folder))
        sizes = memory_by_epoch(corpus, Path(folder))
        share = checkpoint_share(corpus, Path(folder))
    early, late = max(sizes[:SETTLED_EPOCH]), max(sizes)

    print_setting(corpus.name, CORES, "tensorflow", "keras", "numba")
    print_header("What", "Measured")
    print_row("Checkpoints, as a share of `fit`", f"{share:.1%}")
    print_row(f"Most memory after any of the first {SETTLED_EPOCH} epochs", f"{early / 1e9:.2f} GB")
    print_row(f"The same, of all {MANY_EPOCHS}", f"{late / 1e9:.2f} GB")
    print_row(
        f"`train` on one line of {LINE_BYTES / 1e6:g} MB",
        f"{line.seconds:.1f} seconds, {line.peak_bytes / 1e9:.2f} GB at most",
    )
    print()
    return verdict(
        {
            f"checkpoints under {MAX_CHECKPOINT_SHARE:.0%}": share < MAX_CHECKPOINT_SHARE,
            f"memory grows by under {MAX_GROWTH:.0%}": late < (1 + MAX_GROWTH) * early,
            f"one line in under {MAX_MEMORY / 1e9:g} GB": line.peak_bytes < MAX_MEMORY,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
