"""`SampledLookups`: the source for examples whose vectors are looked up by id.

The candidate lists are parsed once into an *index* of two cached arrays, with rows of the table in
place of ids. Example i is `rows[starts[i] : starts[i + 1]]`: its target, then its candidates.
"""

import hashlib
import mmap
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus.fields import read_id_lines
from .._corpus.files import NpyWriter, check_encoding, map_npy
from .._io.compiling import (
    ROWS_AHEAD,
    address_of,
    compiled,
    madvise,
    permuted,
    prefetch_row,
    shuffle,
    stream,
    uniform,
)
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, check_integer
from .._io.files import PathLike, replacing
from .._io.limits import memory_size
from .._io.paths import local_path
from .batches import Batches, ReadAll, Record, Serving, Source
from .cache import FileInfo, digest, entry_folder, open_notes
from .columns import Batch, Spec, empty_column, rows_at
from .lookup_table import LookupTable

_Index = tuple[list[FileInfo], Record]  # The files of `starts` and `rows`, and the cache's notes.

_MEMORY_SHARE = 0.8  # Files larger than this share of memory will not stay in the page cache.
_PAGE = mmap.PAGESIZE
_WILL_NEED = getattr(mmap, "MADV_WILLNEED", None)


class SampledLookups(Batches):
    """Serves `(inputs, target)` vectors from a look-up table on disk, resampled each epoch.

        lookups = SampledLookups("candidates.txt", "vectors.npy", "ids.npy", k=5, batch_size=256)
        model.fit(lookups.dataset(), epochs=10)

    An id that is listed twice is two candidates. A table in Fortran order works, but slowly.

    Args:
        candidates: A file of lines like `7 | 12, 905, 33`: a target and its candidates.
        table: The look-up table: a `.npy` file with one vector per row, or a `write_table` folder.
        ids: A `.npy` file with each row's id. Without one, the ids are the row numbers.
        k: How many candidates to draw for an example. They repeat only if it has fewer.
        batch_size: The number of examples in one rank's batch.
        mean: Average the k inputs, which gives the shape (batch, D) instead of (batch, k, D).
        shuffle: If false, examples come in the file's order. Their draws are still fresh.
        seed: The random seed. With the data, the epoch and the step, it determines a batch.
        rank: Which of the `world_size` shares to serve. Both default to those of
            `torch.distributed`, if that is set up.
        world_size: The number of processes that train together.
        encoding: The encoding of `candidates`, if it has no byte-order mark.
        cache_dir: Where to keep the lists' index. By default `~/.cache/w2v_input`.
        threads: Reading threads, by default one per core. They do not change the batches.
    """

    def __init__(
        self,
        candidates: PathLike,
        table: PathLike,
        ids: PathLike | None = None,
        *,
        k: int,
        batch_size: int,
        mean: bool = False,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        encoding: str = "utf-8",
        cache_dir: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        serving = Serving(batch_size, shuffle, seed, rank, world_size)
        k = check_integer("k", k)
        check_encoding("encoding", encoding)
        candidates = local_path(candidates, "candidates")
        vectors = LookupTable(table, ids)
        index = _cached_index(FileInfo.at(candidates), vectors, encoding, cache_dir)
        super().__init__(_LookupSource(index, vectors, k, bool(mean), serving), threads)


def _cached_index(
    candidates: FileInfo, table: LookupTable, encoding: str, cache_dir: PathLike | None
) -> _Index:
    """Returns the lists' index, which is rebuilt if any file has changed."""
    sources = [file.path for file in (candidates, table.vectors_file, table.ids_file) if file]
    folder = entry_folder(cache_dir, "lists", sources, encoding)
    # New lists get new names, since an older source may still map the old index.
    inputs = digest([candidates, table.ids_file, table.rows])
    paths = folder / f"{inputs}-starts.npy", folder / f"{inputs}-rows.npy"

    def files() -> list[FileInfo]:
        return [FileInfo.at(path) for path in paths if path.exists()]

    with open_notes(folder) as notes:
        if notes.get("stamp") != digest([inputs, files()]):
            with replacing(paths[0]) as starts, replacing(paths[1]) as rows:
                count, sha256 = _write_index(candidates, table, encoding, starts, rows)
            notes.update(stamp=digest([inputs, files()]), count=count, sha256=sha256)
            for outdated in {*folder.glob("*.npy")} - {*paths}:
                with suppress(PermissionError):  # Windows keeps it while it is mapped.
                    outdated.unlink()
        return files(), notes


def _write_index(
    candidates: FileInfo, table: LookupTable, encoding: str, starts_path: Path, rows_path: Path
) -> tuple[int, str]:
    """Writes the index. Returns the number of lists, and a checksum of their rows."""
    dtype = np.uint32 if table.rows <= 1 << 32 else np.int64
    checksum = hashlib.sha256()
    id_index = table.index_ids(rows_path.parent)
    by_row = f"the table, whose ids are its rows, 0 to {table.rows - 1}, unless you give ids="

    with starts_path.open("wb") as starts_file, rows_path.open("wb") as rows_file:
        starts = NpyWriter(starts_file)
        rows = NpyWriter(rows_file)
        starts.write(np.zeros(1, np.int64))
        for lines in read_id_lines(candidates.path, encoding, of_ids=True):
            ends = np.cumsum(lines.lengths + 1)
            ids = np.insert(lines.items, np.cumsum(lines.lengths) - lines.lengths, lines.ids)
            found = id_index.rows(ids) if id_index else ids
            unknown = np.flatnonzero((found < 0) | (found >= table.rows))
            if len(unknown):
                line = lines.numbers[np.searchsorted(ends, unknown[0], side="right")]
                raise InputError(
                    f"line {line} of {lines.name!r} has the id {ids[unknown[0]]}, which is not in "
                    f"{repr(table.ids_file.path) if table.ids_file else by_row}"
                )

            starts.write(rows.rows + ends)
            rows.write(found.astype(dtype))
            found[ends - 1] = ~found[ends - 1]  # So that the checksum shows where lists end.
            checksum.update(found.astype("<i8").data)
        if not rows.rows:
            raise InputError(f"there are no candidate lists in {candidates.path!r}")
        starts.finish()
        rows.finish()
    candidates.check_unchanged()
    return starts.rows - 1, checksum.hexdigest()[:16]


class _LookupSource(Source):
    def __init__(
        self, index: _Index, table: LookupTable, k: int, mean: bool, serving: Serving
    ) -> None:
        files, notes = index
        self._files = [*files, table.vectors_file]
        self._examples = notes["count"]
        self._k = k
        self._mean = mean
        size = sum(file.size for file in self._files)
        self._exceeds_memory = _WILL_NEED is not None and size > _MEMORY_SHARE * memory_size()
        self._share = serving.round_robin_share(self._examples, "examples")
        self.serving = serving
        self.steps = self._share.steps

        stacks = Spec((None, k, table.width), table.dtype)
        means = Spec((None, table.width), _dtype_of_mean(table.dtype))
        self.spec = means if mean else stacks, Spec((None, table.width), table.dtype)

        data = f"{self._examples:,} lists over {table.rows:,} vectors, sha256 {notes['sha256']}"
        self.options = {"k": k}
        self.snapshot = {"data": data}

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        seeds = [self.serving.seed_for(epoch, purpose) for purpose in ("order", "draws")]
        return read_all((step, *seeds) for step in range(first_step, self.steps))

    def read(self, task: tuple[int, int, int]) -> tuple[NDArray, NDArray]:
        """Returns `(inputs, targets)` for a step and the epoch's seeds."""
        step, order_seed, draw_seed = task
        self._files[-1].check_unchanged()  # Reading the map of a shortened table would crash.
        starts, rows, vectors = self._mapped

        batch = self._share.batch(step)
        rank = self.serving.rank
        ranks = self.serving.world_size
        examples = np.arange(rank + ranks * batch.start, rank + ranks * batch.stop, ranks)
        if self.serving.shuffle:
            examples = permuted(examples, self._examples, order_seed)
        if self._exceeds_memory:
            _request_rows(starts, examples, examples + 2)
            _request_rows(rows, starts[examples], starts[examples + 1])
        inputs, targets = _draw(starts, rows, examples, self._k, draw_seed)
        if self._exceeds_memory:
            wanted = np.unique(np.append(inputs, targets))
            _request_rows(vectors, wanted, wanted + 1)

        fetch = _average if self._mean else _gather
        return fetch(vectors, inputs), _gather(vectors, targets)

    @cached_property
    def _mapped(self) -> list[NDArray]:
        mapped = [map_npy(file.path) for file in self._files]
        for file, array in zip(self._files, mapped, strict=True):
            file.check_unchanged()
            if self._exceeds_memory:  # The system's read-ahead would push the wanted pages out.
                array.base.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]
        return [array.view(np.ndarray) for array in mapped]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the memory maps out, since pickling one would copy its whole file."""
        return {name: value for name, value in vars(self).items() if name != "_mapped"}


@compiled
def _request_rows(array: NDArray, starts: NDArray, stops: NDArray) -> None:
    """Asks the disk for all these ranges of rows at once. Page faults would ask one at a time."""
    for i in range(len(starts)):
        first = (address_of(array) + starts[i] * array.strides[0]) // _PAGE * _PAGE
        madvise(first, address_of(array) + stops[i] * array.strides[0] - first, _WILL_NEED)


@compiled
def _draw(
    starts: NDArray, rows: NDArray, examples: NDArray, k: int, seed: int
) -> tuple[NDArray, NDArray]:
    """Samples k inputs per example. Returns their rows, (B, k), and those of the targets, (B,)."""
    inputs = np.empty((len(examples), k), np.intp)
    targets = np.empty(len(examples), np.intp)
    firsts = starts[examples] + 1
    counts = starts[examples + 1] - starts[examples] - 1
    is_taken = np.zeros(counts.max(), np.bool_)

    for i, example in enumerate(examples):
        state = stream(np.uint64(seed), example)
        drawn = inputs[i]
        count = counts[i]
        # A short list is used whole as often as it fits. Floyd's algorithm draws the rest.
        whole = k - k % count
        for j in range(whole):
            drawn[j] = j % count
        for j in range(whole, k):
            last = count - (k - j)
            state, chance = uniform(state)
            choice = int(chance * (last + 1))
            drawn[j] = last if is_taken[choice] else choice
            is_taken[drawn[j]] = True
        shuffle(state, drawn)
        for j in range(k):
            is_taken[drawn[j]] = False
            drawn[j] += firsts[i]

    # A separate loop, so that the cache misses of many lists overlap.
    for i in range(len(examples)):
        targets[i] = rows[firsts[i] - 1]
        for j in range(k):
            inputs[i, j] = rows[inputs[i, j]]
    return inputs, targets


def _gather(table: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Returns `table[rows]`, in this machine's byte order."""
    if table.flags.c_contiguous and table.dtype.isnative:
        return rows_at(table.ctypes.data + rows * table.strides[0], like=table)
    return table[rows].astype(table.dtype.name, order="C", copy=False)


def _average(table: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Returns `table[rows].mean(axis=1)`."""
    means = empty_column((len(rows), table.shape[1]), _dtype_of_mean(table.dtype.name))
    if table.flags.c_contiguous and table.dtype == means.dtype:
        _average_rows(table, rows.reshape(-1), means)
        return means
    return _gather(table, rows).mean(axis=1, dtype=means.dtype, out=means)  # Numba has no float16.


def _dtype_of_mean(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


@compiled
def _average_rows(table: NDArray, rows: NDArray, means: NDArray) -> None:
    k = len(rows) // len(means)
    size = table.shape[1] * table.itemsize
    for example in range(len(means)):
        mean = means[example]
        mean[:] = 0
        for i in range(example * k, (example + 1) * k):
            prefetch_row(address_of(table) + rows[min(i + ROWS_AHEAD, len(rows) - 1)] * size, size)
            vector = table[rows[i]]
            for j in range(len(mean)):
                mean[j] += vector[j]
        for j in range(len(mean)):
            mean[j] /= k
