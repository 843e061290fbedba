"""Changes the whole process for a while, and puts it back whichever thread finishes last.

Thread pools for compiled functions, which release the GIL.

Numba's own `prange` is avoided: its default threading layer aborts the process when two Python
threads enter it, and its OpenMP layer spins on the cores that tf.data needs.
"""

import gc
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import TypeVar

from .errors import check_integer


class SharedChange:
    """A context that threads may be in together. The first enters `change`, and the last leaves."""

    def __init__(self, change: Callable[[], AbstractContextManager]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@contextmanager
def _pause_collector() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _restore_warning_filters() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="urllib3")
        yield


_collector_paused = SharedChange(_pause_collector)
warning_filters_restored = SharedChange(_restore_warning_filters)


def import_large(name: str, package: str | None = None) -> ModuleType:
    with _collector_paused:  # It would scan TensorFlow's new objects for over a second.
        return import_module(name, package)


def import_tensorflow() -> None:
    import_large("tensorflow")  # Before Keras, as in any other thread that imports both.
    import_large("keras")


Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """Returns `threads`, or by default the number of cores that this process may use."""
    if threads is not None:
        return check_integer("threads", threads)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
