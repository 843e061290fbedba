"""`backtest`: scores recommendations on events that were held out of training."""

import json
import math
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

from .._corpus.corpus import open_log
from .._corpus.events import History, Log
from .._corpus.options import Corpus
from .._io.errors import InputError, check_bool, check_integer, warn
from .._io.limits import memory_limited
from .._io.progress import logger
from .._vectors.recommender import USUAL_RECENCY, Recommender
from .options import TrainArguments
from .train import train

_RECENCIES = 0.0, 0.6, 1.0, 1.2, USUAL_RECENCY, 1.6, 2.0, 3.0
_USERS_AT_ONCE = 1 << 13
_FEW_TIES = 0.1


class Backtest(NamedTuple):
    """The result of `backtest`.

    Attributes:
        users: How many were tested.
        hit_rate: The share of them whose held-out item was among their recommendations.
        ndcg: The mean of 1 / log2(1 + that item's rank), with 0 for a miss.
        popularity_hit_rate, popularity_ndcg: The same for recommending the most frequent items.
        recency: The value that `tune_recency` chose, or None.
    """

    users: int
    hit_rate: float
    ndcg: float
    popularity_hit_rate: float
    popularity_ndcg: float
    recency: float | None


class _Scores(NamedTuple):
    users: int
    hit_rate: float
    ndcg: float


def backtest(
    log: Corpus,
    *,
    topn: int = 10,
    include_seen: bool = False,
    tune_recency: bool = False,
    **options: Any,
) -> Backtest:
    """Trains without each user's last event, and reports how often that item is recommended.

        backtest("log.csv", user="customer", item="product", time="date").hit_rate

    Without times, one of each user's items is held out at random. Nothing is saved.

    Args:
        log: An event log, as for `train`.
        topn: The recommendations for each user, from the whole catalogue.
        include_seen: Also recommend items that the user has had. Without it, a user whose last
            event repeats an earlier item is not tested.
        tune_recency: First train without the last two events, and choose the `recency` of
            `recommend` on the last but one.
        options: Those of `train`, but for `output` and `start_from`. `format` is "events" by
            default, and may be "histories".
    """
    options.setdefault("format", "events")
    arguments = TrainArguments(log, **options)
    topn = check_integer("topn", topn)
    include_seen = check_bool("include_seen", include_seen)
    if not arguments.is_log or arguments.output is not None:
        raise InputError('backtest takes the format "events" or "histories", and has no output')
    if arguments.start_from is not None:
        raise InputError("backtest takes no start_from, which may have seen the held-out events")
    if tune_recency and not arguments.is_ordered:
        raise InputError("--tune-recency (tune_recency) needs --time (time)")

    with tempfile.TemporaryFile("w+") as spool, memory_limited(arguments.memory):
        histories, _, summary = open_log(log, arguments)
        for history in histories():
            in_order = history if arguments.is_ordered else _shuffled(history, arguments.seed)
            spool.write(json.dumps(in_order) + "\n")

        _warn_of_ties(spool)

        def trained_without(latest: int) -> Recommender:
            earlier = Log(partial(_read, spool, latest), True, summary.carried_over())
            return train(earlier, **options).recommender

        def score(recommender: Recommender, latest: int, recency: float | None) -> _Scores:
            tests = _tests(spool, latest, include_seen)
            return _score(recommender, tests, topn=topn, include_seen=include_seen, recency=recency)

        if not any(_tests(spool, int(tune_recency), include_seen)):
            raise InputError("no user can be tested: each has too few events, or repeats an item")
        recency = None
        if tune_recency:
            earlier = trained_without(2)
            recency = max(_RECENCIES, key=lambda each: score(earlier, 1, each).ndcg)
            logger.info("chose the recency %s, on each user's last event but one", recency)
        recommender = trained_without(1)
        ours = score(recommender, 0, recency)
        baseline = score(recommender._without_vectors(), 0, None)
    return Backtest(*ours, baseline.hit_rate, baseline.ndcg, recency)


def _shuffled(history: History, seed: int) -> History:
    user, items, _, weights = history
    order = random.Random(f"{seed} {user}").sample(range(len(items)), len(items))
    return History(user, [items[i] for i in order], weights=[weights[i] for i in order])


def _read(spool: IO[str], latest: int) -> Iterator[History]:
    """Yields the histories less their latest events. Each keeps its first, which is no test."""
    spool.seek(0)
    for user, *columns in map(json.loads, spool):
        kept = max(1, len(columns[0]) - latest)
        yield History(user, *(each[:kept] for each in columns))


def _warn_of_ties(spool: IO[str]) -> None:
    is_tied = Counter(x.times[-1] == x.times[-2] for x in _read(spool, 0) if len(x.times) > 1)
    if is_tied[True] > _FEW_TIES * is_tied.total():
        warn(
            f"{is_tied[True] / is_tied.total():.0%} of the users' last events have the time of the "
            "one before, as in one order; for them the test is to guess the order's next line, "
            "which is far easier than the next order"
        )


def _tests(spool: IO[str], latest: int, include_seen: bool) -> Iterator[tuple[list[str], str]]:
    """Yields each history that can be tested, with the item that came next."""
    for _, items, *_ in _read(spool, latest):
        if len(items) > 1 and (include_seen or items[-1] not in items[:-1]):
            yield list(items[:-1]), items[-1]


def _score(recommender: Recommender, tests: Iterator[tuple[list[str], str]], **how: Any) -> _Scores:
    users = hits = 0
    gain = 0.0
    while batch := list(islice(tests, _USERS_AT_ONCE)):
        known, truths = zip(*batch, strict=True)
        for ranking, truth in zip(recommender.recommend(known, **how), truths, strict=True):
            users += 1
            for rank, (item, _) in enumerate(ranking, 1):
                if item == truth:
                    hits += 1
                    gain += 1 / math.log2(1 + rank)
    return _Scores(users, hits / max(1, users), gain / max(1, users))
