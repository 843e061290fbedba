"""Imports TensorFlow without its start-up chatter."""

import os
import sys
from importlib import import_module

_STDERR = 2


def import_tensorflow_quietly() -> None:
    """Whoever sets TF_CPP_MIN_LOG_LEVEL wants to see the log, and gets all of it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Native code writes some lines before it has read that setting.
    sys.stderr.flush()
    original = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        import_module("tensorflow")
    finally:
        os.dup2(original, _STDERR)
        os.close(original)
