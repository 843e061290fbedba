"""`backtest`: trains on a log's past, and scores recommendations on the orders that came next."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._corpus.corpus import open_log
from .._corpus.events import History
from .._corpus.options import Corpus
from .._corpus.timeline import Timeline
from .._io.errors import InputError, check_bool, check_integer
from .._io.limits import memory_limited
from .._io.process import in_lists
from .._vectors.recommender import Recommender
from .options import TrainArguments
from .train import train

_MODEL, _POPULARITY = "model", "recent popularity"
_MEASURES = {"hit_rate": "hit rate", "precision": "precision", "ndcg": "NDCG"}
_MOST_USERS, _CELLS_AT_ONCE = 50_000, 1 << 22
_UTC = timezone.utc  # noqa: UP017  # Python 3.10 has no `datetime.UTC`.
_EPOCH = datetime(1970, 1, 1, tzinfo=_UTC)  # On Windows, `fromtimestamp` takes no earlier date.
_Z, _FEWEST_TO_JUDGE = 1.96, 20  # For 95%, which holds only with some users.


class Backtest(NamedTuple):
    """The result of `backtest`. Printing it shows the `report`.

    Attributes:
        users: How many were tested on new items, or with `include_seen` on all items.
        hit_rate: The share of them who were recommended an item of their next order.
        ndcg: Their mean NDCG.
        popularity_hit_rate, popularity_ndcg: The same for recent popularity.
        scores: All figures, as records for a data frame. Each has `items` ("new", "repeat" or
            "all"), `method`, `users`, `hit_rate`, `precision` and `ndcg`, and for each of those
            three half the width of its 95% interval, as in `precision_margin`.
        report: The cut, those figures as a table, and which method wins.
    """

    users: int
    hit_rate: float
    ndcg: float
    popularity_hit_rate: float
    popularity_ndcg: float
    scores: list[dict[str, Any]]
    report: str

    def __repr__(self) -> str:
        return self.report


def backtest(
    log: Corpus, *, cut: Any = None, topn: int = 10, include_seen: bool = False, **options: Any
) -> Backtest:
    """Trains on the log up to one moment, and asks for each returning user's next order.

        print(backtest("log.csv", user="customer", item="product", time="date", cut="2024-10-01"))

    It scores three simple methods as well, and says when one of them wins. Nothing is saved.

    Args:
        log: An event log, as for `train`.
        cut: The first moment that training does not see: a date such as "2024-10-01 12:00", or a
            number if the times are numbers. By default it leaves out the last tenth of the events.
            "last" holds out each user's last order, as papers do, or without times a random item.
            That is the default if the users have no common clock.
        topn: The recommendations for each user, from the whole catalogue.
        include_seen: Let the result's first five attributes be of all items, and not of new ones.
        options: Those of `train`, but for `output` and `start_from`. `format` is "events" by
            default, and may be "histories".
    """
    options.setdefault("format", "events")
    arguments = TrainArguments(log, **options)
    topn = check_integer("topn", topn)
    headline = "all" if check_bool("include_seen", include_seen) else "new"
    if not arguments.is_log or arguments.output is not None:
        raise InputError('backtest takes the format "events" or "histories", and has no output')
    if arguments.start_from is not None:
        raise InputError("backtest takes no start_from, which may have seen the held-out events")
    cut = None if cut is None else str(cut)
    if cut not in (None, "last") and arguments.time is None:
        raise InputError("a cut at a moment needs --time (time)")

    with closing(Timeline(arguments.seed)) as timeline, memory_limited(arguments.memory):
        opened = timeline.recording(open_log(log, arguments))
        deque(opened.histories(), maxlen=0)
        has_dates = opened.summary.has_dates
        moment = timeline.usual_cut if cut is None else _as_moment(cut, has_dates)
        title = _describe(moment, has_dates, arguments.is_ordered)
        if not (users := sum(1 for _ in timeline.tests(moment))):
            advice = "" if moment is None else '; choose another --cut (cut), such as "last"'
            raise InputError(
                f"no user can be tested on {title}: none has that and earlier events{advice}"
            )
        share = f"{users:,} of {timeline.users:,} users have that and earlier events."
        known = timeline.before(moment)
        recommender = train(known, **options).recommender
        tests = timeline.tests(moment, math.ceil(users / _MOST_USERS))
        results = defaultdict[str, Any](lambda: defaultdict(list))
        for items, method, measures in _measure(recommender, known.histories(), tests, topn):
            results[items][method] += measures.tolist()
    return _summarize(results, headline, f"The top {topn}, tested on {title}.\n{share}")


def _as_moment(cut: str, has_dates: bool) -> float | None:
    if cut == "last":
        return None
    try:
        if not has_dates:
            return float(cut)
        date = datetime.fromisoformat(cut)
        return date.replace(tzinfo=date.tzinfo or _UTC).astimezone(_UTC).timestamp()
    except (ValueError, OverflowError):
        form = "a date such as 2024-10-01" if has_dates else "a number, as the log's times are"
        raise InputError(f'cut must be "last" or {form}, got {cut!r:.60}') from None


def _describe(moment: float | None, has_dates: bool, is_ordered: bool) -> str:
    if moment is None:
        return "each user's last order" if is_ordered else "a random item of each user"
    shown = _EPOCH + timedelta(seconds=moment) if has_dates else f"{moment:.15g}"
    return f"each user's first order from {shown} on"


def _measure(
    recommender: Recommender,
    known: Iterable[History],
    tests: Iterable[tuple[History, History]],
    topn: int,
) -> Iterator[tuple[str, str, NDArray]]:
    """Yields a kind of items, a method, and the measures of some users who took such items."""
    catalogue, scorer = recommender._catalogue, recommender._scorer
    has = sparse.vstack([catalogue.pasts(each).summed().sign() for each in in_lists(known, 1024)])
    unit = sparse.csr_array(has / np.sqrt(has.sum(axis=0)))
    recent = np.float32(scorer.selling / (scorer.selling.max() + 1))  # It only breaks ties.

    for batch in in_lists(tests, 1 + _CELLS_AT_ONCE // max(has.shape)):
        pasts, orders = map(catalogue.pasts, zip(*batch, strict=True))
        wanted = orders.summed().toarray() > 0
        own, queries = pasts.summed().toarray(), scorer.queries(pasts)
        methods = {
            _MODEL: queries @ scorer.item_vectors.T,
            _POPULARITY: np.broadcast_to(recent, own.shape),
            "own most bought": own + recent,
            "item to item": (unit.T @ (unit @ own.T)).T,
        }
        owners, rows, scores, _ = scorer.repeats(pasts, queries)
        methods[_MODEL][owners, rows] = scores

        # Counted by name, so that an item which the model has never seen is a miss.
        sizes = np.array([len({*order.items}) for _, order in batch])
        new = np.array([len({*order.items} - {*past.items}) for past, order in batch])
        kinds = {"new": (new, own == 0), "repeat": (sizes - new, own > 0), "all": (sizes, own >= 0)}
        for items, (counts, is_allowed) in kinds.items():
            users = np.flatnonzero(counts)
            for method, all_scores in methods.items() if len(users) else ():
                hits = _hits(all_scores[users], is_allowed[users], wanted[users], topn)
                gains = 1 / np.log2(2 + np.arange(min(topn, max(hits.shape[1], counts.max()))))
                ideal = gains.cumsum()[np.minimum(counts[users], topn) - 1]
                ndcg = hits @ gains[: hits.shape[1]] / ideal
                yield items, method, np.column_stack([hits.any(1), hits.sum(1) / topn, ndcg])


def _hits(scores: NDArray, is_allowed: NDArray, wanted: NDArray, topn: int) -> NDArray[np.bool_]:
    """Returns whether each place of each user's ranking holds a wanted item."""
    costs = np.where(is_allowed, -scores, np.inf)
    best = np.argpartition(costs, min(topn, costs.shape[1]) - 1)[:, :topn]
    best = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(), 1)
    return np.take_along_axis(wanted & is_allowed, best, 1)


