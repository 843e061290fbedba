"""Runs the comparison of `w2v-input profile`, and writes its traces, numbers and chart."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .._shards.manifest import read_manifest
from .._staging.write_shards import write_shards
from .._util.arrays import narrowest_dtype
from .._util.defaults import MAX_VECTOR_SIZE, TEXT_ROWS_PER_STEP
from .._util.errors import MAX_IDS, InputError, check_integer
from .._util.options import flags
from .._util.seeds import DEFAULT_SEED, derive_seed
from .._util.storage.folders import writing_into
from .._util.storage.names import CHART, PROFILE
from .._util.storage.paths import folder_name, local_folder
from .._util.storage.syncing import never_synced
from .comparison import CONSUMERS, RUNS, Result, Workload, compare

_SIZES = {"vocab_size": 4096, "positive_rows": 16_384, "negative_rows": 4096}
_TITLES = {"alone": "The input alone", "stock": "Stock Keras model", "word2vec": "Word2Vec"}
_WAITING, _WORKING = "#d95f02", "#1f78b4"


def write_report(
    output: str,
    on_progress: Callable[[Sequence[Result]], None],
    *,
    shards: str | None = None,
    num_ns: int | None = None,
    vector_size: int = 128,
    rows_per_step: int | None = None,
    steps: int = 50,
    overwrite: bool = False,
    **sizes: int,
) -> str:
    """Returns the folder. `on_progress` gets the results so far, at the start and after each."""
    folder = local_folder(output, "profile")
    if shards is not None and sizes:
        raise InputError(f"--shards has its own sizes, so {flags(sizes)} cannot apply")
    for name, value in {**sizes, "num_ns": num_ns, "rows_per_step": rows_per_step}.items():
        if value is not None:
            check_integer(name, value, maximum=MAX_IDS)
    check_integer("vector_size", vector_size, maximum=MAX_VECTOR_SIZE)
    check_integer("steps", steps)

    with writing_into(folder, is_ours=_is_result, marker=PROFILE, overwrite=overwrite) as work:
        staged = (
            folder_name(shards) if shards is not None else _random_shards(work, **_SIZES | sizes)
        )
        manifest = read_manifest(staged)
        num_ns = num_ns or (1 if shards else 7)
        rows, columns = manifest.positive.shape
        rows_per_step = rows_per_step or (TEXT_ROWS_PER_STEP if manifest.is_from_corpus else 64)
        rows_per_step = min(rows_per_step, rows + num_ns * manifest.negative.shape[0])
        workload = Workload(staged, num_ns, vector_size, rows_per_step, steps)

        results: list[Result] = []
        on_progress(results)
        for result in compare(workload, work):
            results.append(result)
            on_progress(results)

        settings = asdict(workload) | {
            "shards": shards,
            "vocab_size": manifest.vocab_size,
            "columns": columns,
            "positive_rows": rows,
            "negative_rows": manifest.negative.shape[0],
        }
        content = {"settings": settings, "runs": [asdict(result) for result in results]}
        Path(work, PROFILE).write_text(json.dumps(content, indent=1) + "\n")
        title = f"{manifest.vocab_size:,} words, {columns:,} pairs a row, {vector_size} dimensions"
        _draw(results, title, os.path.join(work, CHART))
    return folder


def _random_shards(work: str, vocab_size: int, positive_rows: int, negative_rows: int) -> str:
    rng = np.random.default_rng(derive_seed(DEFAULT_SEED, "profile"))
    positive, negative = (
        rng.integers(vocab_size, size=(rows, vocab_size), dtype=narrowest_dtype(vocab_size))
        for rows in (positive_rows, negative_rows)
    )
    # Hidden, so that it goes with the work folder.
    with never_synced(folder := os.path.join(work, ".shards")):
        return write_shards(folder, positive, negative)


def _is_result(path: str) -> bool:
    return os.path.basename(path) in (PROFILE, CHART, *RUNS)


def _draw(results: Sequence[Result], title: str, path: str) -> None:
    """Draws a panel for each consumer, with a bar for each input."""
    figure = Figure(figsize=(9, 6), dpi=100, layout="constrained")
    figure.suptitle(title)
    for axes, consumer in zip(figure.subplots(len(CONSUMERS)), CONSUMERS, strict=True):
        shown = [result for result in results if result.consumer == consumer]
        names = [each.input for each in shown]
        waiting = [each.step.mean_ms * each.step.input_share for each in shown]
        rest = [each.step.mean_ms * (1 - each.step.input_share) for each in shown]
        axes.barh(names, waiting, color=_WAITING, label="waiting for input")
        bars = axes.barh(names, rest, left=waiting, color=_WORKING, label="everything else")
        speeds = [f"{each.pairs_per_second / 1e6:,.2f}M pairs/s" for each in shown]
        axes.bar_label(bars, speeds, padding=4)
        rows = shown[0].rows_per_step
        axes.set_title(f"{_TITLES[consumer]}, {rows} row{'s' * (rows > 1)} a step", loc="left")
        axes.set_xlim(0, 1.25 * max(each.step.mean_ms for each in shown))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("milliseconds a step")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path)
