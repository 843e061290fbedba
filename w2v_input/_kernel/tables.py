"""The weights as the CPU kernel holds them, and the room that they need."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.limits import BYTES_PER_WORD, check_disk, check_memory, memory_held
from .simd import padded_width

# The variables, the kernel's arrays, what TensorFlow keeps for reuse, and one on its way to a file
# or, during `fit`, the snapshot.
_COPIES = 4


class Arrays(NamedTuple):
    words: NDArray[np.float32]  # (V, D)
    contexts: NDArray[np.float32]  # (context_size, D)
    noise_ratio: NDArray[np.float32]  # (V,) See `_matrices.plan.noise_ratio`.
    # (context_size,) An id's rate is in proportion to 1 / (1 + inertia). For a staged corpus it is
    # set at the start, by `inertia_of`. Otherwise it counts the context's positive pairs so far.
    inertia: NDArray[np.float64]


def check_table_room(
    sizes: tuple[int, int], vector_size: int, folder: str | None, step_bytes: int = 0
) -> None:
    """Refuses two tables with these numbers of rows unless they fit in memory, or in `folder`."""
    what = f"the tables of {sizes[0]:,} words by {vector_size:,} dimensions"
    advice = "lower --vector-size (vector_size), or stage with a lower --max-final-vocab"
    rest = memory_held() + BYTES_PER_WORD * sizes[0] + step_bytes
    if folder is None:
        needed = rest + _COPIES * 4 * sum(sizes) * vector_size
        check_memory(
            f"this process and {what}", needed, f"use --tables-on-disk (table_dir), {advice}"
        )
    else:
        fewer = "lower --rows-per-step, or stage with a lower --max-final-vocab"
        check_memory(f"this process and the steps for {sizes[0]:,} words", rest, fewer)
        with_snapshot = 4 + 2  # Bytes.
        check_disk(what, with_snapshot * sum(sizes) * padded_width(vector_size), folder, advice)
