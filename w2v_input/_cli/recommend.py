"""The command that recommends items. It does not import TensorFlow."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from .._reading.documents import read_documents
from .._reading.events.log import open_log
from .._reading.options import ReadingOptions
from .._util.errors import InputError, check_choice
from .._util.options import flags
from .._util.printable import as_text_cell
from .._vectors.recommender import Recommender
from .._vectors.terms import close_spellings
from .output import tell

_USERS_AT_ONCE = 1 << 13
_OF_RANKING = {"topn", "include_seen", "recency"}


def run_recommend(
    path: str, items: Sequence[str] = (), log: Sequence[str] = (), among: str = "", **options: Any
) -> None:
    ranking = {name: options.pop(name) for name in _OF_RANKING & options.keys()}
    if log and items:
        raise InputError("give one user's items or --log, and not both")
    if options and not log:
        raise InputError(f"{flags(options)} cannot apply without --log")
    recommender = Recommender.load(path)
    if among:
        ranking["among"] = [
            each.strip() for each in read_documents([among], ReadingOptions(format="text"))
        ]
    if log:
        check_choice("format", options.setdefault("format", "events"), ("events", "histories"))
        _recommend_for_all(recommender, log, ReadingOptions(**options), ranking)
        return
    if unknown := [item for item in items if item not in recommender]:
        rest = "; these are the popular items" * (len(unknown) == len(items))
        hint = close_spellings(unknown[0], recommender.items)
        tell(f"skipped {unknown!r:.200}, which the model does not know{hint}{rest}")
    for item, score in recommender.recommend([items], **ranking)[0]:
        print(f"{as_text_cell(item)}\t{score:.3f}")


def _recommend_for_all(
    recommender: Recommender, log: Sequence[str], options: ReadingOptions, ranking: dict[str, Any]
) -> None:
    if recommender._is_ordered and not options.is_ordered and ranking.get("recency") != 0:
        raise InputError("this model weighs the latest items most, so give --time, or --recency 0")
    histories = iter(open_log(log, options).histories())
    while batch := list(islice(histories, _USERS_AT_ONCE)):
        rankings = recommender.recommend([each.items for each in batch], **ranking)
        for history, best in zip(batch, rankings, strict=True):
            for item, score in best:
                print(f"{as_text_cell(history.user)}\t{as_text_cell(item)}\t{score:.3f}")
