"""`Recommender`: ranks items for users' histories, without TensorFlow."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus.events import History
from .._corpus.files import is_file_name
from .._corpus.frames import as_list, has_any, is_frame, open_frame, read_frame
from .._corpus.objects import is_list, is_matrix, is_mostly_zeros, matrix_rows, values_of
from .._corpus.options import ReadingOptions
from .._corpus.tables import Table, are_numbered, as_cell, as_ids, is_missing
from .._io.defaults import RECIPES
from .._io.errors import (
    InputError,
    check_bool,
    check_choice,
    check_integer,
    check_number,
    importing_extra,
    warn,
)
from .._io.files import PathLike
from .._io.paths import local_path
from .._io.process import in_lists
from .contents import rows_of_words
from .item_scores import Pasts, Scorer
from .model_file import SavedWords, read_model
from .queries import NO_ROW, Ranking, as_rankings, best_rows

_MAX_RECENCY = 10
_ITEMS_TO_JUDGE = 20
_FEW_KNOWN = 0.1  # A share of some ids. Those of another kind may match that often by chance.
_LOG_WIDTHS = range(2, 11)  # A longer history may well begin with items that are no longer sold.
_HISTORIES_AT_ONCE = 1024
_AS_HISTORIES = ReadingOptions(format="histories")
_ORDER_TYPES = {list, set, frozenset, np.ndarray}  # A tuple is more likely an item and its rating.


class Catalogue:
    """Finds a model's items in what users give."""

    def __init__(self, items: list[str]) -> None:
        self.rows = rows_of_words(items)

    @cached_property
    def _by_number(self) -> dict[str, str]:
        """The items that are numbers, by their digits without leading zeros."""
        return {item.lstrip("0"): item for item in self.rows if re.fullmatch("0*[1-9][0-9]*", item)}

    def rows_of(self, items: Sequence[Any]) -> NDArray[np.intp]:
        """Returns each item's row, or `NO_ROW`. An id may be spelled as in the log: 17850.0."""
        try:
            rows = {item: self.rows.get(item, NO_ROW) for item in {*items}}
        except TypeError as error:
            raise InputError(f"an item must be a string or a number: {error}") from error
        for item in [item for item, row in rows.items() if row == NO_ROW]:
            if isinstance(item, tuple | frozenset):
                raise InputError(f"an item must be a string or a number, got {item!r:.60}")
            rows[item] = self.rows.get(_as_id(item), NO_ROW)
        return np.fromiter(map(rows.__getitem__, items), np.intp, len(items))

    def checked_rows_of(self, items: Sequence[Any]) -> NDArray[np.intp]:
        """Like `rows_of`, but reports ids that have lost their zeros, or are mostly unknown."""
        rows = self.rows_of(items)
        unknown = [items[i] for i in np.flatnonzero(rows == NO_ROW).tolist()]
        for item in dict.fromkeys(unknown):
            if meant := self._by_number.get(_as_id(item).lstrip("0")):
                message = f"the model has no item {item!r}, but {meant!r}; keep such ids as text"
                if not isinstance(item, str):
                    raise InputError(message)
                warn(message)  # As text, it may well be another item.
                break
        if len(items) >= _ITEMS_TO_JUDGE and len(unknown) > (1 - _FEW_KNOWN) * len(items):
            warn("nearly all of these items are unknown; are they the model's ids?")
        return rows

    def pasts(self, histories: Sequence[History], check_spelling: bool = False) -> Pasts:
        """Returns the events of known items. A user's events of one time are one order."""
        rows_of = self.checked_rows_of if check_spelling else self.rows_of
        rows = rows_of([*chain.from_iterable(each.items for each in histories)])
        owners = np.repeat(np.arange(len(histories)), [len(each.items) for each in histories])
        all_times = chain.from_iterable(each.times or [0] * len(each.items) for each in histories)
        owners, rows, times = (x[rows != NO_ROW] for x in (owners, rows, np.array([*all_times])))
        begins_order = (np.diff(times, prepend=np.nan) != 0) | (np.diff(owners, prepend=-1) != 0)
        orders = np.cumsum(begins_order)
        nth_latest = 1 + orders[owners.searchsorted(owners, "right") - 1] - orders
        return Pasts((len(histories), len(self.rows)), owners, rows, times, nth_latest)


