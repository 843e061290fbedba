"""A user's history, and the sentences that stand for it in training."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import log2
from typing import NamedTuple

from ..options import ReadingOptions

_MOST_COPIES = 8


class History(NamedTuple):
    user: str
    items: Sequence[str]  # Oldest first. If they have no order, each is there once.
    times: Sequence[float] = ()  # If they come from a log that has some.
    weights: Sequence[float] = ()  # If they have no order.


def sentences_of(history: History, options: ReadingOptions) -> Iterator[Sequence[str]]:
    _, items, times, weights = history
    if not options.is_ordered:
        yield _with_copies(items, weights)
    elif options.gap is None:
        yield items
    else:
        cuts = [i for i in range(1, len(items)) if times[i] - times[i - 1] > options.gap]
        yield from (items[start:stop] for start, stop in pairwise([0, *cuts, len(items)]))


def _with_copies(items: Sequence[str], weights: Sequence[float]) -> Sequence[str]:
    """An item counts once more for each doubling of its weight over the user's lightest."""
    if (lightest := min(weights, default=1)) == max(weights, default=1):
        return items
    copies = (int(min(_MOST_COPIES, 1 + log2(weight / lightest))) for weight in weights)
    return [item for item, count in zip(items, copies, strict=True) for _ in range(count)]
