"""The defaults that differ between kinds of data. docs/method.md says why they do."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    window: int | None  # None stands for the whole sentence.
    min_count: int = 1  # A rare word is often a typo, but every item is meant.
    subsamples: bool = True
    times_the_rows: float = 1
    smoothing: float = 0.0
    average_tables: bool = False
    is_ordered: bool = False  # Whether a word's contexts are mainly those that come after it.


TEXT = Recipe(window=5, min_count=5)
BASKETS = Recipe(window=None, average_tables=True)
HISTORIES = Recipe(20, subsamples=False, times_the_rows=2, average_tables=True, is_ordered=True)
GRAPH = Recipe(window=5, subsamples=False, times_the_rows=0.5, smoothing=0.95)
RECIPES = {"text": TEXT, "baskets": BASKETS, "histories": HISTORIES, "graph": GRAPH}
_KINDS = {"baskets": "baskets", "histories": "histories", "edges": "graph", "adjacency": "graph"}


def kind_in(settings: Mapping[str, Any]) -> str:
    """Returns the key in `RECIPES` for a manifest's settings."""
    if settings.get("format") == "events":
        return "histories" if settings["ordered"] else "baskets"
    return _KINDS.get(settings.get("format", ""), "text")
