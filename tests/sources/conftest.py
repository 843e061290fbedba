"""Each kind of source over samples 0 to N - 1, with a way to tell which a batch holds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from w2v_input import ChunkedFiles, SampledLookups, SequenceStore


class Kind(NamedTuple):
    open: Callable  # Takes the options that all sources share.
    numbers: Callable  # From a batch.
    grow: Callable  # Adds data.


def lookups(folder, count, **own):
    """Id 1000 + i has the vector [i, -i]. Example i has that id as its target."""
    rows = np.arange(max(count, 20))
    np.save(folder / "ids.npy", 1000 + rows[::-1])
    np.save(folder / "vectors.npy", np.c_[rows, -rows][::-1].astype("f4"))
    lists = [", ".join(map(str, range(1000, 1008 + i % 9))) for i in range(count)]
    path = folder / "candidates.txt"
    path.write_text("".join(f"{1000 + i} | {each}\n" for i, each in enumerate(lists)))
    return Kind(
        lambda **options: SampledLookups(path, folder, k=3, **own, **options),
        lambda batch: [int(number) for number in batch[1][:, 0]],
        lambda: path.write_text(path.read_text() + "1000 | 1001\n"),
    )


def uneven_parts(count):
    return np.split(np.arange(count), [count // 10, count // 2, count // 2 + 1])


def npy_files(folder, count):
    for index, part in enumerate(uneven_parts(count)):
        np.save(folder / f"{index}.npy", np.c_[part, -part].astype("f4"))
    return Kind(
        lambda **options: ChunkedFiles(folder, "npy", label=len, buffer_bytes=1600, **options),
        lambda batch: [int(number) for number in batch[0][:, 0]],
        lambda: np.save(folder / "more.npy", np.zeros((1, 2), "f4")),
    )


def text_files(folder, count):
    for index, part in enumerate(uneven_parts(count)):
        text = "".join(f"{i} é{'x' * (i % 7)}\n" for i in part)
        (folder / f"{index}.txt").write_text(text, "utf-8")
    return Kind(
        lambda **options: ChunkedFiles(folder, "text", buffer_bytes=3000, **options),
        lambda batch: [int(line.split()[0]) for line in batch],
        lambda: (folder / "more.txt").write_text("0\n"),
    )


def sequences(folder, count, layout, **own):
    store = SequenceStore(folder / "store.db")
    arrays = [np.c_[np.full(1 + i % 23, i), np.arange(1 + i % 23)] for i in range(count)]
    store.extend([array.astype("f4") for array in arrays], [{"number": i} for i in range(count)])
    return Kind(
        lambda **options: store.select(store.version).batches(
            layout=layout, fields=("values", "number"), **own, **options
        ),
        lambda batch: [int(number) for number in batch[1]],
        lambda: store.append([[0, 0]], number=0),
    )


KINDS = {
    "lookups": lookups,
    "lookups-mean": lambda *given: lookups(*given, mean=True),
    "files-npy": npy_files,
    "files-text": text_files,
    "store-padded": lambda *given: sequences(*given, "padded"),
    "store-ragged": lambda *given: sequences(*given, "ragged"),
    "store-windows": lambda *given: sequences(*given, "windows", window=5),
}


@pytest.fixture(params=KINDS)
def make(request, tmp_path):
    return lambda count: KINDS[request.param](tmp_path, count)


@pytest.fixture
def kind(make):
    return make(203)
