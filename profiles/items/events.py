"""Recommends each user's last item from the earlier ones, beside counting, ALS and gensim."""

import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from xopen import xopen

from w2v_input import Recommender

from ..common.options import Seeds
from ..common.processes import run_cli, scratch_folder
from ..common.report import Report, Table
from . import recommenders

TOP, LEAST_EVENTS, SECONDS_FOR_A_MILLION = 10, 3, 15
ROLES = "user", "item", "time", "weight"


def read_log(path: Path, columns: Sequence[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Returns the rows as text, and the name of each role's column."""
    if columns:
        return pd.read_csv(path, dtype=str), dict(zip(ROLES, columns, strict=False))
    with xopen(path) as lines:
        rows = [(user, *x) for user, *items in map(str.split, lines) for x in enumerate(items)]
    frame = pd.DataFrame(rows, columns=["user", "time", "item"]).sample(frac=1, random_state=0)
    start = pd.Timestamp("2001-01-01") + pd.to_timedelta(frame.user.factorize()[0], "s")
    frame["time"] = start + pd.to_timedelta(frame.time, "h")  # Dates, as a real log has.
    return frame.astype(str), {role: role for role in ROLES[:3]}


def rows_of_users(frame: pd.DataFrame, names: dict[str, str]) -> list[pd.Index]:
    """Returns the rows of each user who has enough, oldest first."""
    if "weight" in names:
        frame = frame[frame[names["weight"]].astype(float) > 0]
    users = frame.sort_values(names["time"], kind="stable").groupby(names["user"])
    return [rows.index for _, rows in users if len(rows) >= LEAST_EVENTS]


def score(whole: Sequence[Sequence], rankings: Sequence[Sequence]) -> tuple[float, float]:
    """Returns the hit rate and NDCG, over the users whose last item is new to them."""
    ranks = np.array(
        [
            [*best, items[-1]].index(items[-1]) if items[-1] in best else np.inf
            for items, best in zip(whole, rankings, strict=True)
            if items[-1] not in items[:-1]
        ]
    )
    return float(np.mean(ranks < TOP)), float(np.mean(1 / np.log2(ranks + 2)))


def ranked(scorer: recommenders.Scorer, known: recommenders.Histories) -> list[list[int]]:
    rankings = []
    for start in range(0, len(known), 1000):
        users = slice(start, start + 1000)
        for scores, seen in zip(scorer(users), known[users], strict=True):
            scores[seen] = -np.inf
            best = np.argpartition(-scores, TOP)[:TOP]
            rankings.append(best[np.argsort(-scores[best])].tolist())
    return rankings


def run(
    log: Annotated[Path, "a user and then the items, oldest first, a line; or a CSV file"],
    columns: Annotated[Sequence[str], "a CSV file's user, item, ISO time and any weight"] = (),
    goal: Annotated[float, "the hit rate to reach"] = 0.0,
    seeds: Seeds = (1, 2, 3),
) -> Report:
    frame, names = read_log(log, columns)
    users = rows_of_users(frame, names)
    ids, items = frame[names["item"]].factorize()
    whole = [ids[frame.index.get_indexer(rows)] for rows in users]
    known, id_of = [each[:-1] for each in whole], dict(map(reversed, enumerate(items)))
    table = Table("Method", "Seconds", "Hit rate", "NDCG")

    def add(method: str, runs: list[tuple[float, float, float]]) -> tuple[float, float]:
        seconds, (hit_rate, ndcg) = np.median(runs, axis=0)[0], np.mean(runs, axis=0)[1:]
        table.add(method, f"{seconds:.1f}", f"{hit_rate:.3f}", f"{ndcg:.3f}")
        return seconds, hit_rate

    peers = {"popularity": recommenders.popularity, "counting": recommenders.counting}
    peers |= {"ALS": recommenders.als} if find_spec("implicit") else {}
    for name, fit in (peers | {"gensim": recommenders.gensim}).items():
        start, scorer = time.perf_counter(), fit(known, len(items))
        add(name, [(time.perf_counter() - start, *score(whole, ranked(scorer, known)))])

    def ours(folder: Path, seed: int, roles: Sequence[str]) -> tuple[float, float, float]:
        flags = [each for role in roles for each in (f"--{role}", names[role])]
        flags += "--format", "events", "--seed", str(seed), "--overwrite"
        seconds = run_cli("train", folder / "log.csv", "-o", folder / "out", *flags).seconds
        rankings = Recommender.load(folder / "out").recommend(items[each] for each in known)
        return seconds, *score(whole, [[id_of[item] for item, _ in best] for best in rankings])

    with scratch_folder() as folder:
        frame.drop([rows[-1] for rows in users]).to_csv(folder / "log.csv", index=False)
        add("w2v_input, no times", [ours(folder, seeds[0], [x for x in names if x != "time"])])
        seconds, hit_rate = add("w2v_input", [ours(folder, seed, [*names]) for seed in seeds])
    allowed = SECONDS_FOR_A_MILLION * max(1, len(frame) / 1e6)
    targets = {f"a hit rate of {goal}": hit_rate >= goal, f"in {allowed:.0f} s": seconds <= allowed}
    return Report({"scores": table}, targets)
