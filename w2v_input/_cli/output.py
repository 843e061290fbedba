"""What the command prints, and what it keeps other libraries from printing and importing.

Standard output may be closed early, as by `head`. That must not end a training.
"""

import errno
import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TextIO

from .._io.errors import printable
from .._io.process import import_tensorflow
from .._io.progress import logger
from .arguments import PROGRAM

_STDERR = 2
# TensorFlow and Keras import these if they are installed, which takes seconds.
_OPTIONAL = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn")


def report(line: str, stream: TextIO | None = None) -> None:
    """Prints a line of progress. The work continues even if nobody reads it any more."""
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        if not is_closed_pipe(error):
            raise
        discard_output(stream)


def is_closed_pipe(error: Exception) -> bool:
    if os.name == "nt" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def tell(message: str) -> None:
    """Prints a warning or an error, as one line on standard error."""
    report(f"{PROGRAM}: {printable(' '.join(message.splitlines()))}", sys.stderr)


class _Reporter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            report(message)
        elif record.levelno == logging.WARNING:
            tell(f"warning: {message}")
        else:
            tell(message)


@contextmanager
def printing_the_log() -> Iterator[None]:
    """Prints the library's log, in place of its usual handlers."""
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [_Reporter()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


def discard_output(stream: TextIO | None = None) -> None:
    """Redirects standard output or `stream` to nowhere, so that no flush meets a broken pipe."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), (stream or sys.stdout).fileno())


def import_tensorflow_quietly() -> None:
    """Imports TensorFlow and Keras without their start-up log and their optional packages."""
    with _log_hidden(), hiding_packages(*_OPTIONAL):
        import_tensorflow()
    gc.freeze()  # What it has created lives until exit, so the collector need not scan it.


def detach_stderr() -> None:
    """Gives Python a standard error of its own, which stays visible while the log is hidden."""
    if (stream := sys.__stderr__) and stream is sys.stderr:
        sys.stderr = os.fdopen(os.dup(_STDERR), "w", 1, stream.encoding, stream.errors)


@contextmanager
def _log_hidden() -> Iterator[None]:
    """Hides TensorFlow's start-up log, unless the user has set TF_CPP_MIN_LOG_LEVEL."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        yield
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    original = os.dup(_STDERR)  # Native code writes some lines before it has read that setting.
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


@contextmanager
def hiding_packages(*names: str) -> Iterator[None]:
    """Makes packages that are not imported yet look as if they were not installed."""

    # None in `sys.modules` would do the same, but PyArrow takes that None for pandas.
    def find_spec(name: str, *_: object) -> None:
        if name in names:
            raise ModuleNotFoundError(f"{name} is hidden from this command", name=name)

    finder: Any = SimpleNamespace(find_spec=find_spec)
    # New lists, since another thread's import may be going through the old one.
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [each for each in sys.meta_path if each is not finder]
