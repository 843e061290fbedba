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

TOP, LEAST_EVENTS, SECONDS_FOR_A_MILLION = 10, 3, 20


def write_log(histories: Sequence[Sequence[str]], path: Path) -> None:
    """Writes the rows in a random order, and with dates, which take longer to read than numbers."""
    rows = [(user, *x) for user, items in enumerate(histories) for x in enumerate(items)]
    frame = pd.DataFrame(rows, columns=["user", "time", "item"]).sample(frac=1, random_state=0)
    start = pd.Timestamp("2001-01-01") + pd.to_timedelta(frame.user.factorize()[0], "s")
    frame["time"] = start + pd.to_timedelta(frame.time, "h")
    frame.to_csv(path, index=False)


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
    log: Annotated[Path, "a user and then the items, oldest first, a line"],
    goal: Annotated[float, "the hit rate to reach"] = 0.0,
    seeds: Seeds = (1, 2, 3),
) -> Report:
    with xopen(log) as lines:
        histories = [items for _, *items in map(str.split, lines) if len(items) >= LEAST_EVENTS]
    ids, items = pd.factorize(pd.Series([item for each in histories for item in each]))
    whole = np.split(ids, np.cumsum([*map(len, histories)])[:-1])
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
        flags = [each for role in roles for each in (f"--{role}", role)]
        flags += "--format", "events", "--seed", str(seed), "--overwrite"
        seconds = run_cli("train", folder / "log.csv", "-o", folder / "out", *flags).seconds
        rankings = Recommender.load(folder / "out").recommend(items[each] for each in known)
        return seconds, *score(whole, [[id_of[item] for item, _ in best] for best in rankings])

    with scratch_folder() as folder:
        write_log([each[:-1] for each in histories], folder / "log.csv")
        add("w2v_input, no times", [ours(folder, seeds[0], ["user", "item"])])
        runs = [ours(folder, seed, ["user", "item", "time"]) for seed in seeds]
    seconds, hit_rate = add("w2v_input", runs)
    allowed = SECONDS_FOR_A_MILLION * max(1, len(ids) / 1e6)
    targets = {f"a hit rate of {goal}": hit_rate >= goal, f"in {allowed:.0f} s": seconds <= allowed}
    return Report({"scores": table}, targets)
