"""Fast word2vec for TensorFlow and Keras.

    vectors = w2v_input.train("corpus.txt").vectors
    vectors.most_similar("king")

Names load on first use, so TensorFlow is imported only by those that need it.
"""

import os as _os
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING

from ._io.defaults import __version__ as __version__
from ._io.process import import_large as _import_large

if TYPE_CHECKING:
    from ._cluster.joining import join_cluster as join_cluster
    from ._data.from_matrices import build_pos_neg_dataset as build_pos_neg_dataset
    from ._data.from_matrices import from_matrices as from_matrices
    from ._data.from_shards import from_shards as from_shards
    from ._io.errors import InputError as InputError
    from ._model.callbacks import Evaluator as Evaluator
    from ._model.callbacks import StepProfiler as StepProfiler
    from ._model.word2vec import Word2Vec as Word2Vec
    from ._sources.batches import Batches as Batches
    from ._sources.chunked_files import ChunkedFiles as ChunkedFiles
    from ._sources.lookup_table import write_table as write_table
    from ._sources.lookups import SampledLookups as SampledLookups
    from ._sources.store import SequenceStore as SequenceStore
    from ._staging.own_matrices import write_shards as write_shards
    from ._staging.parts import seal as seal
    from ._staging.shards import read_vocabulary as read_vocabulary
    from ._staging.stage import stage as stage
    from ._towers.loss import PairLoss as PairLoss
    from ._towers.two_towers import TwoTowers as TwoTowers
    from ._train.backtest import backtest as backtest
    from ._train.train import train as train
    from ._train.vectorizer import Word2VecVectorizer as Word2VecVectorizer
    from ._trainer.checkpoint import Checkpoint as Checkpoint
    from ._vectors.recommender import Recommender as Recommender
    from ._vectors.text_lookup import TextEncoder as TextEncoder
    from ._vectors.text_lookup import TextLookup as TextLookup
    from ._vectors.vectors import Vectors as Vectors

_HOMES = {
    "Batches": "._sources.batches",
    "Checkpoint": "._trainer.checkpoint",
    "ChunkedFiles": "._sources.chunked_files",
    "Evaluator": "._model.callbacks",
    "InputError": "._io.errors",
    "PairLoss": "._towers.loss",
    "Recommender": "._vectors.recommender",
    "SampledLookups": "._sources.lookups",
    "SequenceStore": "._sources.store",
    "StepProfiler": "._model.callbacks",
    "TextEncoder": "._vectors.text_lookup",
    "TextLookup": "._vectors.text_lookup",
    "TwoTowers": "._towers.two_towers",
    "Vectors": "._vectors.vectors",
    "Word2Vec": "._model.word2vec",
    "Word2VecVectorizer": "._train.vectorizer",
    "backtest": "._train.backtest",
    "build_pos_neg_dataset": "._data.from_matrices",
    "from_matrices": "._data.from_matrices",
    "from_shards": "._data.from_shards",
    "join_cluster": "._cluster.joining",
    "read_vocabulary": "._staging.shards",
    "seal": "._staging.parts",
    "stage": "._staging.stage",
    "train": "._train.train",
    "write_shards": "._staging.own_matrices",
    "write_table": "._sources.lookup_table",
}
# `import *` must work without scikit-learn.
__all__ = [name for name in _HOMES if name != "Word2VecVectorizer" or _find_spec("sklearn")]

# Or TensorFlow would take all of a GPU's memory for the first number that Keras puts there.
_os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_large(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
