"""Puts off importing TensorFlow and Keras, so that it overlaps with sampling the shards."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from .._io.process import warning_filters_restored
from .._trainer.cluster import Cluster
from .._trainer.place import Place

ImportTensorFlow = Callable[[], None]


def keras_backend() -> str:
    """Returns the backend that Keras has, or will choose when it is imported."""
    with suppress(KeyError, AttributeError):  # Another thread may be importing it.
        return sys.modules["keras"].backend.backend()
    if chosen := os.getenv("KERAS_BACKEND"):
        return chosen
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = Path(os.getenv("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
        return json.loads(settings.read_bytes())["backend"]
    return "tensorflow"


def find_cluster(
    importer: ImportTensorFlow, listen_everywhere: bool
) -> tuple[AbstractContextManager, Cluster]:
    """Returns the model's scope and the cluster. Imports TensorFlow only if there may be one."""
    if "tensorflow" not in sys.modules and not os.getenv("TF_CONFIG"):
        return nullcontext(), Cluster(Place())
    importer()
    from .._trainer.joining import scope_and_cluster

    return scope_and_cluster(listen_everywhere)


@contextmanager
def loading_meanwhile(*loaders: Callable[[], None]) -> Iterator[None]:
    """Runs each on another thread. The work must import nothing large, so it is no user's code."""
    # Numba and the imports both save and restore the warning filters. On two threads, that may
    # leave all warnings hidden, or lose the filter by which requests hides one of urllib3's.
    is_racing = "keras" not in sys.modules
    with (
        warning_filters_restored if is_racing else nullcontext(),
        ThreadPoolExecutor(len(loaders), "w2v_input-load") as pool,
    ):
        loading = [pool.submit(loader) for loader in loaders]
        yield
        for each in loading:
            each.result()
