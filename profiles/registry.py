"""The list of benchmarks.

A benchmark is a module with a function `run` that returns a `Report`. The first line of the
module's docstring is its summary, and the parameters of `run` are its command-line options.

Only the benchmark that runs is imported. On Linux a child's peak memory starts from its parent's,
so a parent that had imported TensorFlow would inflate gensim's figure.
"""

import ast
from importlib import import_module
from pathlib import Path
from types import ModuleType

_BY_FOLDER = {
    "inputs": ("generators", "transformed", "single_rows", "stock_model"),
    "towers": ("tower_text", "tower_matrices", "tower_attributes"),
    "word2vec": (
        "peers",
        "language",
        "one_call",
        "kernel",
        "continuing",
        "tensorflow_step",
        "gpu",
        "run_programs",
    ),
    "text": ("subwords", "classifiers"),
    "items": ("orders", "events", "ranking", "graphs"),
    "scale": ("large_run", "tables_on_disk", "cores", "workers"),
    "sources": ("lookups", "chunked_files", "sequence_store"),
}
# Each benchmark's name, with its folder.
BENCHMARKS = {name: folder for folder, names in _BY_FOLDER.items() for name in names}


def load(name: str) -> ModuleType:
    return import_module(f"{__package__}.{BENCHMARKS[name]}.{name}")


def summary(name: str) -> str:
    """Returns the first line of the benchmark's docstring, without importing it."""
    source = Path(__file__).parent / BENCHMARKS[name] / f"{name}.py"
    return (ast.get_docstring(ast.parse(source.read_bytes())) or "").partition("\n")[0]
