"""The Numba decorators."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numba

from .numba_cache import CheckedCache

# For a function that only compiled code calls, and that makes no arrays. It needs no wrapper for
# Python, which would take longer to compile than itself, and need not count references.
helper = numba.njit(
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
    _nrt=False,
    forceinline=True,
)


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles with `numba.njit`, releasing the GIL and caching the machine code if possible.

    As in NumPy, a division by zero is no error. Checking for one would slow the inner loops.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache is writable.
        dispatcher._cache = CheckedCache(function)  # What `cache=True` does, with Numba's class.
    return dispatcher


def compiled_off_main_thread(function: Callable[..., Any]) -> Any:
    """As `compiled`, but each call gets a thread: Numba crashes on Ctrl-C as it returns arrays."""
    dispatcher = compiled(function)

    def call(*args: Any) -> Any:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(dispatcher, *args).result()

    return call
