"""Gives the model of a log its scoring: weights from a trial run, and tallies of what sells.

A model ranks the orders that it was trained on far too well. So the weights are fitted to a second
model, which is trained without the log's end, and asked for the orders there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from .._corpus.events import Log
from .._corpus.timeline import Timeline
from .._io.errors import InputError
from .._io.limits import check_memory, memory_held
from .._io.process import in_lists
from .._io.progress import logger
from .._vectors.item_scores import HALF_LIVES, RECENCIES, Pasts, Scorer, scoring_of
from .._vectors.model_file import LOG_OPTIONS, SavedWords
from .._vectors.queries import NO_ROW, best_rows
from .._vectors.recommender import Catalogue, Recommender
from .inputs import Inputs

_FEWEST_USERS, _MOST_USERS, _MOST_EVENTS = 20, 15_000, 2_000_000  # To fit on.
_CANDIDATES, _CANDIDATE_BYTES = 200, 200  # New items for each user, and what one takes to fit.
_FOCUS = 0.3  # Near 0 it is the likelihood, which items far from any top ten would sway.


def first_guess(cut: float | None) -> dict[str, Any]:
    """Returns the weights that fitting starts from, and stays near if the log says little."""
    popularity = [0.3, 0, 0, 0, 0] if cut is None else [-0.3, 0, 0, 0.6, 0]
    return {"new": [0, 0, 1, 0, *popularity], "repeat": [1, 0, 0, 0, 1, 0]}


def may_contain(timeline: Timeline, old: SavedWords) -> bool:
    """Whether the log may hold the `old` model's events, half of which came by its `midpoint`.

    Counts alone cannot tell: a steady shop's next month has about those of the last.
    """
    if (midpoint := (old.scoring or {}).get("midpoint")) is None or not len(timeline.clock):
        return True
    as_early = timeline.events * (1 - float(timeline.ages(midpoint)))
    return as_early >= old.vocabulary().counts.sum() / 4


def fitted_weights(
    timeline: Timeline, old: SavedWords, train: Callable[[Log], Recommender] | None
) -> dict[str, Any]:
    """Returns the score's weights. A log far smaller than the `old` model's keeps the old ones."""
    if old.has_counts and timeline.events < old.vocabulary().counts.sum() / 2:
        return old.scoring or first_guess(timeline.usual_cut)
    for cut in dict.fromkeys([timeline.usual_cut, None]):  # The first with enough users to test.
        if train and (users := sum(1 for _ in timeline.tests(cut))) >= _FEWEST_USERS:
            break
    else:
        return first_guess(timeline.usual_cut)
    every = 1 + int(users * max(1 / _MOST_USERS, timeline.events / timeline.users / _MOST_EVENTS))
    try:
        trial = train(timeline.before(cut))
        pasts, orders = map(trial._catalogue.pasts, zip(*timeline.tests(cut, every), strict=True))
        needed = _CANDIDATE_BYTES * (_CANDIDATES * pasts.shape[0] + len(pasts.rows))
        check_memory("this process and that fit", memory_held() + needed, "raise --memory")
    except InputError as error:
        logger.warning("the items' score is not fitted, as the trial run has failed: %s", error)
        return first_guess(timeline.usual_cut)
    logger.info("fitting the items' score to the next orders of %s users", f"{pasts.shape[0]:,}")
    if cut is None:  # Then nothing is recent, and those weights stay 0.
        trial._scorer.popularities[:, -len(HALF_LIVES) :] = 0
    return _fit(trial._scorer, pasts, orders, first_guess(cut))


def _fit(scorer: Scorer, pasts: Pasts, orders: Pasts, guess: dict[str, Any]) -> dict[str, Any]:
    had, queries = np.array([pasts.owners, pasts.rows]), scorer.queries(pasts)
    best, _ = best_rows(queries, scorer.item_vectors, _CANDIDATES, had, pasts.shape[1])
    owners, rows = np.nonzero(best != NO_ROW)[0], best[best != NO_ROW]
    means = np.dstack([pasts.summed(pasts.shares(each)) @ scorer.words for each in RECENCIES])
    products = scorer.products([each[each != NO_ROW] for each in best], means)
    signals = np.column_stack([products, scorer.popularities[rows]])
    new = _best_weights(guess["new"], signals, owners, rows, orders)

    # The repeats then compete with those new items, whose scores may only be scaled.
    scorer.weigh(new)
    own_owners, own_rows, _, own_signals = scorer.repeats(pasts, scorer.queries(pasts))
    signals = linalg.block_diag((signals @ new)[:, np.newaxis], own_signals)
    owners, rows = np.append(owners, own_owners), np.append(rows, own_rows)
    both = _best_weights([1, *guess["repeat"]], signals, owners, rows, orders)
    return {"new": new.tolist(), "repeat": (both[1:] / max(both[0], 0.1)).round(3).tolist()}


def _best_weights(start: Any, signals: NDArray, owners: Any, rows: Any, orders: Pasts) -> NDArray:
    """Fits a softmax over each user's candidates, to raise the ordered ones' `chance ** _FOCUS`."""
    is_ordered = np.isin(owners << 32 | rows, orders.owners << 32 | orders.rows)
    hits = np.bincount(owners, is_ordered)[owners]
    signals, owners, is_ordered, hits = (x[hits > 0] for x in (signals, owners, is_ordered, hits))
    worth = hits[is_ordered] ** -0.5  # Or a few large orders would decide.

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        odds = np.exp((signals @ weights).clip(-300, 300))
        chances = odds / np.bincount(owners, odds)[owners]
        gains = np.zeros(len(chances))
        gains[is_ordered] = worth * chances[is_ordered] ** _FOCUS
        slopes = gains - chances * np.bincount(owners, gains)[owners]
        moved = weights - start
        return moved @ moved / 2 - gains.sum() / _FOCUS, moved - slopes @ signals

    return optimize.minimize(loss, start, jac=True, tol=0.1).x.round(3)


def with_scoring(
    saved: SavedWords, weights: dict[str, Any], timeline: Timeline, inputs: Inputs
) -> SavedWords:
    """Adds the weights, the log's columns, and the tallies: for each half-life, and of repeats."""
    catalogue, tallies = Catalogue(saved.words), np.zeros((len(HALF_LIVES) + 1, len(saved.words)))
    old, total = inputs.start.saved, saved.vocabulary().counts.sum()
    share = min(1, timeline.events / total)  # This log's, of all events.
    if old.has_counts:
        not_in_this_log = min(1, (1 - share) * total / old.vocabulary().counts.sum())
        fading = not_in_this_log * np.append(0.5 ** (share / HALF_LIVES), 1)[:, np.newaxis]
        tallies[:, catalogue.rows_of(old.words)] = fading * scoring_of(old)["tallies"]
    for pasts in map(catalogue.pasts, in_lists(timeline, 1024)):
        ages, had = share * timeline.ages(pasts.times), pasts.summed()
        for tally, half_life in zip(tallies, HALF_LIVES, strict=False):
            np.add.at(tally, pasts.rows, 0.5 ** (ages / half_life))
        np.add.at(tallies[-1], had.indices, had.data - 1)
    columns = {
        name: x for name in LOG_OPTIONS if (x := getattr(inputs.arguments, name)) is not None
    }
    scoring = {name: weights[name] for name in ("new", "repeat")}
    scoring |= {"tallies": tallies.round(3).tolist(), "columns": columns}
    if len(timeline.clock):
        earlier = (old.scoring or {}).get("midpoint", -np.inf)
        scoring["midpoint"] = float(max(np.median(timeline.clock), earlier))
    return saved._replace(scoring=scoring)
