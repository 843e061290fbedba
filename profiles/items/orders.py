"""Recommends each returning user's next order after a date, beside simple counts and ALS."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd

from w2v_input import train

from ..common.options import Seeds
from ..common.report import Report, Table
from . import recommenders
from .events import TOP

RECENT = pd.Timedelta(days=30)


def read_log(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    raw = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, dtype=str)
    user, item, time, *weight = (raw[name] for name in columns)
    log = pd.DataFrame({"user": user, "item": item.astype(str), "time": pd.to_datetime(time)})
    kept = log[weight[0].astype(float) > 0] if weight else log
    return kept.dropna().drop_duplicates().sample(frac=1, random_state=0)


def precisions(known: pd.DataFrame, later: pd.DataFrame, seeds: Seeds) -> dict[str, list[float]]:
    """Returns each method's precision among new items, and among all."""
    later = later[later.user.isin(known.user)]
    first = later[later.time == later.groupby("user").time.transform("min")]
    orders, had = (each.groupby("user").item.agg(set) for each in (first, known))
    wanted = {False: {user: orders[user] - had[user] for user in orders.index}, True: orders}

    def precision(top: dict, with_seen: bool) -> float:
        hits = [len(items & {*top[user]}) for user, items in wanted[with_seen].items() if items]
        return float(np.mean(hits)) / TOP

    ids, items = known.item.factorize()
    histories = [each.to_numpy() for _, each in pd.Series(ids, known.user).groupby("user")]
    counts = recommenders.by_age(histories, len(items))
    recent = np.bincount(ids[known.time > known.time.max() - RECENT], minlength=len(items))
    unit = counts.sign().multiply(1 / np.sqrt(counts.sign().sum(axis=0))).tocsr()
    peers = {
        "Popular": lambda user: recent,
        "Own most bought": lambda user: counts[user].toarray() + recent / (recent.max() + 1),
        "Item to item": lambda user: unit.T @ (unit @ counts[user].toarray().ravel()),
    }
    if find_spec("implicit"):
        peers["ALS"] = recommenders.als(histories, len(items))

    results = {}
    for name, scorer in peers.items():
        tops: dict[bool, dict] = {False: {}, True: {}}
        for user, row in zip(orders.index, had.index.get_indexer(orders.index), strict=True):
            scores = np.array(scorer(row), float).ravel()
            tops[True][user] = items[np.argpartition(-scores, TOP)[:TOP]]
            scores[histories[row]] = -np.inf
            tops[False][user] = items[np.argpartition(-scores, TOP)[:TOP]]
        results[name] = [precision(top, with_seen) for with_seen, top in tops.items()]

    runs = []
    for seed in seeds:
        model = train(known, format="events", user="user", item="item", time="time", seed=seed)
        tables = (model.recommend(known, TOP, include_seen=each) for each in (False, True))
        lists = (table.groupby("user").item.agg(list) for table in tables)
        runs.append(list(map(precision, lists, (False, True))))
    return results | {"w2v_input": np.mean(runs, axis=0).tolist()}


def run(
    log: Annotated[Path, "a CSV or Parquet file"],
    columns: Annotated[Sequence[str], "its user, item, ISO time and any weight"] = (
        "user",
        "item",
        "time",
    ),
    cuts: Annotated[Sequence[str], "the dates at which to cut it"] = ("2011-10-01",),
    seeds: Seeds = (1, 2, 3),
) -> Report:
    events, rows, targets = read_log(log, columns), [], {}
    for cut in cuts:
        results = precisions(events[events.time < cut], events[events.time >= cut], seeds)
        for items, *figures in zip(("new", "all"), *results.values(), strict=True):
            rows.append([cut, items, *(f"{each:.3f}" for each in figures)])
        is_best = results["w2v_input"] == np.max([*results.values()], axis=0).tolist()
        targets[f"the highest precision from {cut}"] = is_best
    table = Table("Cut", "Items", *results)
    for row in rows:
        table.add(*row)
    return Report({"scores": table}, targets)