class Recommender:
    """Recommends items for histories, from a trained model's two tables.

    Get one from `model.recommender`, or without TensorFlow from `Recommender.load`:

        Recommender.load("out").recommend([["tea", "milk"]], topn=3)

    The score of an item that is new to a user is its row of `item_vectors` times the history's row
    of `query_vectors`. Only its rank has meaning.

    Attributes:
        items: The items' names.
        item_vectors: A float32 row for each item: its context vector, and then its popularity.
    """

    def __init__(self, saved: SavedWords, words: NDArray, contexts: NDArray) -> None:
        self._catalogue, self._scorer = Catalogue(saved.words), Scorer(saved, words, contexts)
        self.items, self.item_vectors = saved.words, self._scorer.item_vectors
        self._is_ordered = RECIPES[saved.kind].is_ordered
        self._columns = saved.scoring["columns"] if saved.scoring else {}

    @classmethod
    def load(cls, path: PathLike) -> "Recommender":
        """Opens the folder that `train` wrote, or a `.keras` file."""
        saved = read_model(local_path(path, "loading a Recommender"))
        check_recommends(saved.config["context_size"])
        with saved.weights() as (words, contexts, *_):
            return cls(saved.words, words[:], contexts[:])

    def __contains__(self, item: str | int) -> bool:
        return self._catalogue.rows_of([item])[0] != NO_ROW

    def recommend(
        self,
        histories: Any,
        topn: int = 10,
        *,
        include_seen: bool = False,
        among: Iterable[str | int] | None = None,
        recency: float | None = None,
        **reading: Any,
    ) -> Any:
        """Returns each user's best items, best first.

        For a log that is a pandas DataFrame with the columns user, rank, item and score. For other
        histories it is a list of `(item, score)` for each.

        Args:
            histories: A log, as a frame or as files. Or a list of items for each user, oldest
                first, in which an inner list or set is one order. Or a column of such lists, or a
                matrix of users x items: sparse, or dense with 0 and 1 alone. Unknown items are
                skipped, and an empty history gets what is selling now.
            topn: How many items each gets, if there are that many.
            include_seen: Also recommend items that are in the history.
            among: Recommend only these items, such as those in stock.
            recency: Let the n-th latest order weigh `n ** -recency`, in place of the fitted mix.
                With 0, all count alike.
            reading: The options by which `train` reads a log. By default they are those that
                the model was trained with, unless `user` or `item` names another column. Even then
                its `weight` stays, unless you give "".
        """
        ranking = topn, include_seen, among, recency
        if not (reading or self._is_log(histories)):
            return [best for _, best in self._rank(self._histories(histories), *ranking)]
        with importing_extra("events", "a table of recommendations"):
            import pandas as pd

        options, log = self._open_log(histories, reading, recency)
        rankings = self._rank(log, *ranking)
        rows = [(user, n, *each) for user, best in rankings for n, each in enumerate(best, 1)]
        table = pd.DataFrame(rows, columns=["user", "rank", "item", "score"])
        if has_any(histories, "iloc", "to_series") and options.format == "events":  # Or of Polars.
            places = Table("", [*map(str, histories.columns)], [], options.wanted, "").columns
            cells = getattr(histories, "iloc", histories)
            for role, place in zip(("user", "item"), places, strict=False):
                table[role] = _as_in_column(cells[:, place].unique(), table[role])
        return table

    def query_vectors(self, histories: Any, *, recency: float | None = None) -> NDArray[np.float32]:
        """Returns a row for each list of items, for an index of `item_vectors` by inner product."""
        batches = self._batches(self._histories(histories), recency)
        return np.concatenate([self.item_vectors[:0], *(queries for *_, queries in batches)])

    def _rank(
        self,
        histories: Iterable[History],
        topn: int = 10,
        include_seen: bool = False,
        among: Iterable[str | int] | None = None,
        recency: float | None = None,
    ) -> Iterator[tuple[str, Ranking]]:
        check_bool("include_seen", include_seen)
        topn = check_integer("topn", topn)
        allowed, table = np.arange(len(self.items)), self.item_vectors
        if among is not None:
            among = _as_items("among", among)
            allowed = np.setdiff1d(self._catalogue.checked_rows_of(among), [NO_ROW])
            if among and not len(allowed):
                raise InputError(f"the model knows no item of among, such as {among[0]!r:.60}")
            table = table[allowed]
        place = np.full(len(self.items), NO_ROW)  # An item's row in `table`.
        place[allowed] = np.arange(len(allowed))

        for batch, pasts, queries in self._batches(histories, recency):
            seen = np.array([pasts.owners, place[pasts.rows]])
            best, scores = best_rows(queries, table, topn, seen, len(table))
            rankings = as_rankings(self.items, allowed[best], scores)
            if include_seen:
                for owner, row, score, _ in zip(*self._scorer.repeats(pasts, queries), strict=True):
                    if place[row] != NO_ROW:
                        rankings[owner].append((self.items[row], float(score)))
                rankings = [sorted(each, key=lambda pair: -pair[1])[:topn] for each in rankings]
            yield from zip((each.user for each in batch), rankings, strict=True)

    def _batches(
        self, histories: Iterable[History], recency: float | None
    ) -> Iterator[tuple[list[History], Pasts, NDArray]]:
        """Yields some histories, with their known events and their query vectors."""
        if recency is not None:
            recency = check_number("recency", recency, 0, _MAX_RECENCY)
        for batch in in_lists(histories, _HISTORIES_AT_ONCE):
            if not self._is_ordered and recency is None:  # Then a history is one order.
                batch = [History(each.user, each.items) for each in batch]
            pasts = self._catalogue.pasts(batch, check_spelling=True)
            yield batch, pasts, self._scorer.queries(pasts, recency)

    def _is_log(self, given: Any) -> bool:
        """Tells files or a frame of events from a list or a frame of histories."""
        if is_frame(given):  # Numbered columns hold items, unless the model's own log had such.
            names, user = [*map(str, open_frame(given)[0])], str(self._columns.get("user"))
            is_wide = len(names) > 1 and "user" in self._columns
            return is_wide and (user.isdecimal() or not are_numbered(names))
        is_many = isinstance(given, list | tuple) and len(given) and is_file_name(given[0])
        return bool(is_many) or isinstance(given, str | os.PathLike)

    def _open_log(
        self, log: Any, reading: dict[str, Any], recency: float | None
    ) -> tuple[ReadingOptions, Iterable[History]]:
        from .._corpus.corpus import open_log  # Only now, since lists need no Numba.

        own = self._columns if is_frame(log) or self._is_log(log) else {}  # Lists have no columns.
        named = reading.keys() & {"format", "user", "item"}
        is_same_layout = all(str(reading[name]) == str(own.get(name)) for name in named)
        given: Any = {"format": "events"} | (own if is_same_layout else {}) | reading
        if given["format"] == "events":  # Without its weight, returns would count as purchases.
            weight = given.get("weight", own.get("weight"))
            given["weight"] = None if weight == "" else weight
        options = ReadingOptions(**given)
        check_choice("format", options.format, ("events", "histories"))
        histories = open_log(log, options).histories()
        if self._is_ordered and not options.is_ordered and recency != 0:
            raise InputError(
                "this model weighs the latest orders most, so give --time (time), or --recency 0"
            )
        return options, histories

    def _histories(self, histories: Any) -> Iterator[History]:
        """Reads lists of items. The place of an item, or of its inner list, is its time."""
        lists = self._as_lists(histories)
        self._check_not_events(sample := [*islice(lists, _HISTORIES_AT_ONCE)])
        for given in chain(sample, lists):
            if _ORDER_TYPES.isdisjoint(map(type, given)):
                yield History("", given, range(len(given)))
                continue
            orders = [[*each] if type(each) in _ORDER_TYPES else [each] for each in given]
            yield History("", [*chain(*orders)], [n for n, each in enumerate(orders) for _ in each])

    def _check_not_events(self, lists: list[list[Any]]) -> None:
        """Reports rows such as (user, item, time), in which some place hardly holds an item."""
        widths = {*map(len, lists)}
        is_table = len(lists) >= _ITEMS_TO_JUDGE and len(widths) == 1 and max(widths) in _LOG_WIDTHS
        if not (is_table and _ORDER_TYPES.isdisjoint(map(type, chain(*lists)))):
            return
        cells = np.array([[*map(str, each)] for each in lists], object)
        is_known = self._catalogue.rows_of([*cells.flat]).reshape(cells.shape) != NO_ROW
        shares = is_known.mean(axis=0)
        unknown = {*cells[~is_known & (shares < _FEW_KNOWN)]}
        if shares.max() > 0.5 and len(unknown) > 1:  # A single one is padding.
            message = (
                f"these histories seem to be a log's rows, as in {lists[0]!r:.60}; give the log as "
                "a data frame, or a list of items for each user"
            )
            if any(isinstance(cell, date | np.datetime64) for cell in lists[0]):
                raise InputError(message)
            warn(message)  # They may as well be items that the model has not seen.

    def _as_lists(self, histories: Any) -> Iterator[list[Any]]:
        if is_frame(histories):
            labels, batches = open_frame(histories)
            if len(labels) == 1:  # A table's cells would lose their inner lists.
                cells = (x for batch in batches([*labels]) for x in as_list(batch[labels[0]]))
                return (self._checked_history(x if is_list(x) else [x]) for x in cells)
            table = read_frame("histories", histories, _AS_HISTORIES)
            if not are_numbered(table.header):
                raise InputError(
                    f"histories has the columns {table.header!r:.120}, which may not all be items; "
                    "for a log name its user and item, or else give a column of lists of items"
                )
            return (self._checked_history(cells) for _, cells in table.rows)
        # A dense one that is narrower than the catalogue holds the ids 0 and 1.
        if is_matrix(histories) and (
            has_any(histories, "tocsr") or len(histories[0]) >= len(self.items)
        ):
            if not any(str(n) in self._catalogue.rows for n in range(np.shape(histories)[-1])):
                raise InputError(
                    "a matrix's items are its columns' numbers, and this model's are names such as "
                    f"{self.items[0]!r:.60}; give a list of those for each user"
                )
            return (items[weights > 0].tolist() for items, weights in matrix_rows(histories))
        if is_mostly_zeros(histories) and histories.shape[1] >= len(self.items):
            raise InputError("for a matrix of users x items, give scipy.sparse.csr_array of it")
        return map(self._checked_history, _as_items("histories", histories))

    def _checked_history(self, history: Any) -> list[Any]:
        items = [] if is_missing(history) else _as_items("a history", history)
        if len(items) == 1 and isinstance(items[0], str) and items[0] not in self:
            parts = re.findall(r"[^,;|\[\]'\"]+" if "," in items[0] else r"\d+|\D\S+", items[0])
            if len(parts) > 1 and all(map(self.__contains__, parts)):
                raise InputError(f"the history {items!r:.60} has its items in one string; split it")
        return [items] if isinstance(history, set | frozenset) else items  # A set is one order.


def _as_id(item: Any) -> str:
    return "".join(as_ids([as_cell(item)]))


def _as_in_column(given: Any, ids: Any) -> list[Any]:
    """Spells ids as in the user's own column, so that the two join."""
    own = {_as_id(each): each for each in given if not is_missing(each)}
    if not any(isinstance(each, str) for each in own.values()):
        own = {x: int(x) for x in {*ids} if re.fullmatch("0|-?[1-9][0-9]*", x)} | own
    return [own.get(each, each) for each in ids]


def check_recommends(context_size: int | None) -> None:
    if context_size is not None:
        raise InputError("a model with a context_size cannot recommend; rank by its predict")


def _as_items(name: str, given: Any) -> list[Any]:
    if type(given) is list:
        return given
    advice = ' (for one user, give [["tea", "milk"]])' * (name != "among")
    values = values_of(given, f"{name} must be a list{advice}", _AS_HISTORIES)
    return values.tolist() if isinstance(values, np.ndarray) else list(values)
