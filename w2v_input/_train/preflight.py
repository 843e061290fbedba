"""Checks, before the long work, that there is memory and disk for a whole run."""

import json
import os
import tempfile

from .._io.folders import CHECKPOINT
from .._io.limits import check_disk
from .._kernel.step import check_table_room
from .._staging.stage import Sizes
from .._vectors.contents import bucket_count_for

# A checkpoint takes three, with its snapshot. So does the next one, or the model with the vectors.
_TABLES_SAVED = 6
_TABLES_MAPPED = 4  # The two themselves, and the snapshot or their copies on the way into a file.
_BYTES_PER_COUNT, _SPARE_BYTES = 12, 1 << 16

# Measured: what `fit` adds to a process, apart from the tables.
_CODE_BYTES = 150_000_000  # The compiled kernels and graphs.
_STEPS_HELD = 5  # Prefetched, being stitched together, and in use.
_ROWS_READ_AHEAD = 80


def check_memory_room(
    sizes: Sizes, vector_size: int, rows_per_step: int, table_dir: str | None
) -> None:
    rows = _STEPS_HELD * min(rows_per_step, sizes.rows) + _ROWS_READ_AHEAD
    steps = _CODE_BYTES + 4 * rows * sizes.columns
    check_table_room((len(sizes.words),) * 2, vector_size, table_dir, steps)


def check_disk_room(sizes: Sizes, vector_size: int, folder: str, tables_on_disk: bool) -> None:
    tables = _TABLES_SAVED + _TABLES_MAPPED * tables_on_disk
    needed = sizes.bytes_to_write + tables * 4 * len(sizes.words) * vector_size
    if os.path.exists(saved := os.path.join(folder, CHECKPOINT)):
        needed -= os.path.getsize(saved)
    advice = "lower --vector-size, --max-final-vocab or --rows, or choose a folder on another disk"
    check_disk("the shards, the checkpoint and the result", needed, folder, advice)


def check_temporary_room(sizes: Sizes, vector_size: int, has_subwords: bool) -> None:
    """Keras gathers a model's assets in the system's temporary folder, wherever it saves."""
    words = len(sizes.words)
    needed = _SPARE_BYTES + len(json.dumps(sizes.words)) + _BYTES_PER_COUNT * words
    needed += has_subwords * 4 * (words + bucket_count_for(words)) * vector_size
    advice = "free some there, or set TMPDIR to a folder on another disk"
    check_disk("the model's temporary files", needed, tempfile.gettempdir(), advice)
