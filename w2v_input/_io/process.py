"""What touches the whole process: threads, large imports, warning filters and the allocator.

Compiled functions release the GIL, and run in plain thread pools. Numba's own `prange` is avoided:
its default threading layer aborts the process when two Python threads enter it, and its OpenMP
layer spins on the cores that tf.data needs.
"""

import ctypes
import gc
import os
import platform
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import TypeVar

from .errors import check_integer

Task = TypeVar("Task")
Result = TypeVar("Result")
# From malloc.h. See mallopt(3).
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_MALLOC_SETTINGS = {
    _M_MMAP_THRESHOLD: 32 << 20,  # The most that glibc allows.
    _M_TRIM_THRESHOLD: 256 << 20,
    _M_TOP_PAD: 64 << 20,  # The size of a thread's heap, which is unmapped whole otherwise.
}
_MALLOC_VARIABLES = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_")


class _SharedWarningFilters:
    """`warnings.catch_warnings` for threads: the first one in saves, and the last out restores."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._undo = ExitStack()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module="urllib3")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


warning_filters_restored = _SharedWarningFilters()


def import_large(name: str, package: str | None = None) -> ModuleType:
    """Imports without the garbage collector, which would scan TensorFlow for over a second."""
    if not gc.isenabled():  # Whoever turned it off decides when it comes back.
        return import_module(name, package)
    gc.disable()
    try:
        return import_module(name, package)
    finally:
        gc.enable()


def import_tensorflow() -> None:
    import_large("tensorflow")  # Before Keras, as in any other thread that imports both.
    import_large("keras")


def thread_count(threads: int | None) -> int:
    """Returns `threads`, or by default the number of cores that this process may use."""
    if threads is not None:
        return check_integer("threads", threads)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_lists(items: Iterable[Task], size: int) -> Iterator[list[Task]]:
    """Yields `size` items at a time, as `itertools.batched` does from Python 3.12 on."""
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def map_ahead(
    function: Callable[[Task], Result], tasks: Iterable[Task], ahead: int, threads: int
) -> Iterator[Result]:
    """Like `map`, but computes up to `ahead` results in background threads."""
    pool, tasks = ThreadPoolExecutor(min(threads, ahead)), iter(tasks)
    try:
        pending = deque(pool.submit(function, task) for task in islice(tasks, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, task) for task in islice(tasks, 1))
            yield result
            del result  # Or its memory would be held during the next read.
    finally:
        # The garbage collector may end this generator on one of the pool's own threads.
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def background_queue() -> Iterator[Callable[..., None]]:
    """Yields a function that queues a call for one other thread. The `with` waits for them all."""
    calls: list[Future] = []
    with ThreadPoolExecutor(1) as thread:
        yield lambda function, *args: calls.append(thread.submit(function, *args))
    for call in calls:
        call.result()


def retry_on_parser_race(read: Callable[[], Result]) -> Result:
    """Calls `read`, retrying if NumPy's header parser (`ast`) hits Python 3.11's thread race."""
    while True:
        try:
            return read()
        except SystemError as error:
            if "AST constructor recursion depth mismatch" not in str(error):
                raise


@cache
def keep_freed_buffers() -> None:
    """Tunes malloc to keep freed memory, since faulting pages in costs more than filling them.

    This applies to the whole process, unless the user has tuned malloc already.
    """
    import tensorflow as tf  # Only datasets call this.

    is_tuned = any(map(os.getenv, _MALLOC_VARIABLES)) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        # TensorFlow lowers the mmap threshold at its first generator, so that must come first.
        with tf.init_scope():
            if tf.executing_eagerly():
                list(tf.data.Dataset.from_generator(list, output_signature=tf.TensorSpec([])))
        for parameter, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
