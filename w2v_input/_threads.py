"""Compiled functions release the GIL and run on plain thread pools.

Numba's own `prange` is avoided: its default threading layer aborts the process when two Python
threads enter it, and its OpenMP layer spins on the cores that tf.data needs.
"""

import os

from ._errors import check_integer


def thread_count(threads: int | None) -> int:
    """The number asked for, or one for each core that this process may use."""
    if threads is not None:
        return check_integer("threads", threads)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