def _summarize(results: dict[str, Any], headline: str, title: str) -> Backtest:
    lines, records = [f"{title} Each +/- spans a 95% interval."], []
    first: Any = 0, 0.0, 0.0, 0.0, 0.0
    for items in filter(results.get, ("new", "repeat", "all")):
        methods = {name: np.array(each) for name, each in results[items].items()}
        means = {name: each.mean(axis=0).tolist() for name, each in methods.items()}
        users = len(methods[_MODEL])
        if items == headline:
            (hit_rate, _, ndcg), popular = means[_MODEL], means[_POPULARITY]
            first = users, hit_rate, ndcg, popular[0], popular[2]
        table = [f"\n{items} items, {users:,} users", f"{'':22}{'hit rate':20}{'precision':20}NDCG"]
        for method, measures in methods.items():
            records.append({"items": items, "method": method, "users": users})
            table.append(f"  {method:17}")
            for name, mean, margin in zip(_MEASURES, means[method], _margin(measures), strict=True):
                records[-1] |= {name: mean, f"{name}_margin": margin}
                table[-1] += f"   {mean:.4f} +/- {margin:.4f}"
        if items != "all" or len(results) == 3:  # Or it has nothing to add.
            lines += *table, *_verdicts(methods)
    return Backtest._make([*first, records, "\n".join(lines)])


def _margin(values: NDArray) -> Any:
    return (_Z * values.std(axis=0) / math.sqrt(max(1, len(values) - 1))).tolist()


def _verdicts(methods: dict[str, NDArray]) -> list[str]:
    """Compares the model with its best rival in each measure, user by user."""
    verdicts = defaultdict(list)
    for column, measure in enumerate(_MEASURES.values()):
        leads = {name: (methods[_MODEL] - x)[:, column] for name, x in methods.items()}
        rival = min([*leads][1:], key=lambda name: leads[name].mean())
        lead, margin = leads[rival].mean(), _margin(leads[rival])
        verdict = f"The model beats {rival}" if lead > 0 else f"{rival} beats the model"
        if abs(lead) <= margin or len(leads[rival]) < _FEWEST_TO_JUDGE:
            verdict = f"The model and {rival} are too close to call"
        verdicts[verdict[0].upper() + verdict[1:]].append(measure)
    return [f"{verdict} in {' and '.join(names)}." for verdict, names in verdicts.items()]
