"""Imports TensorFlow and Keras without their start-up chatter, and without what we never use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_STDERR = 2
# They import these if they are installed, which takes seconds, and do without them otherwise.
_OPTIONAL = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn")


def import_tensorflow_quietly() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with _log_hidden(), _as_if_not_installed(_OPTIONAL):
        import_module("tensorflow")
        import_module("keras")


@contextmanager
def _log_hidden() -> Iterator[None]:
    """Hides TensorFlow's start-up log, unless the user has set TF_CPP_MIN_LOG_LEVEL."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        yield
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Native code writes some lines before it has read that setting.
    sys.stderr.flush()
    original = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


@contextmanager
def _as_if_not_installed(packages: tuple[str, ...]) -> Iterator[None]:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None stops an import.
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
