"""What the command prints. Standard output may be closed early, or lack a word's letters.

Imports TensorFlow and Keras without their start-up chatter, and without what we never use.
"""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from .._io.errors import printable
from .._io.process import import_tensorflow
from .._io.progress import logger
from .arguments import PROGRAM


def report(line: str, stream: TextIO | None = None) -> None:
    """Prints a line of progress. The work continues even if nobody reads it any more."""
    try:
        print(line, file=stream, flush=True)
    except BrokenPipeError:
        discard_output(stream)


def tell(message: str) -> None:
    """Prints a warning or an error, as one line on standard error."""
    report(f"{PROGRAM}: {printable(' '.join(message.splitlines()))}", sys.stderr)


class _Reporter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            report(record.getMessage())
        else:
            tell("warning: " * (record.levelno == logging.WARNING) + record.getMessage())


@contextmanager
def printing_the_log() -> Iterator[None]:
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


def escape_unprintable() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


_STDERR = 2
# They import these if they are installed, which takes seconds, and do without them otherwise.
_OPTIONAL = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn")


def import_tensorflow_quietly() -> None:
    with _log_hidden():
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


class _Absent:
    """A finder of modules. None in `sys.modules` would do, but PyArrow takes that for pandas."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _OPTIONAL:
            raise ModuleNotFoundError(f"{name} is hidden from this command", name=name)


@contextmanager
def without_optional_packages() -> Iterator[None]:
    sys.meta_path.insert(0, finder := _Absent())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
