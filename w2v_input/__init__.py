"""Fast word2vec for TensorFlow and Keras.

    vectors = w2v_input.train("corpus.txt").vectors
    vectors.most_similar("king")

Names load on first use, so TensorFlow is imported only by those that need it.
"""

from typing import TYPE_CHECKING

from ._util.process import import_large as _import_large
from ._util.version import __version__ as __version__

if TYPE_CHECKING:
    from ._cluster.joining import join_cluster as join_cluster
    from ._model.checkpoint import Checkpoint as Checkpoint
    from ._model.evaluator import Evaluator as Evaluator
    from ._model.word2vec import Word2Vec as Word2Vec
    from ._pipeline.from_matrices import build_pos_neg_dataset as build_pos_neg_dataset
    from ._pipeline.from_matrices import from_matrices as from_matrices
    from ._pipeline.from_shards import from_shards as from_shards
    from ._profiling.callback import StepProfiler as StepProfiler
    from ._sources.batches import Batches as Batches
    from ._sources.chunks.files import ChunkedFiles as ChunkedFiles
    from ._sources.lookups.sampled import SampledLookups as SampledLookups
    from ._sources.lookups.writing import write_table as write_table
    from ._sources.store.store import SequenceStore as SequenceStore
    from ._staging.parts import seal as seal
    from ._staging.stage import stage as stage
    from ._staging.write_shards import write_shards as write_shards
    from ._training.backtest import backtest as backtest
    from ._training.train import train as train
    from ._util.errors import InputError as InputError
    from ._vectors.recommender import Recommender as Recommender
    from ._vectors.text_lookup import TextLookup as TextLookup
    from ._vectors.vectors import Vectors as Vectors

_HOMES = {
    "Batches": "._sources.batches",
    "Checkpoint": "._model.checkpoint",
    "ChunkedFiles": "._sources.chunks.files",
    "Evaluator": "._model.evaluator",
    "InputError": "._util.errors",
    "Recommender": "._vectors.recommender",
    "SampledLookups": "._sources.lookups.sampled",
    "SequenceStore": "._sources.store.store",
    "StepProfiler": "._profiling.callback",
    "TextLookup": "._vectors.text_lookup",
    "Vectors": "._vectors.vectors",
    "Word2Vec": "._model.word2vec",
    "backtest": "._training.backtest",
    "build_pos_neg_dataset": "._pipeline.from_matrices",
    "from_matrices": "._pipeline.from_matrices",
    "from_shards": "._pipeline.from_shards",
    "join_cluster": "._cluster.joining",
    "seal": "._staging.parts",
    "stage": "._staging.stage",
    "train": "._training.train",
    "write_shards": "._staging.write_shards",
    "write_table": "._sources.lookups.writing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_large(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
