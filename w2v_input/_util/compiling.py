"""The Numba decorator for the compiled functions that Python calls."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles with `numba.njit`, releasing the GIL and caching the machine code if possible.

    As in NumPy, a division by zero is no error. Checking for one would slow the inner loops.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written to.
        return numba.njit(function, **options)
