"""Fast word2vec for TensorFlow and Keras.

    staged = w2v_input.stage("corpus.txt", "staged")
    model = w2v_input.Word2Vec.for_shards(staged, vector_size=100)
    model.compile()
    model.fit(w2v_input.from_shards(staged, rows_per_step=6), epochs=2)
    model.vectors.most_similar("king")

Names load on first use, so TensorFlow is imported only by those that need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._model.checkpoint import Checkpoint
    from ._model.evaluator import Evaluator
    from ._model.word2vec import Word2Vec
    from ._pipeline.matrices import build_pos_neg_dataset, from_matrices
    from ._pipeline.shards import from_shards
    from ._profiling.callback import StepProfiler
    from ._sources.batches import Batches
    from ._sources.chunks.files import ChunkedFiles
    from ._sources.lookups.sampled import SampledLookups
    from ._sources.lookups.writing import write_table
    from ._sources.store.store import SequenceStore
    from ._staging.parts import seal
    from ._staging.stage import stage
    from ._staging.write_shards import write_shards
    from ._util.errors import InputError
    from ._vectors.vectors import Vectors

__version__ = "0.1.0"
__all__ = [
    "Batches",
    "Checkpoint",
    "ChunkedFiles",
    "Evaluator",
    "InputError",
    "SampledLookups",
    "SequenceStore",
    "StepProfiler",
    "Vectors",
    "Word2Vec",
    "build_pos_neg_dataset",
    "from_matrices",
    "from_shards",
    "seal",
    "stage",
    "write_shards",
    "write_table",
]

_HOMES = {
    "Batches": "._sources.batches",
    "Checkpoint": "._model.checkpoint",
    "ChunkedFiles": "._sources.chunks.files",
    "Evaluator": "._model.evaluator",
    "InputError": "._util.errors",
    "SampledLookups": "._sources.lookups.sampled",
    "SequenceStore": "._sources.store.store",
    "StepProfiler": "._profiling.callback",
    "Vectors": "._vectors.vectors",
    "Word2Vec": "._model.word2vec",
    "build_pos_neg_dataset": "._pipeline.matrices",
    "from_matrices": "._pipeline.matrices",
    "from_shards": "._pipeline.shards",
    "seal": "._staging.parts",
    "stage": "._staging.stage",
    "write_shards": "._staging.write_shards",
    "write_table": "._sources.lookups.writing",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
