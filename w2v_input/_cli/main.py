"""Runs a command, and turns each error that the user can fix into one line on standard error."""

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from .._io.errors import InputError
from .._io.process import import_large
from .._io.progress import handling, logging_interruption
from .arguments import parse
from .output import (
    discard_output,
    hiding_packages,
    import_tensorflow_quietly,
    is_closed_pipe,
    printing_the_log,
    tell,
)

_SIGNALLED = 128  # A shell reports this plus the signal's number.
_MODULES = dict.fromkeys(["similar", "evaluate", "export", "plot", "compare"], "vectors")
_MODULES |= {"embed": "applying", "recommend": "applying", "profile": "profile"}
_HOW_TO_RESUME = dict.fromkeys(["stage", "train"], "; to go on, give the same command again")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. Without `argv`, the command owns the process, and may end it."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a word's letters.
        is_ansi = os.name == "nt" and "PYTHONIOENCODING" not in os.environ  # If it is redirected.
        sys.stdout.reconfigure(encoding="utf-8" if is_ansi else None, errors="backslashreplace")
    try:
        options = parse(argv)
        with (
            warnings.catch_warnings(),
            printing_the_log(),
            logging_interruption(f"interrupted{_HOW_TO_RESUME.get(options['command'], '')}"),
            _raising_on_signals(),
        ):
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            _run(**options)
        sys.stdout.flush()
    except (InputError, OSError) as error:
        if is_closed_pipe(error):
            discard_output()  # The reader has seen enough, as `head` does.
        else:
            tell(str(error))
        return 1
    except MemoryError as error:
        tell(f"out of memory: {error}")
        return 1
    except KeyboardInterrupt:
        if argv is None:  # All is cleared up. Python would wait for a thread that still imports.
            os._exit(_SIGNALLED + signal.SIGINT)
        return _SIGNALLED + signal.SIGINT
    finally:
        if argv is None and _has_usual_ctrl_c():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback while Python shuts down.
    return 0


def _has_usual_ctrl_c() -> bool:
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler


@contextmanager
def _raising_on_signals() -> Iterator[None]:
    """Turns Ctrl-C and SIGTERM into exceptions, which libraries can neither disguise nor lose."""
    raised: dict[BaseException, int] = {}
    print_unraisable = sys.unraisablehook

    def stop(number: int, _: object) -> None:
        error = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(_SIGNALLED + number)
        raised[error] = number
        raise error

    def signal_again(unraisable: Any) -> None:
        """Repeats a signal whose exception was lost in a `__del__` or a native callback."""
        if number := raised.get(unraisable.exc_value):
            threading.Timer(0.01, signal.raise_signal, [number]).start()
        else:
            print_unraisable(unraisable)

    numbers = [signal.SIGTERM, signal.SIGINT] if _has_usual_ctrl_c() else [signal.SIGTERM]
    sys.unraisablehook = signal_again
    try:
        with handling(numbers, stop):
            yield
    except (Exception, KeyboardInterrupt):
        if raised:  # An import, a compiler or DuckDB has made another error of it.
            raise next(iter(raised)) from None
        raise
    finally:
        sys.unraisablehook = print_unraisable


def _run(command: str, **options: Any) -> None:
    """Imports only the command's own module, so that `similar` does not wait for TensorFlow."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if command in ("backtest", "demo", "profile") or "://" in str(options):
        import_tensorflow_quietly()
    ranks = command in ("recommend", "backtest") or options.get("format") in ("events", "histories")
    with nullcontext() if ranks else hiding_packages("scipy"):  # Numba would import it for nothing.
        module = import_large(f".{_MODULES.get(command, 'training')}", __package__)
        getattr(module, f"run_{command}")(**options)
