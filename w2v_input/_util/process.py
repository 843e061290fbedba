"""Changes the whole process for a while, and puts it back whichever thread finishes last."""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from types import ModuleType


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
