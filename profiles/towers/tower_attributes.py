"""Recommends each user's last item with towers that know the items' attributes, also new items."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
from xopen import xopen

import w2v_input

from ..common.options import Seeds
from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..items.events import TOP, score

VECTOR_SIZE, WITHHELD_SHARE, GAIN, NEW_HIT_RATE = 100, 0.1, 0.08, 0.135
WORD2VEC, PLAIN, ATTRIBUTES = "`Word2Vec`", "towers", "towers with attributes"


def tower(lists: Sequence[list[int]]) -> keras.Model:
    """That of docs/towers.md. The attributes are numbers from 1."""
    features, ids = keras.utils.pad_sequences(lists), keras.Input((), dtype="int32")
    shares = np.float32((features > 0) / np.sqrt((features > 0).sum(1, keepdims=True).clip(1)))
    own = keras.layers.Embedding(len(features), VECTOR_SIZE)(ids)
    table = keras.layers.Embedding(int(features.max()) + 1, VECTOR_SIZE)
    each = table(keras.ops.take(features, ids, axis=0))
    summed = keras.ops.einsum("ia,iad->id", keras.ops.take(shares, ids, axis=0), each)
    return keras.Model(ids, own + summed)


def fitted(name: str, staged: str, catalogue: dict, seed: int) -> tuple[keras.Model, float]:
    keras.utils.set_random_seed(seed)
    known = w2v_input.read_vocabulary(staged).words
    new = sorted(set(catalogue) - set(known))
    lists = [catalogue[item] for item in known + new]
    if name == WORD2VEC:
        model = w2v_input.Word2Vec.for_shards(staged, VECTOR_SIZE, seed=seed)
    else:
        plain = name == PLAIN
        towers = (
            keras.layers.Embedding(len(lists), VECTOR_SIZE) if plain else tower(lists)
            for _ in range(2)
        )
        model = w2v_input.TwoTowers.for_shards(staged, *towers, new_words=new)
    model.compile()
    start = time.perf_counter()
    model.fit(w2v_input.from_shards(staged, rows_per_step=6, seed=seed), verbose=0)
    return model, time.perf_counter() - start


def hit_rate(model: keras.Model, histories: list[list[str]], among: set[str] | None) -> float:
    known = ([item for item in each[:-1] if item not in (among or ())] for each in histories)
    rankings = model.recommender.recommend(known, TOP, among=among)
    return score(histories, [[item for item, _ in best] for best in rankings])[0]


def run(
    log: Annotated[Path, "a user and then the items, oldest first, a line"],
    attributes: Annotated[Path, "JSON, from each item to a list of numbers from 1"],
    seeds: Seeds = (1, 2, 3),
) -> Report:
    with xopen(log) as lines, xopen(attributes) as file:
        histories, catalogue = [line.split()[1:] for line in lines], json.load(file)
    runs: dict[str, list] = {WORD2VEC: [], PLAIN: [], ATTRIBUTES: []}
    for seed in seeds:
        count, rng = round(WITHHELD_SHARE * len(catalogue)), np.random.default_rng(seed)
        withheld = set(rng.choice(sorted(catalogue), count, replace=False).tolist())
        ending_there = [each for each in histories if each[-1] in withheld]
        with scratch_folder() as folder:
            whole, without = (
                w2v_input.stage(
                    [[item for item in each[:-1] if item not in left_out] for each in histories],
                    folder / str(len(left_out)),
                    format="histories",
                    seed=seed,
                )
                for left_out in (set(), withheld)
            )
            for name, results in runs.items():
                model, seconds = fitted(name, whole, catalogue, seed)
                results.append([seconds, hit_rate(model, histories, None)])
            model, _ = fitted(ATTRIBUTES, without, catalogue, seed)
            runs[ATTRIBUTES][-1].append(hit_rate(model, ending_there, withheld))

    means = {name: np.mean(each, axis=0) for name, each in runs.items()}
    table = Table("Model", "Seconds in `fit`", "Hit rate", "Among withheld items")
    for name, (seconds, known, *new) in means.items():
        table.add(name, f"{seconds:.1f}", f"{known:.4f}", f"{new[0]:.3f}" if new else "")
    _, known, new = means[ATTRIBUTES]
    targets = {
        f"{GAIN:.0%} above `Word2Vec`": bool(known >= (1 + GAIN) * means[WORD2VEC][1]),
        f"{NEW_HIT_RATE} among withheld items": bool(new >= NEW_HIT_RATE),
    }
    return Report({"scores": table}, targets)
