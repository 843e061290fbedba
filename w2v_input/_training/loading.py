"""Puts off importing TensorFlow and Keras, so that it overlaps with sampling the shards."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

from .._cluster.cluster import Cluster
from .._cluster.place import Place

ImportTensorFlow = Callable[[], None]


def find_cluster(importer: ImportTensorFlow) -> tuple[AbstractContextManager, Cluster]:
    """As `join_cluster`, but only imports TensorFlow if there may be a strategy or a cluster."""
    if "tensorflow" not in sys.modules and not os.getenv("TF_CONFIG"):
        return nullcontext(), Cluster(Place())
    importer()
    from .._cluster.joining import join_cluster

    return join_cluster()


@contextmanager
def loading_meanwhile(*loaders: Callable[[], None]) -> Iterator[None]:
    """Runs each on another thread. The work must import nothing large, so it is no user's code."""
    # Numba and the imports both save and restore the warning filters. On two threads, that may
    # leave all warnings hidden, or lose the filter by which requests hides one of urllib3's.
    with warnings.catch_warnings(), ThreadPoolExecutor(len(loaders), "w2v_input-load") as pool:
        warnings.filterwarnings("ignore", module="urllib3")
        loading = [pool.submit(loader) for loader in loaders]
        yield
        for each in loading:
            each.result()
