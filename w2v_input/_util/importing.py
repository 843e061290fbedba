"""Imports what takes seconds, which is TensorFlow."""

import gc
from importlib import import_module
from types import ModuleType


def import_large(name: str, package: str | None = None) -> ModuleType:
    was_enabled = gc.isenabled()
    gc.disable()  # It would scan TensorFlow's new objects again and again, for over a second.
    try:
        return import_module(name, package)
    finally:
        if was_enabled:
            gc.enable()


def import_tensorflow() -> None:
    import_large("tensorflow")  # Before Keras, as in any other thread that imports both.
    import_large("keras")
