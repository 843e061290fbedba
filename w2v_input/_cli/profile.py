"""`w2v-input profile`."""

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path

import numpy as np

from .._shards.manifest import read_manifest
from .._staging.write_shards import write_shards
from .._util.arrays import narrowest_dtype
from .._util.defaults import MAX_VECTOR_SIZE, TEXT_ROWS_PER_STEP
from .._util.errors import MAX_IDS, InputError, check_integer, importing_extra
from .._util.options import flags
from .._util.seeds import DEFAULT_SEED, derive_seed
from .._util.storage.folders import writing_into
from .._util.storage.names import CHART, PROFILE
from .._util.storage.paths import folder_name, local_folder
from .output import report

with importing_extra("profile", "profile"):
    from .._profiling.chart import draw
    from .._profiling.comparison import CONSUMERS, INPUTS, Result, Workload, compare, run_name

_SIZES = {"vocab_size": 4096, "positive_rows": 16_384, "negative_rows": 4096}
_ROW = "{:<11} {:<9} {:>9} {:>9} {:>9} {:>9} {:>11} {:>13}"


def run_profile(
    output: str,
    *,
    shards: str | None = None,
    num_ns: int | None = None,
    vector_size: int = 128,
    rows_per_step: int | None = None,
    steps: int = 50,
    overwrite: bool = False,
    **sizes: int,
) -> None:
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
        rows_per_step = rows_per_step or (TEXT_ROWS_PER_STEP if manifest.is_text else 64)
        rows_per_step = min(rows_per_step, rows + num_ns * manifest.negative.shape[0])
        workload = Workload(staged, num_ns, vector_size, rows_per_step, steps)

        report(
            _ROW.format(
                "input",
                "consumer",
                "rows/step",
                "mean ms",
                "min ms",
                "max ms",
                "input-bound",
                "pairs/s",
            )
        )
        results = []
        for result in compare(workload, work):
            report(_format(result))
            results.append(result)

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
        draw(results, title, os.path.join(work, CHART))
    report(f"\nwrote {PROFILE}, {CHART} and the traces: tensorboard --logdir {shlex.quote(folder)}")


def _random_shards(work: str, vocab_size: int, positive_rows: int, negative_rows: int) -> str:
    rng = np.random.default_rng(derive_seed(DEFAULT_SEED, "profile"))
    positive, negative = (
        rng.integers(vocab_size, size=(rows, vocab_size), dtype=narrowest_dtype(vocab_size))
        for rows in (positive_rows, negative_rows)
    )
    # Hidden, so that it goes with the work folder.
    return write_shards(os.path.join(work, ".shards"), positive, negative)


def _format(result: Result) -> str:
    step = result.step
    return _ROW.format(
        result.input,
        result.consumer,
        result.rows_per_step,
        *(f"{ms:.2f}" for ms in (step.mean_ms, step.min_ms, step.max_ms)),
        f"{step.input_share:.1%}",
        f"{result.pairs_per_second:,.0f}",
    )


def _is_result(path: str) -> bool:
    runs = [run_name(source, consumer) for source in INPUTS for consumer in CONSUMERS]
    return os.path.basename(path) in (PROFILE, CHART, *runs)
