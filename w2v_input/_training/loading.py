"""Imports TensorFlow and Keras while the corpus is being staged."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType

from .._cluster.cluster import Cluster
from .._cluster.place import Place
from .._util.compiling import start_numba
from .._util.importing import import_large
from .._util.limits import memory_size

# With less, staging must know what TensorFlow takes before it divides the rest.
_AMPLE_MEMORY = 4_000_000_000

ImportTensorFlow = Callable[[], object]


def find_cluster(importer: ImportTensorFlow) -> tuple[AbstractContextManager, Cluster]:
    """As `join_cluster`, but only imports TensorFlow if there may be a strategy or a cluster."""
    if "tensorflow" not in sys.modules and not os.getenv("TF_CONFIG"):
        return nullcontext(), Cluster(Place())
    importer()
    from .._cluster.joining import join_cluster

    return join_cluster()


@contextmanager
def loading_keras(
    importer: ImportTensorFlow, may_overlap: bool
) -> Iterator[Callable[[], ModuleType]]:
    """Yields a function that waits for the import, and returns the module `fit`."""

    def load() -> ModuleType:
        importer()
        return import_large(".fit", __package__)

    start_numba()  # First: two threads that import SciPy at once may each see it half made.
    with ThreadPoolExecutor(1, "w2v_input-import") as thread:
        loading = thread.submit(load)
        if not may_overlap or memory_size() < _AMPLE_MEMORY:
            loading.result()
        yield loading.result
