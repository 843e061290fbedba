"""Tells speakers apart from a `SequenceStore`, with the two models of docs/sequence-store.md."""

import gzip
import json
from pathlib import Path
from typing import Annotated

import keras
import torch

import w2v_input

from ..common.options import Seeds
from ..common.processes import scratch_folder
from ..common.report import Report, Table

BATCH, UNITS, SPEAKERS = 16, 64, 9


def keras_accuracy(store: w2v_input.SequenceStore, seed: int, epochs: int) -> float:
    keras.utils.set_random_seed(seed)
    train, test = (
        store.select(split=split).batches(BATCH, fields=("values", "speaker"), seed=seed).dataset()
        for split in ("train", "test")
    )
    layers = keras.layers
    model = keras.Sequential(
        [layers.Masking(), layers.GRU(UNITS), layers.Dense(SPEAKERS, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train, epochs=epochs, shuffle=False, verbose=0)
    return model.evaluate(test, verbose=0)[1]


def torch_accuracy(store: w2v_input.SequenceStore, seed: int, epochs: int) -> float:
    torch.manual_seed(seed)
    fields = ("values", "length", "speaker")
    train, test = (
        store.select(split=split).batches(BATCH, fields=fields, seed=seed).loader()
        for split in ("train", "test")
    )
    gru = torch.nn.GRU(store[0].shape[1], UNITS, batch_first=True)
    head = torch.nn.Linear(UNITS, SPEAKERS)
    optimizer = torch.optim.Adam([*gru.parameters(), *head.parameters()])

    def scores(values: torch.Tensor, length: torch.Tensor) -> torch.Tensor:
        return head(gru(values)[0][torch.arange(len(length)), length - 1])

    for _ in range(epochs):
        for values, length, speaker in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores(values, length), speaker).backward()
            optimizer.step()
    is_right = [scores(values, length).argmax(1) == speaker for values, length, speaker in test]
    return torch.cat(is_right).float().mean().item()


def run(
    data: Annotated[Path, "gzipped JSON Lines, with `values`, a `label` from 1 to 9 and a `split`"],
    seeds: Seeds = (1, 2, 3),
    epochs: Annotated[int, "of training"] = 40,
) -> Report:
    table = Table("Test accuracy", *(f"Seed {seed}" for seed in seeds))
    with (
        gzip.open(data) as lines,
        scratch_folder() as folder,
        w2v_input.SequenceStore(folder / "vowels.db", dtype="float32") as store,
    ):
        for record in map(json.loads, lines):
            store.append(record["values"], speaker=int(record["label"]) - 1, split=record["split"])
        for name, accuracy in {"Keras": keras_accuracy, "PyTorch": torch_accuracy}.items():
            table.add(name, *(f"{accuracy(store, seed, epochs):.3f}" for seed in seeds))
    return Report({"accuracy": table})
