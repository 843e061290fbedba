"""The values that a run chooses for options that are not given, once it knows its data."""

import math
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from .._corpus.walks import usual_walks
from .._io.defaults import own_pairs_learning_rate, text_learning_rate
from .._staging.manifest import Manifest
from .._staging.plan import make_plan
from .options import TrainArguments

CHOSEN_BY_DATA = ("sample", "rows", "walks", "learning_rate")


def defaults_for_corpus(counts: NDArray, arguments: TrainArguments) -> dict[str, Any]:
    """Returns each option's default, with the other options as they are."""
    rows = make_plan(counts, replace(arguments, rows=None)).positive_rows
    return {
        "sample": make_plan(counts, replace(arguments, sample=None)).sample,
        "rows": rows,
        "walks": usual_walks(len(counts), arguments.walk_length),
        "learning_rate": text_learning_rate(arguments.epochs * (arguments.rows or rows)),
    }


def defaults_for_shards(manifest: Manifest, arguments: TrainArguments) -> dict[str, Any]:
    positive_rows, columns = manifest.positive.shape
    if manifest.is_from_corpus:
        return {"learning_rate": text_learning_rate(arguments.epochs * positive_rows)}
    rows = positive_rows + manifest.negative.shape[0]
    step_rows = min(rows, arguments.rows_per_step)
    pairs = arguments.epochs * math.ceil(rows / step_rows) * step_rows * columns
    return {"learning_rate": own_pairs_learning_rate(pairs / manifest.vocab_size)}
