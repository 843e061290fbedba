"""Runs a command, and turns each error that the user can fix into one line on standard error."""

import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from .._util.errors import InputError
from .._util.importing import import_large
from .arguments import PROGRAM, parse
from .output import discard_output, escape_unprintable, printing_the_log
from .quiet import import_tensorflow_quietly, without_optional_packages

_SIGNALLED = 128  # A shell reports this plus the signal's number.
_MODULES = dict.fromkeys(["similar", "evaluate", "export", "plot"], "vectors") | {
    "profile": "profile"
}


def main(argv: Sequence[str] | None = None) -> int:
    escape_unprintable()
    # An exception, so that the work folder is removed as after Ctrl-C.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
    try:
        with warnings.catch_warnings(), printing_the_log():
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            _run(**parse(argv))
        sys.stdout.flush()
    except BrokenPipeError:
        discard_output()  # The reader has seen enough, as `head` does.
        return 1
    except (InputError, OSError) as error:
        return _fail(str(error))
    except MemoryError as error:
        return _fail(f"out of memory: {error}")
    except KeyboardInterrupt:
        return _fail("interrupted", _SIGNALLED + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _run(command: str, **options: Any) -> None:
    # Imported on demand, so that `similar` and `--help` do not wait for TensorFlow.
    if command in ("demo", "profile") or "://" in str(options):
        with without_optional_packages():
            import_tensorflow_quietly()
    with without_optional_packages() if command in ("stage", "train") else nullcontext():
        module = import_large(f".{_MODULES.get(command, 'training')}", __package__)
        getattr(module, f"run_{command}")(**options)


def _fail(message: str, status: int = 1) -> int:
    _tell(message)
    return status


def _tell(message: str) -> None:
    print(f"{PROGRAM}: {' '.join(message.splitlines())}", file=sys.stderr)
