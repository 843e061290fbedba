"""What the command prints. Standard output may be closed early, or lack a word's letters."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from .._util.printable import printable
from .._util.progress import logger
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
