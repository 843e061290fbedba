"""Tells the user how the work goes, and lets them interrupt it without losing any.

The library never prints. It has progress bars, and the logger "w2v_input".
"""

import inspect
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("w2v_input")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_last_line: ContextVar[str | None] = ContextVar("last_line", default=None)


class _Bar(tqdm):
    monitor_interval = 0  # That thread would outlive the bar.


# tqdm's own lock is one of `multiprocessing`, and making it fixes the process's start method.
_Bar.set_lock(threading.RLock())


def progress_bar(label: str, total: int | None, unit: str, show: bool | None) -> tqdm:
    """Returns a bar on standard error, which is erased when done. None decides by the stream."""
    if show is None:
        show = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return _Bar(desc=label, total=total, unit=unit, unit_scale=True, leave=False, disable=not show)


@contextmanager
def quietly() -> Iterator[None]:
    """Drops the package's log lines and warnings."""
    logger.addFilter(is_shown := lambda record: False)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="w2v_input")
            yield
    finally:
        logger.removeFilter(is_shown)


@contextmanager
def logging_interruption(line: str) -> Iterator[None]:
    """Logs a line, unless it is empty, if the `with` is interrupted.

    Of nested ones only the outermost does, since that is the call which the user must repeat.
    """
    if _last_line.get() is not None:
        yield
        return
    token = _last_line.set(line)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        _log_last_line()
        raise
    finally:
        _last_line.reset(token)


def _log_last_line() -> None:
    if line := _last_line.get():
        logger.error(line)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Installs a handler for those signals that are not ignored. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    found = {number: signal.getsignal(number) for number in numbers if is_main}
    # None is a handler from outside Python, which could not be put back.
    earlier = {number: each for number, each in found.items() if each not in (None, signal.SIG_IGN)}
    try:
        for number in earlier:
            signal.signal(number, handler)
        yield
    finally:
        for number, each in earlier.items():
            if signal.getsignal(number) == handler:  # Or somebody has replaced it on purpose.
                signal.signal(number, each)


class HeldSignals:
    """Keeps Ctrl-C and SIGTERM from their handlers until `release`, or until a second Ctrl-C."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._handlers: dict[int, Any] = {}
        self._is_holding = False

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Holds signals during the `with`, and releases any that are left at its end."""
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._is_holding = True
        try:
            with handling(_SIGNALS, self._hold):
                yield
        finally:
            self._is_holding = False  # A handler that replaced ours may still call it.
            self.release()

    def release(self, frame: FrameType | None = None) -> None:
        """Gives each pending signal to the handler that it would have had, which may raise."""
        if not self.pending:
            return
        number = self.pending.pop(0)
        try:
            if callable(handler := self._handlers[number]):
                handler(number, frame or inspect.currentframe())
            else:  # The system's own, which ends the process with no exception.
                _log_last_line()
                signal.signal(number, handler)
                signal.raise_signal(number)
        finally:
            self.release(frame)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self.pending.append(number)
        if not self._is_holding or (number == signal.SIGINT and len(self.pending) > 1):
            self.release(frame)
