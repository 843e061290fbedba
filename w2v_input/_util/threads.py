"""Thread pools for compiled functions, which release the GIL.

Numba's own `prange` is avoided: its default threading layer aborts the process when two Python
threads enter it, and its OpenMP layer spins on the cores that tf.data needs.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from .errors import check_integer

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
