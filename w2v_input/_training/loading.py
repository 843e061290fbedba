"""Puts off importing TensorFlow and Keras, so that it overlaps with sampling the shards."""

import os
import sys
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
def importing_meanwhile(importer: ImportTensorFlow) -> Iterator[None]:
    """Imports on another thread. The work must import nothing large, so it is no user's code."""
    with ThreadPoolExecutor(1, "w2v_input-import") as thread:
        importing = thread.submit(importer)
        yield
        importing.result()
