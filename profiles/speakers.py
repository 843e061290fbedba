"""Tells speakers apart from a `SequenceStore`, with the two models of docs/sequence-store.md.

The data is JSON Lines, with `values`, a `label` from 1 to 9 and a `split`. Prints Markdown.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import keras
import torch
from tables import print_header, print_row

import w2v_input

EPOCHS, BATCH, UNITS, SPEAKERS = 40, 16, 64, 9


def keras_accuracy(store: w2v_input.SequenceStore, seed: int) -> float:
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
    model.fit(train, epochs=EPOCHS, shuffle=False, verbose=0)
    return model.evaluate(test, verbose=0)[1]


def torch_accuracy(store: w2v_input.SequenceStore, seed: int) -> float:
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

    for _ in range(EPOCHS):
        for values, length, speaker in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores(values, length), speaker).backward()
            optimizer.step()
    is_right = [scores(values, length).argmax(1) == speaker for values, length, speaker in test]
    return torch.cat(is_right).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="japanese_vowels.jsonl.gz")
    with (
        gzip.open(parser.parse_args().data) as lines,
        tempfile.TemporaryDirectory() as folder,
        w2v_input.SequenceStore(Path(folder, "vowels.db"), dtype="float32") as store,
    ):
        for record in map(json.loads, lines):
            store.append(record["values"], speaker=int(record["label"]) - 1, split=record["split"])
        print_header("Test accuracy", "Seed 1", "Seed 2", "Seed 3")
        for name, accuracy in {"Keras": keras_accuracy, "PyTorch": torch_accuracy}.items():
            print_row(name, *(f"{accuracy(store, seed):.3f}" for seed in (1, 2, 3)))


if __name__ == "__main__":
    main()
