"""Times `recommend` against the bare matrix product and its top ten."""

import time
from statistics import median
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from w2v_input import train

from ..common.options import Rounds
from ..common.report import Report, Table

LENGTH, TOP, AT_ONCE, LIMIT = 20, 10, 1024, 2


def bare(queries: NDArray, items: NDArray) -> None:
    for start in range(0, len(queries), AT_ONCE):
        scores = queries[start : start + AT_ONCE] @ items.T
        best = np.argpartition(scores, -TOP)[:, -TOP:]
        np.argsort(np.take_along_axis(scores, best, axis=1))


def run(
    users: Annotated[int, f"each with {LENGTH} random items"] = 100_000,
    items: Annotated[int, "in the catalogue"] = 10_000,
    rounds: Rounds = 3,
) -> Report:
    histories = np.random.default_rng(0).integers(items, size=(users, LENGTH)).astype(str).tolist()
    recommender = train(histories, format="histories", rows=136).recommender
    queries = recommender.query_vectors(histories)
    calls = {
        "The product and its top ten": lambda: bare(queries, recommender.item_vectors),
        "`recommend`": lambda: recommender.recommend(histories, TOP),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for name, call in [*calls.items()] * rounds:
        start = time.perf_counter()
        call()
        seconds[name].append(time.perf_counter() - start)
    table, (floor, ours) = Table("Call", "Seconds", "Ratio"), map(median, seconds.values())
    for name, each in zip(calls, (floor, ours), strict=True):
        table.add(name, f"{each:.1f}", f"{each / floor:.2f}")
    return Report({"times": table}, {f"within {LIMIT} times": ours <= LIMIT * floor})
