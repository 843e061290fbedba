"""How the functions that Python calls are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """Releases the GIL, and keeps the machine code on disk if there is a place for it.

    As in NumPy, a division by zero is no error. Checking for one would slow the inner loops.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written to.
        return numba.njit(function, **options)
