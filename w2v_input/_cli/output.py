"""Standard output, which may be closed early or unable to hold a word's letters."""

import io
import os
import sys


def report(line: str) -> None:
    """News of the work, which goes on whether or not anyone is reading."""
    try:
        print(line, flush=True)
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    """Or Python would flush into the broken pipe again at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def escape_unprintable() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
